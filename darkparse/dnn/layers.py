"""A network's layers as OpenCV 4 lists them: it splits a section into several, and numbers them in its own way."""

from dataclasses import dataclass

from darkparse.darknet.layers import heads, learned, merging, spatial
from darkparse.darknet.network import Network, PlacedLayer

_KINDS: dict[type, tuple[str, str]] = {
    learned.Convolutional: ("conv", "Convolution"),
    learned.Connected: ("fullyConnected", "InnerProduct"),
    spatial.MaxPool: ("pool", "Pooling"),
    spatial.AvgPool: ("avgpool", "Pooling"),
    spatial.Softmax: ("softmax", "Softmax"),
    spatial.Reorg: ("reorg", "Reorg"),
    spatial.Upsample: ("upsample", "Resize"),
    spatial.Dropout: ("identity", "Identity"),
    merging.Shortcut: ("shortcut", "Eltwise"),
    merging.Sam: ("sam", "Eltwise"),
    merging.ScaleChannels: ("scale_channels", "Scale"),
}
_ACTIVATION_TYPES = {"leaky": "ReLU", "relu": "ReLU", "logistic": "Sigmoid", "tanh": "TanH"}

# The operator that gives a section's output before its activation.
_BEFORE_ACTIVATION = {learned.Convolutional: "Conv", learned.Connected: "Gemm", merging.Shortcut: "Add"}


@dataclass(frozen=True)
class Layer:
    """`name` and `type` are OpenCV's. `tensor` holds the output in the graph, and `section` is the layer's number."""

    name: str
    type: str
    tensor: str
    section: int

    def outputNameToIndex(self, outputName: str) -> int:
        """Scripts ask this of layer 0, to tell Faster R-CNN by its `im_info` input."""
        return 0 if self.section >= 0 or outputName == "data" else -1


def opencv_layers(network: Network, image: str) -> list[Layer]:
    """Every layer by its OpenCV id. Layer 0 is the input."""
    layers, number = [Layer("_input", "", image, -1)], 0
    for placed in network.layers:
        if isinstance(placed.layer, merging.Route) and placed.layer.groups > 1 and len(placed.sources) > 1:
            for count in range(len(placed.sources)):  # each takes a number, which shifts all later ones
                tensor = f"{placed.name}/Slice" + f"_{count}" * (count > 0)
                layers.append(Layer(f"slice_{number}", "Slice", tensor, placed.index))
                number += 1
        if isinstance(placed.layer, spatial.Cost):  # the tuned graph ends before it
            layers.append(Layer(f"identity_{number}", "Identity", layers[-1].tensor, placed.index))
        else:
            layers += _parts(placed, number)
        number += 1
    return layers


def unconnected(network: Network, layers: list[Layer]) -> list[int]:
    """The ids of the layers that nothing reads."""
    read = {source for placed in network.layers for source in placed.sources}
    last_of = {layer.section: number for number, layer in enumerate(layers)}
    return [last_of[placed.index] for placed in network.layers if placed.index not in read]


def is_flat(network: Network, index: int) -> bool:
    """Whether OpenCV gives the section's output as [batch, values], as it does from a connected layer on."""
    while index >= 0 and not isinstance(network.layers[index].layer, learned.Connected):
        index = network.layers[index].sources[0] if network.layers[index].shape[1:] == (1, 1) else -1
    return index >= 0


def _parts(placed: PlacedLayer, number: int) -> list[Layer]:
    layer, output = placed.layer, placed.name
    if isinstance(layer, heads.Head):
        name = "detection_out" if isinstance(layer, heads.Region | heads.Detection) else f"yolo_{number}"
        return [
            Layer(f"permute_{number}", "Permute", output, placed.index),
            Layer(name, "Region", output, placed.index),
        ]
    stem, kind = _kind(placed)
    activation = getattr(layer, "activation", "linear")
    operator = _BEFORE_ACTIVATION.get(type(layer))
    linear = f"{output}/{operator}" if operator and activation != "linear" else output
    parts = [Layer(f"{stem}_{number}", kind, linear, placed.index)]
    if getattr(layer, "batch_normalize", False):  # OpenCV folds it too, so both layers give the same
        parts.append(Layer(f"bn_{number}", "BatchNorm", linear, placed.index))
    if activation != "linear":
        kind = _ACTIVATION_TYPES.get(activation, activation.title())
        parts.append(Layer(f"{activation}_{number + 1}", kind, output, placed.index))
    return parts


def _kind(placed: PlacedLayer) -> tuple[str, str]:
    layer = placed.layer
    if not isinstance(layer, merging.Route):
        return _KINDS.get(type(layer), (layer.names[0], type(layer).__name__))
    if len(placed.sources) > 1:
        return "concat", "Concat"
    return ("slice", "Slice") if layer.groups > 1 else ("identity", "Identity")

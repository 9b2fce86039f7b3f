"""A network: its layers in order, each with its sources and shapes worked out and checked."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import ClassVar

from darkparse.darknet.cfg import Count, Section
from darkparse.darknet.layers.base import Layer, Misfit, ParameterShapes, Shape
from darkparse.darknet.layers.heads import Head, inputs_given
from darkparse.darknet.layers.learned import Connected, Convolutional
from darkparse.darknet.layers.spatial import Cost
from darkparse.darknet.sizes import Size, as_size
from darkparse.darknet.tree import Tree
from darkparse.errors import CfgError, ModelError

MAX_TENSOR_VALUES = 2**29
MAX_PARAMETERS = 2**29

# By their values a box, with or without a visibility each: a plate's corners, a face's landmarks and COCO's pose.
_KEYPOINTS: dict[float, int] = {8: 4, 12: 4, 10: 5, 15: 5, 34: 17, 51: 17}


@dataclass(frozen=True)
class Net:
    """The keys of [net] that bear on inference."""

    names: ClassVar = ("net", "network")
    ignored: ClassVar = (
        "batch", "subdivisions", "time_steps", "inputs", "learning_rate", "learning_rate_min", "momentum", "decay",
        "policy", "burn_in", "max_batches", "power", "step", "scale", "steps", "scales", "seq_scales", "gamma",
        "sgdr_cycle", "sgdr_mult", "adam", "b1", "b2", "eps", "angle", "aspect", "saturation", "exposure", "hue",
        "flip", "blur", "gaussian_noise", "mixup", "cutmix", "mosaic", "mosaic_bound", "max_crop", "min_crop",
        "max_ratio", "min_ratio", "center", "clip", "random", "notruth", "resize_step", "label_smooth_eps",
        "ema_alpha", "loss_scale", "dynamic_minibatch", "optimized_memory", "workspace_size_limit_mb", "track",
        "augment_speed", "sequential_subdivisions", "init_sequential_subdivisions", "try_fix_nan", "attention",
        "adversarial_lr", "max_chart_loss", "contrastive", "contrastive_jit_flip", "contrastive_color",
        "unsupervised", "use_cuda_graph", "weights_reject_freq", "equidistant_point", "batches_per_cycle",
        "badlabels_rejection_percentage", "num_sigmas_reject_badlabels", "cudnn_half", "seen", "max_epochs",
        "flip_vertical", "max_rotation",
    )  # fmt: skip

    width: Count = 0
    height: Count = 0
    channels: Count = 0
    letter_box: bool = False


@dataclass(frozen=True)
class PlacedLayer:
    """A layer at its place in a network. Source -1 is the image, and `owner` stores the layer's parameters."""

    index: int
    layer: Layer
    section: Section
    sources: tuple[int, ...]
    inputs: tuple[Shape, ...]
    shape: Shape
    owner: int

    @property
    def name(self) -> str:
        return f"{self.index}_{self.layer.names[0].lower()}"

    @property
    def stored(self) -> ParameterShapes:
        return self.layer.parameters(*self.inputs) if self.owner == self.index else {}

    @property
    def parameter_count(self) -> int:
        return sum(map(math.prod, self.stored.values()))

    @property
    def flops(self) -> int:
        return 2 * self.layer.multiplications(self.inputs[0], self.shape)

    def __str__(self) -> str:
        return f"layer {self.index} ([{self.section.name}] on line {self.section.line})"


@dataclass(frozen=True)
class Network:
    """`text` is the cfg, and `section` its [net]. `input` may differ from the size written there."""

    text: str
    section: Section
    input: Shape
    letter_box: bool
    layers: tuple[PlacedLayer, ...]
    tree: Tree | None = None

    @property
    def source(self) -> str:
        return self.section.source

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""
        return self.input.width, self.input.height

    @property
    def takes_alpha(self) -> bool:
        return self.input.channels == 4

    @property
    def heads(self) -> list[tuple[Head, PlacedLayer]]:
        return [(placed.layer, placed) for placed in self.layers if isinstance(placed.layer, Head)]

    @property
    def outputs(self) -> list[PlacedLayer]:
        """The heads, each of which passes its input on untouched, or else the last layer."""
        last = next((placed for placed in reversed(self.layers) if not isinstance(placed.layer, Cost)), self.layers[0])
        return [placed for _, placed in self.heads] or [last]

    @property
    def classes(self) -> int:
        """The heads' class count, or the number of values that a network without a head gives."""
        return self.heads[0][0].classes if self.heads else self.outputs[0].shape.size

    @property
    def stride(self) -> int:
        """What the input's sides should be multiples of. The coarsest map may lie deeper than any head."""
        maps = [
            placed.shape.width for placed in self.layers if placed.shape.width > 1 or isinstance(placed.layer, Head)
        ]
        return max(1, round(self.input.width / min(maps, default=self.input.width)))

    @property
    def parameter_count(self) -> int:
        return sum(placed.parameter_count for placed in self.layers)

    @property
    def flops(self) -> int:
        return sum(placed.flops for placed in self.layers)

    def resized(self, size: Size | None) -> Network:
        """The same network and weights for another width and height."""
        width, height = self.size if size is None else as_size(size)
        if (width, height) == self.size:
            return self
        if self.input.channels * width * height > MAX_TENSOR_VALUES:
            raise ModelError(f"{width}x{height} is over the limit of {MAX_TENSOR_VALUES:,} values. Use a smaller size.")
        try:
            return self._at(width, height)
        except CfgError as misfit:
            nearest = "{}x{}".format(*self._nearest_size(width, height))
            cause = str(misfit).split(". ")[0].rstrip(".")
            raise ModelError(
                f"{width}x{height} does not fit ({cause}). The nearest size that does is {nearest}."
            ) from None

    def _at(self, width: int, height: int) -> Network:
        shape = Shape(self.input.channels, height, width)
        layers = place([(placed.layer, placed.section) for placed in self.layers], shape)
        for old, new in zip(self.layers, layers, strict=True):
            if old.stored != new.stored:
                raise ModelError(
                    f"{self.source} runs only at {self.input.width}x{self.input.height}: "
                    f"the weights of {old} depend on the size. Leave the size as it is."
                )
        return replace(self, input=shape, layers=layers)

    def _nearest_size(self, width: int, height: int) -> tuple[int, int]:
        """Of the sizes that differ from the present one by whole strides."""
        stride = self.stride

        def around(wanted: int, present: int) -> list[int]:
            below = wanted - (wanted - present) % stride
            return [side for side in range(below - stride, below + 3 * stride, stride) if side > 0]

        sizes = product(around(width, self.input.width), around(height, self.input.height))
        for size in sorted(sizes, key=lambda size: (math.dist(size, (width, height)), -sum(size))):
            with suppress(CfgError, ModelError):
                return self._at(*size).size
        return self.size


def place(layers: Sequence[tuple[Layer, Section]], image: Shape) -> tuple[PlacedLayer, ...]:
    """Work out every layer's sources and shape. Nothing is allocated, so an absurd cfg is refused at once."""
    placed: list[PlacedLayer] = []
    parameters = 0
    for layer, section in layers:
        try:
            placed.append(_place(layer, section, placed, image))
        except Misfit as misfit:
            raise section.error(str(misfit), misfit.key) from None
        parameters += placed[-1].parameter_count
        if parameters > MAX_PARAMETERS:
            raise section.error(
                f"up to here the network has {parameters:,} parameters, over the limit of {MAX_PARAMETERS:,}. "
                "Check filters, output and size."
            )
    return tuple(placed)


def _place(layer: Layer, section: Section, earlier: list[PlacedLayer], image: Shape) -> PlacedLayer:
    index, references = len(earlier), layer.references()
    key = "from" if "from" in section.entries else "layers"
    sources = (-1,) if (index, references) == (0, (-1,)) else tuple(_absolute(to, index, key) for to in references)
    inputs = tuple(earlier[source].shape if source >= 0 else image for source in sources)
    if head := next((earlier[at] for at in sources if at >= 0 and isinstance(earlier[at].layer, Head)), None):
        raise Misfit(f"[{section.name}] reads {head}, a head. Add a [route] to the layer that it should read.", key)
    shape = layer.output_shape(*inputs)
    if min(shape) < 1:
        raise Misfit(f"[{section.name}] leaves nothing of its {inputs[0]} input. Use a larger input size.")
    if shape.size > MAX_TENSOR_VALUES:
        raise Misfit(
            f"this layer's output, {shape}, is over the limit of {MAX_TENSOR_VALUES:,} values. Check the sizes."
        )
    owner = index
    if isinstance(layer, Convolutional) and layer.share_index is not None:
        shared = earlier[_absolute(layer.share_index, index, "share_index")]
        if shared.layer.parameters(*shared.inputs) != layer.parameters(*inputs):
            raise Misfit(f"share_index points at {shared}, whose parameters have other shapes.", "share_index")
        owner = shared.owner
    if isinstance(layer, Head):
        _check_head(layer, section, inputs[0], earlier)
    return PlacedLayer(index, layer, section, sources, inputs, shape, owner)


def _absolute(reference: int, index: int, key: str) -> int:
    target = index + reference if reference < 0 else reference
    if not 0 <= target < index:
        raise Misfit(f"{reference} points at layer {target}, but this is layer {index}. Name an earlier layer.", key)
    return target


def _check_head(head: Head, section: Section, x: Shape, earlier: list[PlacedLayer]) -> None:
    given, needed = inputs_given(head, x), head.inputs_needed(head.classes)
    if given != needed:
        needs = f"[{section.name}] on line {section.line} needs {needed} ({head.explain_inputs()})"
        if keypoints := _KEYPOINTS.get((given - needed) / head.boxes_per_cell):
            needs += f". If the rest are {keypoints} keypoints a box, as in some forks, that head is not supported"
        if earlier and isinstance(earlier[-1].layer, Convolutional | Connected) and given == x.channels:
            key = "filters" if isinstance(earlier[-1].layer, Convolutional) else "output"
            raise earlier[-1].section.error(f"{key}={given}, but {needs}.", key)
        raise Misfit(f"the layer before gives {given} values, but {needs}.")
    for other in earlier:
        if isinstance(other.layer, Head) and other.layer.classes != head.classes:
            raise Misfit(f"classes={head.classes}, but {other} has {other.layer.classes}. Make them equal.", "classes")

"""Loading a network and its class names, and running it."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from darkparse.binding.images import IMAGE
from darkparse.binding.showing import Colours, class_colors
from darkparse.darknet.names import names_file_of, read_data, read_names
from darkparse.detection.criteria import Criteria
from darkparse.detection.geometry import Placement, Resize
from darkparse.detection.results import Detections
from darkparse.detection.sampling import Plane
from darkparse.errors import ModelError, warn
from darkparse.model import Model
from darkparse.zoo.loading import load_body
from darkparse.zoo.locate import files_at


class METADATA(NamedTuple):
    classes: int
    names: list[bytes]


class NetworkHandle:
    """What scripts pass around as a pointer. As in Darknet, it keeps the outputs of its last run."""

    def __init__(self, cfg: Any, weights: Any, data: Any = None) -> None:
        files = files_at(os.fsdecode(cfg), weights and os.fsdecode(weights))
        self.model = Model(load_body(files, data=data and os.fsdecode(data)), files)
        self.model.settle()
        self.outputs: Sequence[Plane] = ()

    def run(self, image: IMAGE, rule: Resize) -> Sequence[Plane]:
        if not isinstance(image, IMAGE):
            raise ModelError(f"An image must come from make_image or load_image, not be a {type(image).__name__}.")
        tensor = image.fitted(self.model.network.input.channels, self.model.size, rule)
        self.outputs = outputs = self.model.forward(tensor[None])
        return outputs

    def boxes(
        self, outputs: Sequence[Plane], size: tuple[int, int], rule: Resize, thresh: float, hier: float
    ) -> Detections:
        """Unclipped and before NMS, in an image of this size."""
        if not self.model.network.heads:
            raise ModelError(f"{self.model.network.source} is a classifier. Use predict_image or classify.")
        criteria = Criteria((thresh,) * len(self.model.names), iou=1, hier=hier, clip=False)
        return self.model.decode(outputs, [Placement.of(size, self.model.size, rule)], criteria)[0]


def load_network(
    config_file: Any, data_file: Any, weights: Any, batch_size: int = 1
) -> tuple[NetworkHandle, list[str], Colours]:
    """The network, its class names, and a colour for each name."""
    network = NetworkHandle(config_file, weights, data_file)
    return network, list(network.model.names), class_colors(network.model.names)


def load_net(cfg: Any, weights: Any, clear: int = 0) -> NetworkHandle:
    return NetworkHandle(cfg, weights)


def load_net_custom(cfg: Any, weights: Any, clear: int = 0, batch: int = 1) -> NetworkHandle:
    return NetworkHandle(cfg, weights)


def load_meta(data_file: Any) -> METADATA:
    """The class names that a .data file points at, as bytes."""
    data = read_data(os.fsdecode(data_file))
    names = read_names(names_file_of(data), data.get("classes", int))
    return METADATA(len(names), [name.encode() for name in names])


def network_width(net: NetworkHandle) -> int:
    return net.model.size[0]


def network_height(net: NetworkHandle) -> int:
    return net.model.size[1]


def predict_image(net: NetworkHandle, image: IMAGE) -> list[float] | None:
    """Run on the image, stretched. A classifier gives its scores; for a detector, call `get_network_boxes` next."""
    return _scores(net, net.run(image, "stretch"))


def predict_image_letterbox(net: NetworkHandle, image: IMAGE) -> list[float] | None:
    return _scores(net, net.run(image, "letterbox"))


def classify(net: NetworkHandle, meta: METADATA, im: IMAGE) -> list[tuple[bytes, float]]:
    """Every class's name and score, best first."""
    net.model.check_ranking(meta.classes)
    return sorted(zip(meta.names, predict_image(net, im) or (), strict=False), key=lambda row: -row[1])


def free_network_ptr(net: NetworkHandle) -> None:
    """Let go of the weights, even if the script keeps `net`."""
    vars(net).clear()


def set_gpu(n: int) -> None:
    """CUDA's first visible card is used if it works, and else the CPU."""
    if n:
        warn(f"GPU {n} was asked for, but the first is used if any. To choose one, set CUDA_VISIBLE_DEVICES={n}.")


def _scores(net: NetworkHandle, outputs: Sequence[Plane]) -> list[float] | None:
    return None if net.model.network.heads else outputs[0].ravel().tolist()

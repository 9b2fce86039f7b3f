"""Where an image lands in the network's input, and the way back."""

from dataclasses import dataclass
from typing import Literal

from darkparse.darknet.layers.heads import Detection
from darkparse.darknet.network import Network
from darkparse.detection.ops import Tensor
from darkparse.errors import ModelError

Resize = Literal["stretch", "letterbox", "crop"]

LETTERBOX_GREY = 0.5


def choose_resize(network: Network, wanted: str | None = None) -> Resize:
    """The rule that was asked for, or else the one that AlexeyAB's Darknet applies to this cfg."""
    rules: tuple[Resize, ...]
    if not network.heads:
        rules = ("crop", "stretch", "letterbox")
    elif isinstance(network.heads[0][0], Detection):
        rules = ("stretch",)  # YOLOv1 never saw a letterbox
    else:
        rules = ("letterbox", "stretch") if network.letter_box else ("stretch", "letterbox")
    for rule in rules:
        if wanted in (None, rule):
            return rule
    raise ModelError(f"{network.source} cannot be resized by '{wanted}'. Choose {' or '.join(rules)}.")


def from_letterbox(centre: Tensor, size: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
    """`share` is how much of the input the image fills. As in Darknet, the margin is not rounded on the way back."""
    return (centre - (1.0 - share) / 2.0) / share, size / share


@dataclass(frozen=True)
class Placement:
    """Each field is a width and a height: of the image, of the image once resized, and of the input."""

    image: tuple[int, int]
    scaled: tuple[int, int]
    input: tuple[int, int]

    @classmethod
    def of(cls, image: tuple[int, int], size: tuple[int, int], rule: Resize) -> "Placement":
        (width, height), (net_width, net_height) = image, size
        if rule == "stretch":
            scaled = size
        elif rule == "crop":  # Darknet brings the shorter side to the input's width, whichever side that is
            scaled = (width * net_width // min(image), height * net_width // min(image))
        elif net_width * height < net_height * width:
            scaled = (net_width, max(1, height * net_width // width))
        else:
            scaled = (max(1, width * net_height // height), net_height)
        return cls(image, scaled, size)

"""What every section describes about itself."""

from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

ActivationName = Literal[
    "relu", "linear", "leaky", "revleaky", "relie", "ramp", "relu6", "logistic", "loggy", "tanh", "hardtan", "lhtan",
    "elu", "selu", "plse", "stair", "gelu", "mish", "hard_mish", "swish", "hswish",
    "normalize_channels", "normalize_channels_softmax", "normalize_channels_softmax_maxval",
]  # fmt: skip

ParameterShapes = dict[str, tuple[int, ...]]


class Shape(NamedTuple):
    channels: int
    height: int
    width: int

    @property
    def size(self) -> int:
        return self.channels * self.height * self.width

    def __str__(self) -> str:
        return f"{self.width}x{self.height}x{self.channels}"


class Misfit(Exception):
    """A layer cannot take its input or settings. The network adds the file and the line of `key`."""

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


@dataclass(frozen=True)
class Layer:
    """A section. Its fields are the keys that bear on inference, with Darknet's defaults."""

    names: ClassVar[tuple[str, ...]]
    """The section's name as Darknet spells it, then its aliases."""

    ignored: ClassVar[tuple[str, ...]] = ()
    """Keys that bear on training alone, or on nothing."""

    refused: ClassVar[dict[str, str]] = {}
    """Keys that darkparse does not implement, and what each turns on."""

    def references(self) -> tuple[int, ...]:
        """The layers that this one reads, as a cfg numbers them."""
        return (-1,)

    def output_shape(self, x: Shape, /, *others: Shape) -> Shape:
        return x

    def parameters(self, x: Shape, /, *others: Shape) -> ParameterShapes:
        """The arrays that a weights file stores for this layer, in file order."""
        return {}

    def multiplications(self, x: Shape, y: Shape) -> int:
        return 0

    def summary(self) -> str:
        """The settings worth showing beside the layer's shape."""
        return ""


def sliding_shape(channels: int, x: Shape, size: int, padding: int, strides: tuple[int, int]) -> Shape:
    """The output of a window slid over `x`. `padding` is the total along an axis."""
    if min(x.height, x.width) + padding < size:
        raise Misfit(f"a {size}x{size} window does not fit the {x} input. Use a larger input size.", "size")
    return Shape(channels, (x.height + padding - size) // strides[0] + 1, (x.width + padding - size) // strides[1] + 1)

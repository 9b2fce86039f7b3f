"""Sections that pool, rearrange or map one input, with nothing stored."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

from darkparse.darknet.cfg import Count, Extent, Positive
from darkparse.darknet.layers.base import ActivationName, Layer, Misfit, Shape, sliding_shape


@dataclass(frozen=True)
class Strided(Layer):
    """A window that moves by a stride, or by 1 and is then blurred at that stride."""

    stride: Extent = 1
    stride_x: Extent | None = None
    stride_y: Extent | None = None
    antialiasing: Annotated[int, range(3)] = 0

    @property
    def strides(self) -> tuple[int, int]:
        return self.stride_y or self.stride, self.stride_x or self.stride

    @property
    def window_strides(self) -> tuple[int, int]:
        return (1, 1) if self.antialiasing else self.strides

    @property
    def blur(self) -> tuple[float, ...]:
        """The blur's taps along each axis."""
        return (0.5, 0.5) if self.antialiasing == 2 else (0.25, 0.5, 0.25)

    def blurred(self, y: Shape) -> Shape:
        taps = len(self.blur)
        return sliding_shape(y.channels, y, taps, (taps - 1) // 2 * 2, self.strides) if self.antialiasing else y


@dataclass(frozen=True)
class Pool(Strided):
    size: Extent | None = None
    padding: Count | None = None

    @property
    def window(self) -> int:
        return self.size or self.stride

    @property
    def margins(self) -> tuple[int, int]:
        """Cells before and after, along each axis. `padding` is their total."""
        total = self.window - 1 if self.padding is None else self.padding
        return total // 2, total - total // 2

    def output_shape(self, x: Shape, /, *others: Shape) -> Shape:
        if max(self.margins) >= self.window:
            raise Misfit(f"padding={self.padding} puts whole windows outside the image. Make it smaller.", "padding")
        return self.blurred(sliding_shape(x.channels, x, self.window, sum(self.margins), self.window_strides))

    def summary(self) -> str:
        return f"{self.window}x{self.window}/{self.stride}"


@dataclass(frozen=True)
class MaxPool(Pool):
    names = ("maxpool", "max")
    ignored = ("maxpool_zero_nonmax",)

    maxpool_depth: bool = False
    out_channels: Positive = 1

    def output_shape(self, x: Shape, /, *others: Shape) -> Shape:
        if not self.maxpool_depth:
            return super().output_shape(x)
        if self.out_channels > x.channels:
            raise Misfit(f"out_channels={self.out_channels} must not exceed the input's {x.channels}.", "out_channels")
        return self.blurred(x._replace(channels=self.out_channels))


@dataclass(frozen=True)
class LocalAvgPool(Pool):
    names = ("local_avgpool", "local_avg")
    refused: ClassVar = {"antialiasing": "anti-aliased average pooling"}


@dataclass(frozen=True)
class AvgPool(Layer):
    """Always global."""

    names = ("avgpool", "avg")

    def output_shape(self, x: Shape, /, *others: Shape) -> Shape:
        return Shape(x.channels, 1, 1)


@dataclass(frozen=True)
class Reorg3d(Layer):
    """Trades resolution for channels, or with `reverse` channels for resolution."""

    names: ClassVar[tuple[str, ...]] = ("reorg3d",)
    refused: ClassVar = {"extra": "the extra outputs of Go networks", "flatten": "flattening to channels-last"}

    stride: Extent = 1
    reverse: bool = False

    def output_shape(self, x: Shape, /, *others: Shape) -> Shape:
        block = self.stride**2
        if x.channels % block and (self.reverse or isinstance(self, Reorg)):
            raise Misfit(f"stride={self.stride} needs a multiple of {block} channels, but the input is {x}.", "stride")
        if self.reverse:
            return Shape(x.channels // block, x.height * self.stride, x.width * self.stride)
        if x.height % self.stride or x.width % self.stride:
            raise Misfit(
                f"[{self.names[0]}] with stride={self.stride} cannot divide its {x.width}x{x.height} input. "
                "Make the network's width and height multiples of its total stride, usually 32.",
                "stride",
            )
        return Shape(x.channels * block, x.height // self.stride, x.width // self.stride)

    def summary(self) -> str:
        return f"{'x' if self.reverse else '/'}{self.stride}"


@dataclass(frozen=True)
class Reorg(Reorg3d):
    """YOLOv2's passthrough: the same shape as [reorg3d], in another order."""

    names = ("reorg", "reorg_old")


@dataclass(frozen=True)
class Upsample(Layer):
    """Repeats each cell, or with a negative stride sums blocks of them."""

    names = ("upsample",)

    stride: Annotated[int, range(-4096, 4097)] = 2
    scale: float = 1.0

    def output_shape(self, x: Shape, /, *others: Shape) -> Shape:
        if self.stride > 0:
            return Shape(x.channels, x.height * self.stride, x.width * self.stride)
        if not self.stride or x.height % self.stride or x.width % self.stride:
            raise Misfit(f"stride={self.stride} must divide the sides of the {x} input.", "stride")
        return Shape(x.channels, x.height // -self.stride, x.width // -self.stride)

    def summary(self) -> str:
        return f"x{self.stride}"


@dataclass(frozen=True)
class Crop(Layer):
    """A centre crop, then 2x - 1."""

    names = ("crop",)
    ignored = ("flip", "angle", "saturation", "exposure", "shift")

    crop_height: Positive = 1
    crop_width: Positive = 1
    noadjust: bool = False

    def output_shape(self, x: Shape, /, *others: Shape) -> Shape:
        if self.crop_height > x.height or self.crop_width > x.width:
            raise Misfit(f"a {self.crop_width}x{self.crop_height} crop does not fit the {x} input. Enlarge the input.")
        return Shape(x.channels, self.crop_height, self.crop_width)


@dataclass(frozen=True)
class Softmax(Layer):
    """Over the flattened input, cut into `groups` runs or into the sibling groups of a tree."""

    names = ("softmax", "soft")
    ignored = ("noloss",)
    refused: ClassVar = {"spatial": "a softmax at each position"}

    groups: Positive = 1
    temperature: float = 1.0
    tree: str | None = None

    def output_shape(self, x: Shape, /, *others: Shape) -> Shape:
        if x.size % self.groups:
            raise Misfit(f"groups={self.groups} must divide the {x.size} inputs.", "groups")
        if self.temperature < 1e-30:
            raise Misfit("temperature must be above 0.", "temperature")
        return x


@dataclass(frozen=True)
class Activation(Layer):
    names = ("activation",)

    activation: ActivationName = "linear"


@dataclass(frozen=True)
class Logistic(Layer):
    names = ("logistic",)


@dataclass(frozen=True)
class Dropout(Layer):
    names = ("dropout",)
    ignored = ("probability", "dropblock", "dropblock_size_rel", "dropblock_size_abs")


@dataclass(frozen=True)
class Cost(Layer):
    names = ("cost",)
    ignored = ("type", "scale", "ratio", "noobj", "thresh")


@dataclass(frozen=True)
class Empty(Layer):
    names = ("empty", "silence")

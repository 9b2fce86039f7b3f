"""Sections that are defined by stored parameters."""

import math
from dataclasses import dataclass
from typing import ClassVar

from darkparse.darknet.cfg import Count, Extent, Positive
from darkparse.darknet.layers.base import ActivationName, Layer, Misfit, ParameterShapes, Shape, sliding_shape
from darkparse.darknet.layers.spatial import Strided


def _statistics(count: int, wanted: bool = True) -> ParameterShapes:
    return dict.fromkeys(("scale", "mean", "variance"), (count,)) if wanted else {}


@dataclass(frozen=True)
class Filters(Layer):
    """What convolutions and their transposes share."""

    filters: Positive = 1
    size: Extent = 1
    pad: bool = False
    padding: Count = 0
    batch_normalize: bool = False
    activation: ActivationName = "logistic"

    @property
    def margin(self) -> int:
        """Zeros on each side. `pad` is a flag, not a count."""
        return self.size // 2 if self.pad else self.padding


@dataclass(frozen=True)
class Convolutional(Filters, Strided):
    names = ("convolutional", "conv")
    ignored = (
        "assisted_excitation", "grad_centr", "sway", "rotate", "stretch", "stretch_sway", "angle", "reverse", "dot",
        "stream", "wait_stream",
    )  # fmt: skip
    refused: ClassVar = {
        "xnor": "XNOR (one-bit) convolution",
        "binary": "binary weights",
        "bin_output": "binary output",
        "coordconv": "coordinate channels",
        "numload": "loading only some filters",
    }

    groups: Positive = 1
    dilation: Extent = 1
    cbn: bool = False
    flipped: bool = False
    share_index: int | None = None

    def output_shape(self, x: Shape, /, *others: Shape) -> Shape:
        if x.channels % self.groups or self.filters % self.groups:
            raise Misfit(
                f"groups={self.groups} must divide both the {x.channels} input channels and filters={self.filters}.",
                "groups",
            )
        return self.blurred(sliding_shape(self.filters, x, self.size, 2 * self.margin, self.window_strides))

    def parameters(self, x: Shape, /, *others: Shape) -> ParameterShapes:
        return {
            "bias": (self.filters,),
            **_statistics(self.filters, self.batch_normalize or self.cbn),
            "kernel": (self.filters, x.channels // self.groups, self.size, self.size),
        }

    def multiplications(self, x: Shape, y: Shape) -> int:
        positions = y.size * (math.prod(self.strides) if self.antialiasing else 1)
        return positions * x.channels // self.groups * self.size**2

    def summary(self) -> str:
        groups = f" groups={self.groups}" if self.groups > 1 else ""
        return f"{self.size}x{self.size}/{self.stride}{groups}{' bn' * self.batch_normalize} {self.activation}"


@dataclass(frozen=True)
class Deconvolutional(Filters):
    names = ("deconvolutional", "deconv")

    stride: Extent = 1

    def output_shape(self, x: Shape, /, *others: Shape) -> Shape:
        growth = self.size - self.stride - 2 * self.margin
        return Shape(self.filters, x.height * self.stride + growth, x.width * self.stride + growth)

    def parameters(self, x: Shape, /, *others: Shape) -> ParameterShapes:
        return {
            "bias": (self.filters,),
            **_statistics(self.filters, self.batch_normalize),
            "kernel": (x.channels, self.filters, self.size, self.size),
        }

    def multiplications(self, x: Shape, y: Shape) -> int:
        return x.size * self.filters * self.size**2


@dataclass(frozen=True)
class Connected(Layer):
    names = ("connected", "conn")

    output: Positive = 1
    batch_normalize: bool = False
    activation: ActivationName = "logistic"

    def output_shape(self, x: Shape, /, *others: Shape) -> Shape:
        return Shape(self.output, 1, 1)

    def parameters(self, x: Shape, /, *others: Shape) -> ParameterShapes:
        return {
            "bias": (self.output,),
            "kernel": (self.output, x.size),
            **_statistics(self.output, self.batch_normalize),
        }

    def multiplications(self, x: Shape, y: Shape) -> int:
        return x.size * self.output

    def summary(self) -> str:
        return self.activation


@dataclass(frozen=True)
class Local(Layer):
    """A convolution with its own kernel and bias at each position."""

    names = ("local",)

    filters: Positive = 1
    size: Extent = 1
    stride: Extent = 1
    pad: Count = 0
    activation: ActivationName = "logistic"

    def output_shape(self, x: Shape, /, *others: Shape) -> Shape:
        if self.pad and 2 * self.pad != self.size - 1:
            raise Misfit(
                f"with size={self.size} and pad={self.pad}, Darknet's [local] misaligns its buffers. "
                "Use pad=0, or an odd size with pad=(size-1)/2.",
                "pad",
            )
        return sliding_shape(self.filters, x, self.size, 2 * self.pad, (self.stride, self.stride))

    def parameters(self, x: Shape, /, *others: Shape) -> ParameterShapes:
        y = self.output_shape(x)
        return {"bias": tuple(y), "kernel": (y.height * y.width, self.filters, x.channels * self.size**2)}

    def multiplications(self, x: Shape, y: Shape) -> int:
        return y.size * x.channels * self.size**2


@dataclass(frozen=True)
class BatchNorm(Layer):
    names = ("batchnorm",)

    def parameters(self, x: Shape, /, *others: Shape) -> ParameterShapes:
        return {"bias": (x.channels,), **_statistics(x.channels)}


@dataclass(frozen=True)
class Implicit(Layer):
    """A learnt constant."""

    names = ("implicit",)
    ignored = ("mean", "std")

    filters: Positive = 128
    atoms: Positive = 1

    def output_shape(self, x: Shape, /, *others: Shape) -> Shape:
        return Shape(self.filters, self.atoms, 1)

    def parameters(self, x: Shape, /, *others: Shape) -> ParameterShapes:
        return {"value": (self.filters, self.atoms, 1)}

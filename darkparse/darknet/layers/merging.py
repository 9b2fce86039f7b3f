"""Sections that read other layers than the previous one."""

from dataclasses import dataclass
from typing import Literal

from darkparse.darknet.cfg import Count, Positive
from darkparse.darknet.layers.base import ActivationName, Layer, Misfit, ParameterShapes, Shape

_CHECK_SIZE = "Check the layer numbers, and that the network's width and height are multiples of its total stride."


@dataclass(frozen=True)
class Route(Layer):
    """Joins layers along channels. Of each it takes run `group_id` out of `groups`."""

    names = ("route",)
    ignored = ("stream", "wait_stream")

    layers: tuple[int, ...] = ()
    groups: Positive = 1
    group_id: Count = 0

    def references(self) -> tuple[int, ...]:
        if not self.layers:
            raise Misfit("[route] needs layers=, the layers to join.")
        return self.layers

    def output_shape(self, x: Shape, /, *others: Shape) -> Shape:
        if other := next((other for other in others if other[1:] != x[1:]), None):
            raise Misfit(f"[route] cannot join {x} with {other}. {_CHECK_SIZE}", "layers")
        if self.group_id >= self.groups:
            raise Misfit(f"group_id={self.group_id} must be below groups={self.groups}.", "group_id")
        if uneven := next((shape for shape in (x, *others) if shape.channels % self.groups), None):
            raise Misfit(f"groups={self.groups} must divide the channels of the {uneven} input.", "groups")
        return x._replace(channels=sum(shape.channels for shape in (x, *others)) // self.groups)


@dataclass(frozen=True)
class Merge(Layer):
    """Combines the previous layer with those in `from`."""

    from_: tuple[int, ...] = ()
    activation: ActivationName = "linear"

    def references(self) -> tuple[int, ...]:
        if not self.from_:
            raise Misfit(f"[{self.names[0]}] needs from=, the layer to combine with the previous one.")
        if len(self.from_) > 1 and not isinstance(self, Shortcut):
            raise Misfit(f"[{self.names[0]}] takes one layer in from=.", "from")
        return (-1, *self.from_)


@dataclass(frozen=True)
class Shortcut(Merge):
    """Adds, keeping the previous layer's shape. Sources of another size are sampled by pjreddie's rule."""

    names = ("shortcut",)

    alpha: float = 1.0
    beta: float = 1.0
    weights_type: Literal["none", "per_feature", "per_layer", "per_channel"] = "none"
    weights_normalization: Literal["none", "relu", "avg_relu", "softmax"] = "none"

    def output_shape(self, x: Shape, /, *others: Shape) -> Shape:
        for other in others:
            (small_height, small_width), large = sorted([x[1:], other[1:]])
            step = large[0] // small_height
            # A larger source may be odd: its last row and column are then sampled too, or left over.
            if large[1] // small_width != step or (
                other[1:] < x[1:] and large != (small_height * step, small_width * step)
            ):
                raise Misfit(f"[shortcut] cannot add {other} to {x}. {_CHECK_SIZE}", "from")
        if (self.alpha, self.beta) != (1, 1) and (len(others) > 1 or self.weights_type != "none"):
            raise Misfit("no Darknet combines alpha or beta with several sources or weights_type. Remove one.", "alpha")
        return x

    def parameters(self, x: Shape, /, *others: Shape) -> ParameterShapes:
        if self.weights_type == "none":
            return {}
        return {"weights": (1 + len(others), x.channels if self.weights_type == "per_channel" else 1)}


@dataclass(frozen=True)
class Sam(Merge):
    """Spatial attention: an element-wise product."""

    names = ("sam",)

    def output_shape(self, x: Shape, /, *others: Shape) -> Shape:
        if x != others[0]:
            raise Misfit(f"[sam] cannot multiply {x} by {others[0]}. {_CHECK_SIZE}", "from")
        return x


@dataclass(frozen=True)
class ScaleChannels(Merge):
    """Scales the source by the previous layer, which has one value a channel, or with `scale_wh` a position."""

    names = ("scale_channels",)

    scale_wh: bool = False

    def output_shape(self, x: Shape, /, *others: Shape) -> Shape:
        source = others[0]
        needed = source._replace(channels=1) if self.scale_wh else Shape(source.channels, 1, 1)
        if x != needed:
            raise Misfit(f"to scale {source}, the previous layer must be {needed}, but it is {x}.", "from")
        return source

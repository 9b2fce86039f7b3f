"""What follows a convolution: batch norm or a bias, the activation, and perhaps a 2x2 max-pool."""

from collections.abc import Callable

from darkparse.compiler.kernels.learning.normalising import (
    Activate,
    BatchNormGradient,
    Factor,
    GradientSums,
    Moments,
    SourceGradient,
    Statistics,
)
from darkparse.compiler.kernels.learning.packing import Pack, Panels
from darkparse.compiler.post_ops import epilogue_of
from darkparse.compiler.schedule import Buffer, Call
from darkparse.darknet.network import PlacedLayer
from darkparse.darknet.weights import BATCH_NORM_EPSILON
from darkparse.graph.activations import ACTIVATIONS
from darkparse.training.engines.fused.tape import Map, Tape

Pullback = Callable[[Map], Map]
"""From the gradient of a result to that of its input."""


def normalised(tape: Tape, z: Map, placed: PlacedLayer, activation: str, pooling: int) -> tuple[Map, Pullback]:
    target, (_, height, width, channels, pixel_stride, *_) = tape.target, z.view
    scale, bias = (tape.given(f"{placed.index}.{name}") for name in ("scale", "bias"))
    moments, factors = Moments(target, z.at(0), pooling=pooling), Buffer(len(Factor) * pixel_stride, per_image=False)
    parts, kept = (
        Buffer(2 * pixel_stride * moments.parts),
        tape.new_map(height // 2, width // 2, channels) if pooling > 1 else z,
    )
    pooling_inputs = [in_vectors(tape, scale, channels), kept.buffer] if pooling > 1 else []
    tape.schedule.add(Call(moments, parts, [z.buffer, *pooling_inputs]))
    statistics = [tape.result(f"{placed.name}.batch_{name}", [channels]) for name in ("mean", "variance")]
    kernel = Statistics(tape.batch_target, channels, tape.images * moments.parts, BATCH_NORM_EPSILON)
    tape.schedule.add(Call(kernel, factors, [parts, scale, bias, *statistics]))

    def pullback(dy: Map) -> Map:
        sums = GradientSums(target, kept.at(0), activation, gradient=dy.at(2))
        tape.schedule.add(Call(sums, parts := Buffer(2 * pixel_stride * sums.parts), [kept.buffer, factors, dy.buffer]))
        d_scale, d_bias = (tape.result(f"{placed.index}.{name}", [channels]) for name in ("scale", "bias"))
        slopes = BatchNormGradient(tape.batch_target, channels, tape.images * sums.parts, tape.images * height * width)
        tape.schedule.add(Call(slopes, d_bias, [parts, factors, d_scale]))
        return tape.run(SourceGradient(target, z.at(0), activation, True, pooling, gradient=dy.at(2)), z, factors, dy)

    return _activate(tape, kept, activation, factors), pullback


def activated(tape: Tape, z: Map, activation: str) -> tuple[Map, Pullback]:
    if activation == "linear":
        return z, lambda dy: dy
    y = _activate(tape, z, activation)
    return y, lambda dy: tape.run(SourceGradient(tape.target, z.at(0), activation, False, gradient=dy.at(1)), z, dy)


def _activate(tape: Tape, z: Map, activation: str, *factors: Buffer) -> Map:
    """With a table of `factors`, batch norm comes first."""
    kernel = Activate(tape.target, z.at(0), normalised=bool(factors), epilogue=epilogue_of(ACTIVATIONS[activation]))
    return tape.run(kernel, z, *factors, cheap=True)


def bias_gradient(tape: Tape, name: str, dz: Map) -> None:
    channels, sums = dz.view.channels, GradientSums(tape.target, dz.at(0), normalised=False, gradient=dz.at(1))
    tape.schedule.add(Call(sums, parts := Buffer(2 * sums.pixel_stride * sums.parts), [dz.buffer] * 2))
    slopes = BatchNormGradient(tape.batch_target, channels, tape.images * sums.parts)
    tape.schedule.add(Call(slopes, tape.result(name, [channels]), [parts]), "late")


def in_vectors(tape: Tape, values: Buffer, channels: int) -> Buffer:
    """A value for each channel, padded as a pixel is."""
    pack = Pack(tape.batch_target, channels, 1, (1, 0), (0,), Panels.by_channel(tape.target.padded(channels), 1, 1))
    tape.schedule.add(Call(pack, padded := Buffer(pack.floats, per_image=False), [values]), "early")
    return padded

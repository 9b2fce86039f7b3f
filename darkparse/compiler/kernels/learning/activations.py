"""The gradients of the usual activations."""

from collections.abc import Callable

from darkparse.compiler.ir import Vector
from darkparse.compiler.kernels.epilogue import OPERATIONS

_sigmoid, _tanh_of_softplus = OPERATIONS["sigmoid"], OPERATIONS["tanh_of_softplus"]


def _logistic_gradient(x: Vector, dy: Vector) -> Vector:
    y = _sigmoid(x)
    return dy * (y - y * y)


def _swish_gradient(x: Vector, dy: Vector) -> Vector:
    gate = _sigmoid(x)
    return dy * x.fma(gate - gate * gate, gate)


def _mish_gradient(x: Vector, dy: Vector) -> Vector:
    gate = _tanh_of_softplus(x)
    return dy * (x * _sigmoid(x)).fma(x.like(1) - gate * gate, gate)


GRADIENTS: dict[str, Callable[[Vector, Vector], Vector]] = {
    "linear": lambda x, dy: dy,
    "leaky": lambda x, dy: x.if_above(0, dy, dy * 0.1),
    "relu": lambda x, dy: x.if_above(0, dy, 0),
    "relu6": lambda x, dy: x.if_above(6, 0, x.if_above(0, dy, 0)),
    "logistic": _logistic_gradient,
    "swish": _swish_gradient,
    "mish": _mish_gradient,
}
"""Each takes the activation's input and the gradient of its result."""

MONOTONIC = GRADIENTS.keys() - {"swish", "mish"}

"""Darknet's activations in standard operators."""

from collections.abc import Callable

from darkparse.graph.builder import Value


def _clip(x: Value, low: float, high: float) -> Value:
    return x.op("Clip", low, high)


def _stair(x: Value) -> Value:
    pairs = (x * 0.5).op("Floor")
    return pairs + (x - pairs * 2.0 - 1.0).op("Relu")


def _share(x: Value) -> Value:
    return x / (x.op("ReduceSum", [1]) + 1e-4)


ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "linear": lambda x: x,
    "relu": lambda x: x.op("Relu"),
    "leaky": lambda x: x.op("LeakyRelu", alpha=0.1),
    "revleaky": lambda x: x.op("LeakyRelu", alpha=0.1),
    "relie": lambda x: x.op("LeakyRelu", alpha=0.01),
    "ramp": lambda x: x.op("Relu") + x * 0.1,
    "relu6": lambda x: _clip(x, 0.0, 6.0),
    "logistic": lambda x: x.op("Sigmoid"),
    "loggy": lambda x: x.op("Sigmoid") * 2.0 - 1.0,
    "tanh": lambda x: x.op("Tanh"),
    "hardtan": lambda x: _clip(x, -1.0, 1.0),
    "lhtan": lambda x: _clip(x, 0.0, 1.0) * 0.999 + x * 0.001,
    "elu": lambda x: x.op("Elu"),
    "selu": lambda x: x.op("Selu", alpha=1.6732, gamma=1.0507),
    "plse": lambda x: _clip(x, -4.0, 4.0) * 0.115 + x * 0.01 + 0.5,
    "stair": _stair,
    "gelu": lambda x: x * 0.5 * ((x * (x * x * 0.035677 + 0.797885)).op("Tanh") + 1.0),
    "mish": lambda x: x * x.op("Softplus").op("Tanh"),
    "hard_mish": lambda x: x * x.op("HardSigmoid", alpha=0.5, beta=1.0),
    "swish": lambda x: x * x.op("Sigmoid"),
    "hswish": lambda x: x * x.op("HardSigmoid", alpha=1 / 6, beta=0.5),
    "normalize_channels": lambda x: _share(x.op("Relu")),
    "normalize_channels_softmax": lambda x: _share(x.op("Exp")),
    "normalize_channels_softmax_maxval": lambda x: _share((x - x.op("ReduceMax", axes=[1])).op("Exp")),
}

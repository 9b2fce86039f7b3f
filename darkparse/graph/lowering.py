"""One function a layer, from NCHW inputs to its NCHW output.

No node holds the batch size, and only [crop], [local] and uneven shortcuts hold the input size. So the same nodes
serve every size, and a converted file is resized by changing nothing but its input's shape.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from darkparse.darknet.layers import heads, learned, merging, spatial
from darkparse.darknet.layers.base import Shape
from darkparse.darknet.network import Network, PlacedLayer
from darkparse.detection.formulas import hierarchy_of
from darkparse.graph.activations import ACTIVATIONS
from darkparse.graph.builder import Value
from darkparse.graph.ops import GraphOps
from darkparse.graph.parameters import Parameters


@dataclass(frozen=True)
class Site:
    """What a lowering may need beside its layer and inputs."""

    placed: PlacedLayer
    network: Network
    parameters: Parameters


def lower(network: Network, image: Value, parameters: Parameters) -> list[Value]:
    """Add the network to the image's graph, and return each layer's output. A head's is its raw input."""
    values: list[Value] = []
    for placed in network.layers:
        layer = placed.layer
        inputs = [values[source] if source >= 0 else image for source in placed.sources]
        with image.graph.scope(placed.name):
            lowering = next(_LOWERINGS[kind] for kind in type(layer).__mro__ if kind in _LOWERINGS)
            y = ACTIVATIONS[getattr(layer, "activation", "linear")](
                lowering(layer, Site(placed, network, parameters), *inputs)
            )
            values.append(_blur(layer, placed.shape, y) if isinstance(layer, spatial.Strided) else y)
    return values


def holds_size(placed: PlacedLayer) -> bool:
    """Whether the layer's nodes are right only for the input size that they were made for."""
    if isinstance(placed.layer, merging.Shortcut):
        return not all(_samples_evenly(source, placed.shape) for source in placed.inputs)
    return isinstance(placed.layer, spatial.Crop | learned.Local)


def _convolutional(layer: learned.Convolutional, site: Site, x: Value) -> Value:
    dilation = layer.dilation if layer.size > 1 else 1
    before = layer.margin * dilation
    # Darknet sizes the output as if there were no dilation, which the padding at the far end has to make up.
    after = 2 * layer.margin + (layer.size - 1) * (dilation - 1) - before
    if after < 0:
        x, after = x.op("Pad", [0, 0, before, before, 0, 0, 0, 0])[:, :, :after, :after], 0
        before = 0
    return site.parameters.affine(
        site.placed,
        lambda kernel, bias: x.op(
            "Conv",
            kernel,
            *filter(None, [bias]),
            kernel_shape=[layer.size] * 2,
            strides=layer.window_strides,
            pads=[before, before, after, after],
            dilations=[dilation] * 2,
            group=layer.groups,
        ),
    )


def _deconvolutional(layer: learned.Deconvolutional, site: Site, x: Value) -> Value:
    geometry = {"kernel_shape": [layer.size] * 2, "strides": [layer.stride] * 2, "pads": [layer.margin] * 4}
    return site.parameters.affine(
        site.placed, lambda kernel, bias: x.op("ConvTranspose", kernel, *filter(None, [bias]), **geometry)
    )


def _connected(layer: learned.Connected, site: Site, x: Value) -> Value:
    return site.parameters.affine(
        site.placed,
        lambda kernel, bias: x.reshape(0, -1).op("Gemm", kernel, *filter(None, [bias]), transB=1).reshape(0, -1, 1, 1),
    )


def _batchnorm(layer: learned.BatchNorm, site: Site, x: Value) -> Value:
    geometry = {"kernel_shape": [1, 1], "group": site.placed.shape.channels}
    return site.parameters.affine(site.placed, lambda kernel, bias: x.op("Conv", kernel, bias, **geometry))


def _local(layer: learned.Local, site: Site, x: Value) -> Value:
    source, shape = site.placed.inputs[0], site.placed.shape
    padded = Shape(source.channels, source.height + 2 * layer.pad, source.width + 2 * layer.pad)
    windows = np.lib.stride_tricks.sliding_window_view(
        np.arange(padded.size).reshape(padded), (layer.size,) * 2, (1, 2)
    )
    positions = np.moveaxis(windows[:, :: layer.stride, :: layer.stride], 0, 2).reshape(shape.height * shape.width, -1)
    patches = x.op("Pad", [0, 0, layer.pad, layer.pad] * 2).reshape(0, -1).op("Gather", positions, axis=1)
    y = site.parameters.array(site.placed, "kernel").op("MatMul", patches.transpose(1, 2, 0))
    return y.transpose(2, 1, 0).reshape(0, *shape) + site.parameters.array(site.placed, "bias")


def _implicit(layer: learned.Implicit, site: Site, x: Value) -> Value:
    return site.parameters.array(site.placed, "value").op("Expand", x[:, :1, :1, :1].op("Shape"))


def _pool_geometry(layer: spatial.Pool) -> dict[str, Any]:
    before, after = layer.margins
    return {"kernel_shape": [layer.window] * 2, "strides": layer.window_strides, "pads": [before, before, after, after]}


def _maxpool(layer: spatial.MaxPool, site: Site, x: Value) -> Value:
    if not layer.maxpool_depth:
        return x.op("MaxPool", **_pool_geometry(layer))
    channels, kept = site.placed.inputs[0].channels, layer.out_channels
    members = np.arange(-(-channels // kept) * kept).reshape(-1, kept)
    members = np.where(members < channels, members, members % kept)
    return x.op("Gather", members, axis=1).op("ReduceMax", axes=[1], keepdims=0)


def _blur(layer: spatial.Strided, shape: Shape, x: Value) -> Value:
    if not layer.antialiasing:
        return x
    taps = len(layer.blur)
    kernel = np.tile(np.outer(layer.blur, layer.blur).astype(np.float32), (shape.channels, 1, 1, 1))
    pads = [(taps - 1) // 2] * 4
    return x.op("Conv", kernel, kernel_shape=[taps] * 2, strides=layer.strides, pads=pads, group=shape.channels)


def _reorg(layer: spatial.Reorg3d, site: Site, x: Value) -> Value:
    """Spelled for the converters of small devices, which get the shorter ways wrong.

    ncnn takes four axes at most, pnnx orders SpaceToDepth's channels as PyTorch does, and onnxsim joins two reshapes
    in a row whatever their zeros refer to. In the comments, a and b are a cell's row and column within its block.
    """
    stride = layer.stride
    if layer.reverse:
        return x.op("DepthToSpace", blocksize=stride)
    # Darknet's [reorg] views the buffer as (C/s², H·s, W·s) before it shuffles, so s rows count as one. Trained weights
    # depend on that order, and so it is not the plain space-to-depth of [reorg3d].
    joined = stride if isinstance(layer, spatial.Reorg) else 1
    y = x.reshape(0, -1, joined, 0).transpose(0, 2, 3, 1)  # joined, columns·b, rows·a
    y = y.reshape(0, -1, stride, 0).transpose(0, 1, 3, 2)  # joined·columns, rows·a, b
    y = y.reshape(0, 0, -1, stride**2).transpose(0, 1, 3, 2)  # joined·columns, a·b, rows
    y = y.reshape(0, 0, 1, -1).transpose(0, 2, 1, 3)  # 1, joined·columns, a·b·rows
    y = y.reshape(0, joined, -1, 0).transpose(0, 3, 1, 2)  # a·b·rows, joined, columns
    return y.reshape(0, site.placed.shape.channels, -1, 0)


def _repeat(x: Value, times: int) -> Value:
    scales = np.array([1, 1, times, times], np.float32)
    modes = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return x.op("Resize", None, scales, **modes)


def _upsample(layer: spatial.Upsample, site: Site, x: Value) -> Value:
    if layer.stride < 0:
        block = [-layer.stride] * 2
        return x.op("AveragePool", kernel_shape=block, strides=block) * (layer.scale * layer.stride**2)
    return _repeat(x if layer.scale == 1 else x * layer.scale, layer.stride)


def _crop(layer: spatial.Crop, site: Site, x: Value) -> Value:
    source = site.placed.inputs[0]
    top, left = (source.height - layer.crop_height) // 2, (source.width - layer.crop_width) // 2
    y = x[:, :, top : top + layer.crop_height, left : left + layer.crop_width]
    return y if layer.noadjust else y * 2.0 - 1.0


def _softmax(layer: spatial.Softmax, site: Site, x: Value) -> Value:
    logits = x if layer.temperature == 1 else x / layer.temperature
    y: Value
    if layer.tree and site.network.tree:
        y = hierarchy_of(site.network.tree).sibling_softmax(GraphOps(x.graph), logits.reshape(0, -1, 1))
    else:
        y = logits.reshape(0, layer.groups, -1).op("Softmax", axis=2)
    return y.reshape(0, -1, 1, 1) if site.placed.shape[1:] == (1, 1) else y.op("Reshape", x.op("Shape"))


def _route(layer: merging.Route, site: Site, *sources: Value) -> Value:
    runs = [shape.channels // layer.groups for shape in site.placed.inputs]
    parts = [
        source[:, run * layer.group_id : run * (layer.group_id + 1)] if layer.groups > 1 else source
        for source, run in zip(sources, runs, strict=True)
    ]
    return GraphOps(sources[0].graph).concat(parts, 1)


def _shortcut(layer: merging.Shortcut, site: Site, *terms: Value) -> Value:
    shapes, target = site.placed.inputs, site.placed.shape
    aligned = [_align(term, shape, target) for term, shape in zip(terms, shapes, strict=True)]
    if layer.weights_type != "none":
        weights = _normalised(layer, site.parameters.array(site.placed, "weights"))
        aligned = [term * weights[row : row + 1].reshape(1, -1, 1, 1) for row, term in enumerate(aligned)]
    elif (layer.alpha, layer.beta) != (1, 1):  # both apply only where something is added
        reached = _align(terms[1] * 0.0 + 1.0, shapes[1], target)
        aligned = [aligned[0] * (reached * (layer.alpha - 1) + 1.0), aligned[1] * layer.beta]
    return sum(aligned[1:], aligned[0])


def _normalised(layer: merging.Shortcut, weights: Value) -> Value:
    if layer.weights_normalization == "none":
        return weights
    if layer.weights_normalization == "softmax":
        positive = (weights - weights.op("ReduceMax", axes=[0])).op("Exp")
    else:
        positive = weights.op("Max", 0.001)
    return positive / (positive.op("ReduceSum", [0]) + 1e-4)


def _samples_evenly(source: Shape, target: Shape) -> bool:
    step = max(source.width // target.width, 1)
    return source.width < target.width or source[1:] == (target.height * step, target.width * step)


def _align(x: Value, source: Shape, target: Shape) -> Value:
    """`x` in the target's shape: cut or sampled where it is larger, and spread among zeros where it is smaller."""
    if source.channels > target.channels:
        x = x[:, : target.channels]
    if source[1:] > target[1:]:
        step, even = source.width // target.width, _samples_evenly(source, target)
        x = x[:, :, : None if even else target.height * step : step, : None if even else target.width * step : step]
    elif source[1:] < target[1:]:
        step, channels = target.width // source.width, min(source.channels, target.channels)
        ones, padding = np.ones((channels, 1, 1, 1), np.float32), [step - 1] * 2
        x = x.op("ConvTranspose", ones, kernel_shape=[1, 1], strides=[step] * 2, output_padding=padding, group=channels)
    if source.channels < target.channels:
        x = x.op("Pad", [0, 0, 0, 0, 0, target.channels - source.channels, 0, 0])
    return x


_LOWERINGS: dict[type, Callable[..., Value]] = {
    learned.Convolutional: _convolutional,
    learned.Deconvolutional: _deconvolutional,
    learned.Connected: _connected,
    learned.BatchNorm: _batchnorm,
    learned.Local: _local,
    learned.Implicit: _implicit,
    spatial.MaxPool: _maxpool,
    spatial.LocalAvgPool: lambda layer, site, x: x.op("AveragePool", **_pool_geometry(layer)),
    spatial.AvgPool: lambda layer, site, x: x.op("GlobalAveragePool"),
    spatial.Reorg3d: _reorg,
    spatial.Upsample: _upsample,
    spatial.Crop: _crop,
    spatial.Softmax: _softmax,
    spatial.Logistic: lambda layer, site, x: ACTIVATIONS["logistic"](x),
    merging.Route: _route,
    merging.Shortcut: _shortcut,
    merging.Sam: lambda layer, site, x, source: x * source,
    merging.ScaleChannels: lambda layer, site, x, source: source * x,
    **dict.fromkeys(
        (spatial.Activation, spatial.Dropout, spatial.Cost, spatial.Empty, heads.Head), lambda layer, site, x: x
    ),
}

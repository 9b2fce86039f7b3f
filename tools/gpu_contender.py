"""One contender of benchmark_gpu.py, in a process of its own. PyTorch's runs where darkparse is not installed."""

import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

_SECONDS_A_TURN = 0.3


def darkparse(images, device, model):
    import darkparse

    network = darkparse.load(model, device=device)
    return lambda: network.forward(images)


def pytorch(images, device, cfg, precision, layout, compiled):
    """Batch norm folded, cuDNN's quickest plans, one CUDA graph and page-locked copies. fp32 is without TF32."""
    import torch

    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    dtype, layout = {"fp32": torch.float32, "fp16": torch.float16}[precision], getattr(torch, layout)
    net, given = _folded(cfg, images.shape, device, dtype, layout), torch.from_numpy(images).to(device)

    def forward():
        return [head.float() for head in net(given.to(dtype, memory_format=layout))]

    if compiled:
        forward = torch.compile(forward)
    if device == "cpu":
        return lambda: [head.numpy() for head in forward()]
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            forward()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        heads = forward()
    own, lock = threading.local(), threading.Lock()

    def call():
        if not hasattr(own, "done"):
            own.done = torch.cuda.Event()
            own.input, *own.outputs = (torch.empty_like(x, device="cpu").pin_memory() for x in (given, *heads))
        own.input.numpy()[:] = images
        with lock:
            given.copy_(own.input, non_blocking=True)
            graph.replay()
            for output, head in zip(own.outputs, heads, strict=True):
                output.copy_(head, non_blocking=True)
            own.done.record()
        own.done.synchronize()
        return [output.numpy().copy("K") for output in own.outputs]

    return call


def _folded(cfg, shape, device, dtype, layout):
    import torch

    from tools.torch_darknet import ACTIVATIONS, Net

    net, folded = Net(cfg, cfg.removesuffix(".cfg") + ".weights", torch.float32, frozen=sys.maxsize), {}
    net(torch.zeros(1, *shape[1:]))  # which reads the weights
    for index in (index for index, layer in enumerate(net.layers) if layer["kind"] == "convolutional"):
        names = "kernel", "bias", "scale", "mean", "variance"
        kernel, bias, scale, mean, variance = (net.parameters.get(f"{index}.{name}") for name in names)
        if scale is not None:
            kernel, bias = torch.nn.utils.fuse_conv_bn_weights(kernel, None, mean, variance, 1e-5, scale, bias)
        folded[index] = kernel.detach().to(device, dtype, memory_format=layout), bias.detach().to(device, dtype)

    def convolve(index, layer, x):
        padding = int(layer["size"]) // 2 * int(layer.get("pad", 0))
        geometry = int(layer.get("stride", 1)), padding, 1, int(layer.get("groups", 1))
        return ACTIVATIONS[layer["activation"]](torch.nn.functional.conv2d(x, *folded[index], *geometry))

    net.convolve = convolve
    return net


def main(kind, size, batch, callers, **arguments):
    """Like tools/benchmark/contender.py, it takes a turn to warm up, and then one for each line of input."""
    images = np.random.default_rng(0).random((batch, 3, size[1], size[0]), np.float32)
    call = {"darkparse": darkparse, "pytorch": pytorch}[kind](images, **arguments)
    mean = float(np.abs(np.concatenate([head.ravel() for head in call()])).mean())

    def images_until(end):
        count = 0
        while not count or time.perf_counter() < end:
            count += len(call()[0])
        return count

    with ThreadPoolExecutor(callers) as pool:
        while True:
            start = time.perf_counter()
            count = sum(pool.map(images_until, [start + _SECONDS_A_TURN] * callers))
            print(json.dumps({"ms": 1000 * (time.perf_counter() - start) / count, "mean": mean}), flush=True)
            if not sys.stdin.readline():
                return


if __name__ == "__main__":
    main(sys.argv[1], **json.loads(sys.argv[2]))

"""A Darknet model in PyTorch, as an oracle for gradients and a peer for speed. It shares no code with darkparse.

It runs in an environment of its own: `python tools/torch_darknet.py gradients|tree|time ...`.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

ACTIVATIONS = {
    "linear": lambda x: x,
    "leaky": lambda x: functional.leaky_relu(x, 0.1, inplace=True),
    "relu": functional.relu,
    "logistic": torch.sigmoid,
    "mish": functional.mish,
    "swish": functional.silu,
}


class Net:
    def __init__(self, cfg, weights, dtype, frozen=0):
        sections = []
        for line in Path(cfg).read_text().replace(" ", "").splitlines():
            if line.startswith("["):
                sections.append({"kind": line.strip("[]")})
            elif "=" in line and not line.startswith("#"):
                sections[-1].update([line.split("=")])
        self.net, *self.layers = sections
        self.stored, self.parameters, self.dtype, self.frozen = (
            np.fromfile(weights, "<f4", offset=20),
            {},
            dtype,
            frozen,
        )
        self.layout = torch.contiguous_format

    def take(self, index, name, *shape):
        """Arrays are read on first use, which is in the order of the file."""
        if (key := f"{index}.{name}") not in self.parameters:
            values, self.stored = np.split(self.stored, [np.prod(shape)])
            tensor = torch.tensor(values.reshape(shape), dtype=self.dtype)
            tensor = tensor.contiguous(memory_format=self.layout) if len(shape) == 4 else tensor
            self.parameters[key] = tensor.requires_grad_(index >= self.frozen and name not in ("mean", "variance"))
        return self.parameters[key]

    def convolve(self, index, layer, x):
        filters, size, groups = int(layer["filters"]), int(layer["size"]), int(layer.get("groups", 1))
        normalised = int(layer.get("batch_normalize", 0))
        bias = self.take(index, "bias", filters)
        statistics = [self.take(index, name, filters) for name in ("scale", "mean", "variance") if normalised]
        kernel = self.take(index, "kernel", filters, x.shape[1] // groups, size, size)
        geometry = int(layer.get("stride", 1)), size // 2 * int(layer.get("pad", 0)), 1, groups
        x = functional.conv2d(x, kernel, None if normalised else bias, *geometry)
        if normalised:
            x = functional.batch_norm(x, *statistics[1:], statistics[0], bias, index >= self.frozen, 0.01, 1e-5)
        return ACTIVATIONS[layer["activation"]](x)

    def __call__(self, x):
        outputs, heads = [], []
        for index, layer in enumerate(self.layers):
            stride = int(layer.get("stride", 1))
            match layer["kind"]:
                case "convolutional":
                    x = self.convolve(index, layer, x)
                case "maxpool":
                    size = int(layer["size"])
                    if size != stride or x.shape[2] % size or x.shape[3] % size:
                        x = functional.pad(x, [(size - 1) // 2, size // 2] * 2, value=-torch.inf)
                    x = functional.max_pool2d(x, size, stride)
                case "dropout":  # left out, which only saves time
                    pass
                case "avgpool":
                    x = x.mean((2, 3), keepdim=True)
                case "route":
                    parts = [outputs[int(source)] for source in layer["layers"].split(",")]
                    x = torch.cat(
                        [p.chunk(int(layer.get("groups", 1)), 1)[int(layer.get("group_id", 0))] for p in parts], 1
                    )
                case "shortcut":
                    x = ACTIVATIONS[layer["activation"]](x + outputs[int(layer["from"])])
                case "upsample":
                    x = functional.interpolate(x, scale_factor=stride)
                case "reorg":
                    n, c, h, w = x.shape
                    x = x.reshape(n, c // stride**2, h, stride, w, stride).permute(0, 3, 5, 1, 2, 4)
                    x = x.reshape(n, c * stride**2, h // stride, w // stride)
                case "region" | "yolo" | "softmax":
                    heads.append(x)
                case other:
                    raise SystemExit(f"[{other}] is not implemented here")
            outputs.append(x)
        return heads


def gradients(cfg, weights, frozen, given, result):
    """In float64: the heads for `images`, and each parameter's gradient for `delta0`, `delta1` and so on."""
    net, arrays = Net(cfg, weights, torch.float64, int(frozen)), np.load(given)
    heads = net(torch.tensor(arrays["images"], dtype=torch.float64))
    torch.autograd.backward(heads, [torch.tensor(arrays[f"delta{n}"], dtype=torch.float64) for n in range(len(heads))])
    found = {name: value.grad.numpy() for name, value in net.parameters.items() if value.grad is not None}
    np.savez(result, **found, **{f"head{n}": head.detach().numpy() for n, head in enumerate(heads)})


def tree_gradient(given, result):
    """Minus the gradient of YOLO9000's class loss, for `logits` of [image, node, predictor].

    Each image has one label, `nodes`. It is learnt by its entry of `predictors`, or where that is -1, because the
    image has no box, by the predictor whose `objectness` times its probability for the node is highest.
    """
    arrays = np.load(given)
    logits, parents = torch.tensor(arrays["logits"], dtype=torch.float64, requires_grad=True), arrays["parents"]
    loss = 0
    for image, objectness, node, chosen in zip(
        logits, *map(arrays.get, ("objectness", "nodes", "predictors")), strict=True
    ):
        log_probability = 0
        while node >= 0:
            log_probability = log_probability + image[node] - image[parents == parents[node]].logsumexp(0)
            node = parents[node]
        surest = (log_probability.exp() * torch.tensor(objectness)).argmax()
        loss = loss - log_probability[surest if chosen < 0 else chosen]
    loss.backward()
    np.save(result, -logits.grad.numpy())


def timed(cfg, weights, layout, threads, steps):
    """Seconds for each step of forward, backward and SGD, on images that are ready and with a loss that is free."""
    torch.set_num_threads(int(threads))
    net = Net(cfg, weights, torch.float32)
    net.layout = getattr(torch, layout)
    passes = int(net.net.get("subdivisions", 1))
    shape = int(net.net["batch"]) // passes, *(int(net.net[key]) for key in ("channels", "height", "width"))
    images = torch.rand(shape).contiguous(memory_format=net.layout)
    with torch.no_grad():
        net(images)
    learnt = [value for value in net.parameters.values() if value.requires_grad]
    optimiser, seconds = torch.optim.SGD(learnt, 1e-6, 0.9, weight_decay=5e-4, fused=True), []
    for _ in range(int(steps)):
        start = time.perf_counter()
        optimiser.zero_grad()
        for _ in range(passes):
            sum(head.square().mean() for head in net(images)).backward()
        optimiser.step()
        seconds.append(time.perf_counter() - start)
    print(json.dumps(seconds))


if __name__ == "__main__":
    {"gradients": gradients, "tree": tree_gradient, "time": timed}[sys.argv[1]](*sys.argv[2:])

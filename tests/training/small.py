"""Small networks and datasets for the training tests."""

import numpy as np

from darkparse.darknet.reader import parse_network
from darkparse.darknet.weights import Weights
from darkparse.sources.images import write_image

REGION = "[region]\nclasses=2\nnum=2\nsoftmax=1\nbias_match=1\nobject_scale=5\nanchors=1,1,2,2\n"
YOLO = "[yolo]\nclasses=2\nnum=4\nmask={}\nanchors=6,6,10,14,20,16,30,30\n"
POOL = "[maxpool]\nsize=2\nstride=2\n"


def conv(filters, size=3, activation="leaky", bn=1, **more):
    extra = "".join(f"{key}={value}\n" for key, value in more.items())
    shape = f"filters={filters}\nsize={size}\npad=1\n"
    return f"[convolutional]\n{shape}batch_normalize={bn}\nactivation={activation}\n{extra}"


def net(width=32, height=32, batch=3, channels=3, **more):
    extra = "".join(f"{key}={value}\n" for key, value in more.items())
    return f"[net]\nwidth={width}\nheight={height}\nchannels={channels}\nbatch={batch}\n{extra}"


HEAD = conv(14, 1, "linear", 0)

# Each with the number of layers to freeze.
NETS = {
    "passthrough": (
        net(48, 32) + conv(16) + POOL + conv(32) + POOL + conv(64) + conv(64) + "[maxpool]\nsize=2\nstride=1\n"
        + conv(32, 1) + "[route]\nlayers=2\n[reorg]\nstride=2\n[route]\nlayers=-1,7\n" + conv(80) + HEAD + REGION, 0),
    "odd-sizes": (
        net(30, 22) + conv(8) + POOL + conv(24, 5) + POOL + conv(16, bn=0) + POOL + conv(20) + HEAD + REGION, 0),
    "shortcut-upsample": (
        net() + conv(16, stride=2) + conv(16, activation="mish") + conv(16, 1)
        + "[shortcut]\nfrom=-3\nactivation=leaky\n"
        + conv(32, stride=2, activation="swish") + HEAD + YOLO.format("2,3")
        + "[route]\nlayers=-3\ngroups=2\ngroup_id=1\n[upsample]\nstride=2\n[route]\nlayers=-1,3\n" + conv(16) + HEAD
        + YOLO.format("0,1"), 0),
    "depthwise": (
        net() + conv(8, stride=2) + conv(8, groups=8) + conv(24, 1, "linear") + conv(24, groups=24, stride=2)
        + conv(32, 1) + conv(32, 5, groups=32) + conv(12, groups=4, activation="relu")
        + "[maxpool]\nsize=5\nstride=1\n" + HEAD + YOLO.format("0,1"), 0),
    "frozen": (net() + conv(16) + POOL + conv(16) + POOL + conv(32) + POOL + conv(32) + HEAD + REGION, 3),
    "classifier": (
        net(channels=1) + conv(16) + POOL + conv(32) + conv(5, 1, "linear", 0) + "[avgpool]\n[softmax]\n", 0),
}  # fmt: skip


def seeded(text):
    network = parse_network(text, "test.cfg")
    return network, seeded_weights(network)


def seeded_weights(network):
    """They keep activations near 1. Some scales are negative, as in trained models."""
    random = np.random.default_rng(0)

    def values(name, shape):
        if name == "kernel":
            return random.normal(0, np.sqrt(1.5 * shape[0] / np.prod(shape)), shape)
        if name in ("scale", "variance", "weights"):
            return random.uniform(0.5, 1.5, shape) * np.where((random.random(shape) < 0.2) & (name == "scale"), -1, 1)
        return random.normal(0, 0.2, shape)

    layers = [
        {name: values(name, shape).astype(np.float32) for name, shape in p.stored.items()} for p in network.layers
    ]
    return Weights(layers)


def error(found, expected):
    """Relative, in the Euclidean norm. A gradient that is zero in exact arithmetic is held to an absolute 1."""
    return np.linalg.norm(found - expected) / max(np.linalg.norm(expected), 1)


def write_squares(folder, train=24, valid=8):
    """A red and a green square on each dark image, as Darknet labels."""
    random = np.random.default_rng(0)
    for split, count in (("train", train), ("valid", valid)):
        for number in range(count):
            image, lines = random.integers(0, 60, (64, 64, 3), np.uint8), []
            for class_id, half in enumerate(random.permutation(2)):
                side = int(random.integers(14, 26))
                x, y = 32 * half + random.integers(32 - side), random.integers(64 - side)
                image[y : y + side, x : x + side, 2 - class_id] = 230
                lines.append(f"{class_id} {(x + side / 2) / 64} {(y + side / 2) / 64} {side / 64} {side / 64}\n")
            write_image(folder / split / f"{number}.png", image)
            (folder / split / f"{number}.txt").write_text("".join(lines))
    (folder / "classes.names").write_text("red\ngreen\n")
    return folder

"""Debian's libdarknet (pjreddie's fork) as an oracle. It ends its process on any error, so it runs in a child."""

import ctypes as c
import multiprocessing
import os
import platform
import re
import sys
import tempfile
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pytest

LIBRARY = next(Path("/usr/lib").glob("darknet/libdarknet.so"), None) or next(
    Path("/usr/lib").glob("*/libdarknet.so"), None
)

if (sys.platform, platform.machine()) != ("linux", "x86_64"):  # an emulator sees its host's files
    LIBRARY = None
needs_darknet = pytest.mark.skipif(not LIBRARY, reason="needs Debian's darknet package")

_FLOATS = c.POINTER(c.c_float)


class _Image(c.Structure):
    _fields_ = [("w", c.c_int), ("h", c.c_int), ("c", c.c_int), ("data", _FLOATS)]


class _Detection(c.Structure):
    _fields_ = [
        ("box", c.c_float * 4),
        ("classes", c.c_int),
        ("prob", _FLOATS),
        ("mask", _FLOATS),
        ("objectness", c.c_float),
        ("sort_class", c.c_int),
    ]


class Layer(c.Structure):
    """The library has no accessors for these. The gaps are those of its darknet.h on amd64."""

    _fields_ = [
        ("_0", c.c_byte * 88),
        ("outputs", c.c_int),
        ("_92", c.c_byte * 28),
        ("out_h", c.c_int),
        ("out_w", c.c_int),
        ("out_c", c.c_int),
        ("_132", c.c_byte * 476),
        ("delta", _FLOATS),
        ("output", _FLOATS),
        ("_624", c.c_byte * 552),
        ("workspace_size", c.c_size_t),
    ]


class Network(c.Structure):
    """The start of one."""

    _fields_ = [
        ("n", c.c_int),
        ("_4", c.c_byte * 28),
        ("layers", c.POINTER(Layer)),
        ("_40", c.c_byte * 200),
        ("workspace", _FLOATS),
    ]


def ask(function, *arguments):
    """The result of one of this module's functions, computed in the child."""
    try:
        return _child().submit(function, *arguments).result()
    except BrokenProcessPool:
        _child.cache_clear()  # so that one failure is not every later test's too
        raise


def complaints(cfg):
    """What Darknet prints about the keys, activations and sections that it does not know, before it carries on."""
    library = _library()
    with tempfile.TemporaryFile() as log, os.fdopen(os.dup(2)) as before:
        os.dup2(log.fileno(), 2)
        library.parse_network_cfg(os.fsencode(cfg))
        os.dup2(before.fileno(), 2)
        log.seek(0)
        return re.findall("(?:Unused field|Couldn't find|Type not recognized).*", log.read().decode(errors="replace"))


def layers(cfg, weights, image):
    """Every layer's output, as [C, H, W], or flat where Darknet gives it no shape."""
    net, outputs = _predict(cfg, weights, image)[0], []
    network = Network.from_address(net.value)
    for layer in network.layers[: network.n]:
        flat, shape = np.ctypeslib.as_array(layer.output, (layer.outputs,)), (layer.out_c, layer.out_h, layer.out_w)
        outputs.append(flat.reshape(shape if np.prod(shape) == flat.size else -1).copy())
    _library().free_network(net)
    return outputs


def forward(cfg, weights, image, count):
    """The first `count` values of the last layer."""
    return np.ctypeslib.as_array(_predict(cfg, weights, image)[1], (count,)).copy()


def detections(cfg, weights, image, size, classes, conf, iou=None):
    """Rows of centre x, centre y, width, height, score, class, as fractions of a letterboxed image of `size`.

    Without `iou` there is no NMS.
    """
    count, library = c.c_int(), _library()
    net = _predict(cfg, weights, image)[0]
    found = library.get_network_boxes(net, *size, c.c_float(conf), c.c_float(0.5), None, 1, c.byref(count))
    if iou is not None:
        library.do_nms_sort(found, count, classes, c.c_float(iou))
    rows = [[*one.box, one.prob[k], k] for one in found[: count.value] for k in range(classes) if one.prob[k] > conf]
    return np.array(rows)


def resample(name, planes, width, height):
    """`resize_image` or `letterbox_image` of float32 [C, H, W]."""
    function = getattr(_library(), name)
    function.restype = _Image
    result = function(_Image(*planes.shape[::-1], planes.ctypes.data_as(_FLOATS)), width, height)
    return np.ctypeslib.as_array(result.data, (result.c, result.h, result.w)).copy()


def _predict(cfg, weights, image):
    net = c.c_void_p(_library().load_network(os.fsencode(cfg), os.fsencode(weights), 0))
    _library().set_batch_network(net, 1)
    # [local] asks for its workspace in floats, is given that many bytes, and would write past them.
    network = Network.from_address(net.value)
    network.workspace = (c.c_float * max(layer.workspace_size for layer in network.layers[: network.n]))()
    return net, _library().network_predict(net, image.ctypes.data_as(_FLOATS))


@cache
def _child():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


@cache
def _library():
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    library = c.CDLL(str(LIBRARY))
    library.load_network.restype = c.c_void_p
    library.network_predict.restype = _FLOATS
    library.get_network_boxes.restype = c.POINTER(_Detection)
    return library

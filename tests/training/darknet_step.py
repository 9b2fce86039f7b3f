"""Training steps in Debian's libdarknet. It has no accessors, so fields are reached by their offsets on amd64."""

import ctypes as c
import os

import numpy as np

from tests.libdarknet import _library

_SEEN, _LAYERS, _TRUTHS, _INPUT, _TRUTH, _TRAIN = 8, 32, 136, 216, 224, 248
_LAYER_BYTES, _DELTA, _OUTPUT = 1184, 608, 616


def train(cfg, weights, result, batches, subdivisions, region):
    """`batches` are pairs of images and flat truths. `region` is that head's number, anchors and fields, if any."""
    library = _library()
    address = library.load_network(os.fsencode(cfg), os.fsencode(weights), 0)
    net = c.c_void_p(address)
    for number, (images, truths) in enumerate(batches, 1):
        _floats(address + _INPUT, images.shape)[:] = images
        wanted = _floats(address + _TRUTH, (len(images), c.c_int.from_address(address + _TRUTHS).value))
        wanted[:] = 0
        for row, values in zip(wanted, truths, strict=True):
            row[: len(values)] = values
        if not region:
            library.train_network_datum(net)
            continue
        # Its CPU code passes no gradient back from [region], so that is done here as its GPU code does it.
        c.c_size_t.from_address(_pointer(address + _SEEN)).value += len(images)
        c.c_int.from_address(address + _TRAIN).value = 1
        library.forward_network(net)
        index, *shape = region
        head = _pointer(address + _LAYERS) + index * _LAYER_BYTES
        delta, output, before = (
            _floats(at, (len(images), *shape)) for at in (head + _DELTA, head + _OUTPUT, head - _LAYER_BYTES + _DELTA)
        )
        before[:] = delta
        before[:, :, [0, 1, 4]] *= (output * (1 - output))[:, :, [0, 1, 4]]
        library.backward_network(net)
        if number % subdivisions == 0:
            library.update_network(net)
    library.save_weights(net, os.fsencode(result))


def _pointer(address):
    return c.c_void_p.from_address(address).value


def _floats(address, shape):
    return np.ctypeslib.as_array(c.cast(_pointer(address), c.POINTER(c.c_float)), shape)

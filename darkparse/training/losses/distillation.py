"""Knowledge distillation: the delta that moves a network's answers towards those of a teacher with the same heads."""

from collections.abc import Callable
from functools import partial

import numpy as np

from darkparse.darknet.layers.heads import Head, Region, Yolo
from darkparse.darknet.layers.spatial import Softmax
from darkparse.darknet.network import Network
from darkparse.darknet.tree import Tree
from darkparse.detection import formulas
from darkparse.detection.nms import Floats
from darkparse.detection.ops import ARRAYS

Distillation = Callable[[Floats, Floats], Floats]
"""From a layer's output and the teacher's, to the delta."""

_BOX_SCALE = 2.0  # what Darknet gives to a small box
_LARGEST_SIZE_ERROR = 1.0  # as a logarithm, so that one wild box cannot wreck a step


def distillations_of(network: Network) -> dict[int, Distillation]:
    """Under the same layer numbers as `losses_of` gives."""
    if network.heads:
        return {placed.index: partial(_head_delta, head, network.tree) for head, placed in network.heads}
    last = network.outputs[0]
    assert isinstance(last.layer, Softmax)
    return {last.sources[0]: partial(_classifier_delta, last.layer, network.tree)}


def _head_delta(head: Head, tree: Tree | None, output: Floats, wanted: Floats) -> Floats:
    """Objectness is learnt everywhere, and a box and its classes in so far as the teacher sees an object there."""
    shape = len(output) * head.boxes_per_cell, head.box_fields + head.classes, -1
    ours, theirs = (_activated(head, tree, values.reshape(shape)) for values in (output, wanted))
    delta, objectness = theirs - ours, theirs[:, 4:5]
    delta[:, :4] = _BOX_SCALE * objectness * delta[:, :4].clip(-_LARGEST_SIZE_ERROR, _LARGEST_SIZE_ERROR)
    delta[:, 5:] *= objectness
    return delta.reshape(output.shape)


def _activated(head: Head, tree: Tree | None, t: Floats) -> Floats:
    """Offsets within the cell, sizes as they are, and probabilities."""
    if isinstance(head, Yolo) and head.new_coords:
        return t
    if isinstance(head, Region) and head.tree and tree:
        classes = formulas.hierarchy_of(tree).sibling_softmax(ARRAYS, t[:, 5:])
    else:
        classes = formulas.class_factors(ARRAYS, head, t)
    return np.concatenate([ARRAYS.sigmoid(t[:, :2]), t[:, 2:4], ARRAYS.sigmoid(t[:, 4:5]), classes], 1)


def _classifier_delta(softmax: Softmax, tree: Tree | None, output: Floats, wanted: Floats) -> Floats:
    def probabilities(values: Floats) -> Floats:
        logits = values.reshape(len(values), -1, 1) / softmax.temperature
        if softmax.tree and tree:
            return np.asarray(formulas.hierarchy_of(tree).sibling_softmax(ARRAYS, logits))
        return np.asarray(ARRAYS.softmax(logits, 1))

    return (probabilities(wanted) - probabilities(output)).reshape(output.shape)

"""Darknet's losses. It defines them by their delta: minus the gradient with respect to a head's input, not averaged."""

from collections.abc import Callable

from darkparse.darknet.layers.heads import Region, Yolo
from darkparse.darknet.network import Network
from darkparse.detection.nms import Floats
from darkparse.training.losses.classifier import classifier_loss
from darkparse.training.losses.matching import Truths
from darkparse.training.losses.region import RegionLoss
from darkparse.training.losses.yolo import YoloLoss

Loss = Callable[[Floats, Truths, int], Floats]
"""From a layer's output, the truths and the number of images seen so far, to the delta."""

_HEADS: dict[type, type[RegionLoss | YoloLoss]] = {Region: RegionLoss, Yolo: YoloLoss}


def losses_of(network: Network) -> dict[int, Loss]:
    """Each loss, under the number of the layer whose output it takes."""
    for head, placed in network.heads:
        if type(head) not in _HEADS:
            raise placed.section.error(
                f"training does not implement the loss of [{head.names[0]}]. Use [region] or [yolo]."
            )
    heads = {placed.index: _HEADS[type(head)](placed, network) for head, placed in network.heads}
    return {**heads} or classifier_loss(network)

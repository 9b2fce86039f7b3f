"""The order in which Darknet lists an image's detections, on which the TP and FP of its `detector map` depend.

Its mAP gives a label to the most confident detection. Its counts give it to the first in the list, even if that one is
below the threshold, and then call a confident one a false alarm.
"""

import numpy as np

from darkparse.darknet.layers.heads import Head
from darkparse.detection.nms import distance_exponent, suppress
from darkparse.detection.results import Detections


def listed_as_darknet(candidates: Detections, size: tuple[int, int], head: Head, iou: float) -> Detections:
    """What NMS keeps of an image's candidates. Darknet's sorts the boxes by each class in turn, so the last leads."""
    if not len(candidates):
        return candidates
    box = np.unique(candidates.xyxy, axis=0, return_inverse=True)[1].ravel()
    used = np.unique(candidates.class_id, return_inverse=True)[1]
    scores = np.zeros((used.max() + 1, box.max() + 1), np.float32)
    scores[used, box] = candidates.confidence
    place = np.argsort(np.lexsort(-scores))[box]
    fractions = candidates.xyxy / np.tile(size, 2)
    kept = suppress(fractions, candidates.confidence, candidates.class_id, iou, distance_exponent(head))
    return candidates[kept[np.argsort(place[kept], kind="stable")]]

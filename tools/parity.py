"""Parity with Darknet's detections on real images.

Every box that scores 0.3 or more on either side must have a twin: the same class, an IoU of 0.95 or more after
clipping, and a score within 0.03.

python -m tools.parity
"""

import json
import sys

import numpy as np

import darkparse
from darkparse.detection.nms import iou
from darkparse.sources.images import read_image
from tools.conformance import SHARED

MODELS = SHARED / "data/models"
IMAGES = SHARED / "data/images"


def parity(name, detector_for):
    """Twins and boxes. `detector_for(rule)` maps a BGR array to rows of x1, y1, x2, y2, score, class."""
    twins = total = 0
    for rule, images in json.loads((MODELS / name / "detections.json").read_text()).items():
        detect = detector_for(rule)
        for file_name, recorded in images.items():
            image = read_image(IMAGES / file_name)
            sides = [np.array(rows, float).reshape(-1, 6) for rows in (recorded, detect(image))]
            for rows in sides:
                rows[:, :4] = rows[:, :4].clip(0, image.shape[1::-1] * 2)
            for rows, others in (sides, sides[::-1]):
                rows = rows[rows[:, 4] >= 0.3]
                alike = (rows[:, 5:] == others[:, 5]) & (np.abs(rows[:, 4:5] - others[:, 4]) <= 0.03)
                twins += int((alike & (iou(rows[:, :4], others[:, :4]) >= 0.95)).any(1).sum())
                total += len(rows)
    return twins, total


def rows_of(model):
    """A darkparse model as a detector for `parity`."""

    def detect(image):
        found = model.detect(image)
        return np.column_stack([found.xyxy, found.confidence, found.class_id])

    return detect


def main():
    names = sorted(path.parent.name for path in MODELS.glob("*/detections.json"))
    if not names:
        sys.exit(f"There are no models with Darknet's detections in {MODELS}. See docs/testing.md.")
    passed = True
    for name in names:
        cfg = MODELS / name / f"{name}.cfg"
        twins, total = parity(name, lambda rule, cfg=cfg: rows_of(darkparse.load(cfg, resize=rule)))
        print(f"{name}: {twins} of {total} boxes have a twin")
        passed &= twins == total
    sys.exit(not passed)


if __name__ == "__main__":
    main()

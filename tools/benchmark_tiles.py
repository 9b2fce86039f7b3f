"""Compare `tile=` with supervision's InferenceSlicer on a mosaic of labelled images, in turns, on the same model.

python -m tools.benchmark_tiles DATASET MODEL [--tile 600] [--rounds N] [--threads N]

The slicer comes with the dependency group `peers`.
"""

import argparse
import time
import warnings

import supervision

import darkparse
from darkparse.datasets.scoring import CONF, score
from darkparse.detection.criteria import DEFAULT_CONF, DEFAULT_IOU, DEFAULT_OVERLAP
from darkparse.evaluation.evaluate import ground_truth
from darkparse.sources.images import read_image


def slicer(model, conf, tile, threads):
    def one_tile(pixels):
        found = model.detect(pixels, conf)
        return supervision.Detections(found.xyxy, confidence=found.confidence, class_id=found.class_id)

    overlap = round(tile * DEFAULT_OVERLAP)
    run = supervision.InferenceSlicer(
        one_tile, slice_wh=tile, overlap_wh=overlap, iou_threshold=DEFAULT_IOU, thread_workers=threads
    )

    def detect(image):
        found = run(image)
        return darkparse.Detections(found.xyxy, found.confidence, found.class_id, model.names)

    return detect


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("model")
    parser.add_argument("--tile", type=int, default=600)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    whole, single = (darkparse.load(arguments.model, threads=threads) for threads in (arguments.threads, 1))
    labels = ground_truth(whole, arguments.dataset)
    images = [read_image(path) for path in labels.images]
    for conf in (DEFAULT_CONF, CONF):
        contenders = {
            "darkparse": lambda image, conf=conf: whole.detect(image, conf, tile=arguments.tile),
            "slicer, a tile a thread": slicer(single, conf, arguments.tile, arguments.threads),
            "slicer, a tile at a time": slicer(whole, conf, arguments.tile, 1),
        }
        seconds, found = {name: [] for name in contenders}, {}
        for _ in range(arguments.rounds):
            for name, detect in contenders.items():
                start = time.perf_counter()
                found[name] = [detect(image) for image in images]
                seconds[name].append(time.perf_counter() - start)
        for name in contenders:
            scores = score(labels, found[name], [image.shape[1::-1] for image in images], coco=False)
            print(f"conf {conf:<6}{name:26}{min(seconds[name]):7.3f} s  mAP@0.5 {100 * scores.map50:.1f}")


if __name__ == "__main__":
    main()

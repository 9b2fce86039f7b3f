"""Time scoring against pycocotools, and clustering. Run `python -m tools.benchmark_datasets`."""

import contextlib
import io
import time
from pathlib import Path

import click
import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from darkparse.datasets.anchors import cluster, mean_iou
from darkparse.datasets.labels import Labels
from darkparse.datasets.scoring import score
from darkparse.detection.results import Detections

SIZE = (640, 480)


def make_case(images, per_image, classes=80, truths=7, seed=0, grid=0.01):
    """Seeded COCO annotations and results. A coarse `grid` of pixels makes overlaps and scores tie."""
    random = np.random.default_rng(seed)

    def boxes(count):
        size = np.exp(random.uniform(2.3, 5.7, (count, 1)) + random.normal(0, 0.2, (count, 2))).clip(8, 400)
        return np.hstack([random.random((count, 2)) * (SIZE - size), size])

    def snapped(box):
        return np.round(np.maximum(np.round(box / grid), [0, 0, 1, 1]) * grid, 2).tolist()

    annotations, results = [], []
    for image in range(images):
        box = boxes(random.poisson(truths))
        box[1::2] = box[:-1:2] + random.normal(0, 1, box[1::2].shape)  # neighbours compete for detections
        number = random.integers(classes, size=len(box))
        for row, category in zip(snapped(box), number.tolist(), strict=True):
            annotations.append(
                {"id": len(annotations) + 1, "image_id": image, "category_id": category, "bbox": row}
                | {"area": row[2] * row[3] * random.choice([1, 0.6]), "iscrowd": int(random.random() < 0.05)}
            )
        found, found_number = boxes(per_image), random.integers(classes, size=per_image)
        confidence = random.random(per_image) * 0.6
        if len(box):
            near = random.integers(len(box), size=per_image // 3)
            found[: len(near)] = box[near] + random.normal(0, 0.1, (len(near), 4)) * np.tile(box[near, 2:], 2)
            found_number[: len(near)] = number[near]
            confidence[: len(near)] += 0.3
        confidence = confidence.round(2 if grid >= 1 else 6)
        results += [
            {"image_id": image, "category_id": category, "bbox": row, "score": value}
            for row, category, value in zip(snapped(found), found_number.tolist(), confidence.tolist(), strict=True)
        ]
    content = {
        "images": [{"id": at, "file_name": f"{at}.jpg", "width": SIZE[0], "height": SIZE[1]} for at in range(images)],
        "categories": [{"id": at, "name": f"class {at}"} for at in range(classes)],
        "annotations": annotations,
    }
    return content, results


def as_labels(content):
    keys = ("image_id", "category_id", "bbox", "iscrowd", "area")
    image_id, class_id, box, crowd, area = (np.array([entry[key] for entry in content["annotations"]]) for key in keys)
    box = np.hstack([box[:, :2] + box[:, 2:] / 2, box[:, 2:]]) / (SIZE * 2)
    images = tuple(Path(entry["file_name"]) for entry in content["images"])
    names = tuple(entry["name"] for entry in content["categories"])
    return Labels(images, names, image_id, class_id, box, crowd == 1, crowd == 1, area / np.prod(SIZE))


def as_detections(results, images):
    rows = np.array([[row["image_id"], row["category_id"], row["score"], *row["bbox"]] for row in results])
    rows[:, 5:] += rows[:, 3:5]
    parts = np.split(rows, np.searchsorted(rows[:, 0], np.arange(1, images)))
    return [Detections(part[:, 3:], part[:, 2], part[:, 1].astype(int), ()) for part in parts]


def pycocotools_figures(content, results):
    """The twelve figures, and the seconds that scoring took once both sides were loaded."""
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = content
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
        start = time.perf_counter()
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation.stats, time.perf_counter() - start


@click.command()
@click.option("--images", default=5000)
@click.option("--detections", default=100, help="An image.")
@click.option("--classes", default=80)
@click.option("--truths", default=7, help="An image, on average.")
@click.option("--boxes", default=1_000_000, help="To cluster.")
def main(images, detections, classes, truths, boxes):
    content, results = make_case(images, detections, classes, truths)
    labels, found = as_labels(content), as_detections(results, images)
    start = time.perf_counter()
    scores = score(labels, found, [SIZE] * images)
    ours = time.perf_counter() - start
    expected, theirs = pycocotools_figures(content, results)
    gap = np.abs(np.array([-1 if value is None else value for value in scores.coco.values()]) - expected).max()
    print(f"Scoring {images:,} images x {detections} detections: {ours:.2f} s, pycocotools {theirs:.2f} s")
    print(f"  {theirs / ours:.1f}x as fast; the twelve figures differ by at most {gap:.1e}")
    random = np.random.default_rng(0)
    sizes = np.exp(random.uniform(2, 5.5, (boxes, 1)) + random.normal(0, 0.4, (boxes, 2)))
    for k in (5, 9):
        start = time.perf_counter()
        fit = mean_iou(sizes, cluster(sizes, k))
        print(f"Clustering {boxes:,} boxes, k={k}: {time.perf_counter() - start:.2f} s, mean IoU {fit:.4f}")


if __name__ == "__main__":
    main()

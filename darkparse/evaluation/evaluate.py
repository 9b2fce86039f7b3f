"""Running a model over a dataset and scoring what it finds."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from darkparse.darknet.layers.heads import Head
from darkparse.darknet.sizes import Size
from darkparse.datasets.faults import Faults, Place
from darkparse.datasets.images import Image, checked_sizes
from darkparse.datasets.labels import Classified, Labels
from darkparse.datasets.matching import MATCH_IOU, match
from darkparse.datasets.reader import Dataset, Split, read_dataset
from darkparse.datasets.scoring import CONF, Scores, check_scorable, score_matches
from darkparse.detection.criteria import DEFAULT_HIER, DEFAULT_IOU, DEFAULT_OVERLAP
from darkparse.detection.nms import distance_exponent, suppress
from darkparse.detection.results import Detections
from darkparse.errors import DatasetError, ModelError, OutputError, SourceError, logger
from darkparse.evaluation.report import PAGE_NAME, write_report
from darkparse.evaluation.review import Accuracy, accuracy, review_answers, review_detections
from darkparse.files.guard import OutputGuard
from darkparse.files.paths import StrPath, user_path
from darkparse.messages import counted
from darkparse.model import Model, load
from darkparse.outputs.format_choice import names_a_format
from darkparse.outputs.frame import Frame
from darkparse.progress import progress_bar
from darkparse.sources.lists import IMAGE_FOLDERS

_TIMED_IMAGES = 20

if TYPE_CHECKING:

    class _Either(Scores, Accuracy):
        """The model decides which of the two is returned, so a type checker accepts the names of both."""

        classes: tuple[Any, ...]


def ground_truth(model: Model, dataset: StrPath | Dataset, split: Split | None = None) -> Labels | Classified:
    """A split, by default the validation split, with its classes numbered as in the model."""
    dataset = read_dataset(dataset)
    read = dataset.labels if model.network.heads else dataset.classes
    return read(dataset.split_for("valid", split), model.names)


def evaluate(
    model: Model | StrPath,
    dataset: StrPath | Dataset | Labels | Classified,
    *,
    split: Split | None = None,
    points: int = 0,
    conf: float = CONF,
    iou: float = DEFAULT_IOU,
    hier: float = DEFAULT_HIER,
    tile: Size | None = None,
    overlap: float = DEFAULT_OVERLAP,
    match_iou: float = MATCH_IOU,
    threshold: float | None = None,
    darknet_counts: bool = False,
    report: StrPath | None = None,
    list_files: bool = False,
    overwrite: bool = False,
    timed: bool = False,
    progress: bool = False,
) -> "_Either":
    """`Scores` for a detector and `Accuracy` for a classifier, on a dataset's validation split.

    From `conf` to `overlap` the arguments are as in `Model.detect`, and `match_iou` and `threshold` as in `score`.
    `darknet_counts` gives the TP and FP that Darknet prints, where a weak detection can take a label from a strong one.
    `report` is a folder for a page that shows the mistakes. `list_files` fills `confusion` with the numbers of its
    matrix and the files behind them. With `timed`, `ms_per_image` is measured too.
    """
    model = model if isinstance(model, Model) else load(model)
    truth = dataset if isinstance(dataset, Labels | Classified) else ground_truth(model, dataset, split)
    if len(truth.names) != len(model.names):
        raise DatasetError("These labels were read for another model. Read them with this one's names.")
    page = None if report is None else user_path(report) / PAGE_NAME
    if page:
        if names_a_format(page.parent) and not page.parent.exists():
            raise OutputError(f"The report is a folder's {PAGE_NAME}, and {report} is a file's name. Give a folder.")
        OutputGuard([*truth.images, *model.files.paths], overwrite).check(page, "report", "Choose another folder")
    result: Scores | Accuracy
    run: Callable[[Any], object]
    if isinstance(truth, Labels):
        check_scorable(truth, points, match_iou, threshold)
        head, run = model.network.heads[-1][0], partial(model.detect, tile=tile, overlap=overlap)
        criteria = {"conf": conf, "iou": 1 if darknet_counts else iou, "hier": hier, "tile": tile, "overlap": overlap}
        detections, sizes = [], []
        # Darknet scores every class, even one that it does not show, and does not clip the boxes.
        for frame in _frames(model, truth.images, progress, classes=range(len(model.names)), clip=False, **criteria):
            size = frame.width, frame.height
            detections.append(
                _in_darknets_order(frame.detections, size, head, iou) if darknet_counts else frame.detections
            )
            sizes.append(size)
        matches = match(truth, detections, sizes, match_iou)
        result = score_matches(matches, points=points, threshold=threshold, least=conf, first_wins=darknet_counts)
        review = partial(review_detections, matches, result.threshold)
    else:
        if tile is not None:
            raise ModelError("A classifier sees the whole image. Leave out --tile.")
        answers, run = [frame.predictions for frame in _frames(model, truth.images, progress)], model.classify
        ranked = np.array([[answer.class_id for answer in best] for best in answers])
        result = accuracy(truth, ranked)
        review = partial(review_answers, truth, ranked[:, 0], np.array([best[0].confidence for best in answers]))
    if page:
        about = f"{counted(len(truth), 'image')} in {_home(truth.images).name}, at {model.size[0]}x{model.size[1]}"
        write_report(
            page, result, review(), model.pixels, model.files.model.name, about + ", in tiles" * bool(tile) + "."
        )
        logger.info("Saved %s", page)
    if list_files:
        result = replace(result, confusion=review().cells())
    return cast(
        "_Either", replace(result, size=model.size, ms_per_image=_latency(model, run, truth.images) if timed else None)
    )


def _in_darknets_order(candidates: Detections, size: tuple[int, int], head: Head, iou: float) -> Detections:
    """What NMS keeps of an image's candidates. Darknet's sorts the boxes by each class in turn, so the last leads.

    Its TP and FP depend on this order: a label goes to the first detection listed, even one below the threshold.
    """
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


def _home(images: Sequence[Path]) -> Path:
    """The folder that a dataset is known by."""
    first, last = (path.absolute().parents for path in (images[0], images[-1]))
    return next((one for one in first if one in last and one.name.lower() not in IMAGE_FOLDERS), first[0])


def _frames(model: Model, images: Sequence[Path], progress: bool, **criteria: Any) -> Iterator[Frame]:
    try:
        with progress_bar(len(images) if progress else 1, "images", "{}x{}".format(*model.size)) as advance:
            for frame in model.stream(images, **criteria):
                yield frame
                advance(1)
    except SourceError:
        faults = Faults()  # its header was sound, so there may be more like it
        checked_sizes([Image(path, Place(path)) for path in images], faults, checksums={})
        faults.enforce(_home(images))
        raise


def _latency(model: Model, run: Callable[[Any], object], images: Sequence[Path]) -> float:
    """Milliseconds for one decoded image at the default threshold. Scoring's low one would mostly time NMS."""
    times: list[float] = []
    for path in images[:_TIMED_IMAGES]:
        image = model.pixels(path)
        if not times:
            run(image)
        start = time.perf_counter()
        run(image)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)

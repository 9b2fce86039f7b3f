"""How fast a model is on this machine."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
from PIL import Image

from darkparse.detection.nms import paired_iou
from darkparse.detection.results import Detections
from darkparse.errors import ModelError
from darkparse.files.paths import StrPath
from darkparse.model import Model

_FEWEST_RUNS, _PROFILED_RUNS = 3, 15
_SAME_BOX = 0.5  # IoU


@dataclass(frozen=True)
class Timings:
    """Times are in milliseconds, and medians unless their name says otherwise."""

    image: tuple[int, int]
    first_result_ms: float
    """From the call to the first result, which includes tuning for a model that has not run yet."""
    stages_ms: dict[str, float]
    latency_ms: float
    latency_p95_ms: float
    images_per_second: float


@dataclass(frozen=True)
class LayerTime:
    """`shape` is a kernel's output, as width, height and channels. A node without one has the `reason` for that."""

    name: str
    shape: tuple[int, ...]
    kernel: str | None
    reason: str | None
    ms: float


@dataclass(frozen=True)
class Comparison:
    """One model's network on one image, beside the first that it is compared with.

    `answers` are its boxes or top classes, of which `matching` are the first model's too. `score_difference` is the
    largest among those.
    """

    model: str
    precision: str
    network_ms: float
    answers: int
    matching: int
    score_difference: float | None


def compare_models(models: Sequence[Model], image: StrPath | None, seconds: float, conf: float) -> list[Comparison]:
    """They take turns, so that a machine whose speed drifts treats them alike."""
    with _image_or_sample(image) as path:
        answers = [_answers(model, path, conf) for model in models]
        tensors = [model.prepare(path)[0][None] for model in models]
    times: list[list[float]] = [[] for _ in models]
    for _ in _repeated(path, seconds, _FEWEST_RUNS):
        for model, tensor, taken in zip(models, tensors, times, strict=True):
            model.forward(tensor)  # the first run finds another model's data in the caches
            start = perf_counter()
            model.forward(tensor)
            taken.append(1000 * (perf_counter() - start))
    differences = [_score_differences(answers[0], own) for own in answers]
    return [
        Comparison(
            model.files.model.name,
            model.precision,
            float(np.median(taken)),
            len(own),
            len(apart),
            max(apart, default=None),
        )
        for model, taken, own, apart in zip(models, times, answers, differences, strict=True)
    ]


def _answers(model: Model, path: Path, conf: float) -> Detections:
    """A classifier's are boxes too, all in one place."""
    if model.network.heads:
        return model.detect(path, conf)
    top = model.classify(path)
    scores, classes = np.array([one.confidence for one in top]), np.array([one.class_id for one in top])
    return Detections(np.tile([0.0, 0, 1, 1], (len(top), 1)), scores, classes, model.names)


def _score_differences(first: Detections, other: Detections) -> list[float]:
    """For each of the other's boxes that is one of the first's."""
    overlaps = paired_iou(other.xyxy[:, None], first.xyxy[None]) * (other.class_id[:, None] == first.class_id)
    found = np.flatnonzero(overlaps.max(1, initial=0) >= _SAME_BOX)
    return [abs(float(other.confidence[row] - first.confidence[overlaps[row].argmax()])) for row in found]


def time_model(model: Model, image: StrPath | None, seconds: float, conf: float) -> Timings:
    """Half the time goes to one image at a time. As many then go through a stream. Each run reads the file anew."""
    with _image_or_sample(image) as path:
        first = sum(_stages(model, path, conf).values())
        runs = [_stages(model, path, conf) for _ in _repeated(path, seconds / 2, _FEWEST_RUNS)]
        for _ in model.stream([path] * model.threads, conf):  # starts the sessions that streams use
            pass
        start = perf_counter()
        count = sum(1 for _ in model.stream([path] * max(len(runs), _FEWEST_RUNS * model.threads), conf))
        rate = count / (perf_counter() - start)
        height, width = model.pixels(path).shape[:2]
    median, p95 = np.percentile([sum(run.values()) for run in runs], [50, 95]).tolist()
    stages = {name: float(np.median([run[name] for run in runs])) for name in runs[0]}
    return Timings((width, height), first, stages, median, p95, rate)


def time_layers(model: Model) -> list[LayerTime]:
    if not (fused := model.runner(model.size).fused):
        raise ModelError("Only fused kernels are timed by layer. They need --device cpu, and no --no-tune.")
    image = np.random.default_rng(0).random((1, *model.network.input), np.float32)
    return [
        LayerTime(name, (), None, reason, ms)
        if kernel is None
        else LayerTime(
            name.partition("/")[0], (kernel.shape[1], kernel.shape[0], kernel.shape[2]), str(kernel), None, ms
        )
        for name, kernel, reason, ms in fused.profile(image, model.threads, _PROFILED_RUNS)
    ]


def _stages(model: Model, path: Path, conf: float) -> dict[str, float]:
    moments = [perf_counter()]
    pixels = model.pixels(path)
    moments.append(perf_counter())
    tensor, placement = model.prepare(pixels)
    moments.append(perf_counter())
    outputs = model.forward(tensor[None])
    moments.append(perf_counter())
    if model.network.heads:
        model.decode(outputs, [placement], model.criteria(conf))
    else:
        model.rank(outputs)
    moments.append(perf_counter())
    return dict(zip(("read", "resize", "network", "results"), (1000 * np.diff(moments)).tolist(), strict=True))


def _repeated(path: Path, seconds: float, fewest: int) -> Iterator[Path]:
    end = perf_counter() + seconds
    yield from [path] * fewest
    while perf_counter() < end:
        yield path


@contextmanager
def _image_or_sample(image: StrPath | None) -> Iterator[Path]:
    """The sample is enlarged noise, which takes about as long to decode as a photograph."""
    if image:
        yield Path(image)
        return
    with TemporaryDirectory() as folder:
        noise = np.random.default_rng(0).integers(0, 256, (108, 144, 3), np.uint8)
        Image.fromarray(noise).resize((768, 576)).save(path := Path(folder, "sample.jpg"))
        yield path

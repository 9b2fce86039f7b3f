"""`prune`: narrow a trained model, train it to answer as it did, and compare the two."""

import copy
import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from darkparse.darknet.names import numbered
from darkparse.darknet.network import Network
from darkparse.darknet.reader import parse_network
from darkparse.darknet.weights import Weights, read_weights
from darkparse.datasets.labels import Classified, Labels, from_corners
from darkparse.datasets.reader import Dataset, read_dataset
from darkparse.datasets.scoring import Scores
from darkparse.detection.nms import Floats
from darkparse.errors import DatasetError, ModelError, logger, require_at_least, warn
from darkparse.evaluation.review import Accuracy
from darkparse.files.paths import StrPath, user_path
from darkparse.files.reading import sha256_of
from darkparse.graph.body import build_graph
from darkparse.messages import listed
from darkparse.model import Model
from darkparse.runtime.devices import available_threads
from darkparse.runtime.runner import Runner
from darkparse.sources.pixels import as_pixel_range
from darkparse.training.batches import Batches, Example
from darkparse.training.checkpoint import Checkpoint, Setup, read_checkpoint
from darkparse.training.data import TrainingData, held_out, read_training_data
from darkparse.training.editing import Draft
from darkparse.training.engines import ENGINES, open_engine
from darkparse.training.folder import RunFiles
from darkparse.training.loop import Loop, check_run_options
from darkparse.training.losses import losses_of
from darkparse.training.new import BATCH, VALID_SHARE, reschedule, set_batch, set_subdivisions
from darkparse.training.origin import find_weights, origin_of, with_note
from darkparse.training.plan import settings_checksum
from darkparse.training.pruning.channels import Channels
from darkparse.training.pruning.widths import check_reachable, pruned
from darkparse.training.recipe import Recipe, read_cfg, read_recipe
from darkparse.training.trainer import State, Teacher
from darkparse.zoo.locate import locate

_ITERATIONS = 200, 3000  # by default at least, and at most
_LOSS_WORTH_A_WARNING, _CLASS_LOSS_WORTH_A_WARNING = 0.01, 0.05
_AGREEMENT_WORTH_A_WARNING = 0.9  # at an IoU of 0.5, or in the first answer
_SHORTFALL_WORTH_A_WARNING = 0.9  # of the speed-up that was asked for
_TIMED_ROUNDS, _TIMED_RUNS = 3, 7


@dataclass(frozen=True)
class Measured:
    """One model's size, work, milliseconds for a forward pass on this machine, and scores on the validation images."""

    parameters: int
    flops: int
    ms: float
    scores: Scores | Accuracy


@dataclass(frozen=True)
class Pruned:
    """Unless the dataset was `labelled`, the scores take the original model's answers as the ground truth."""

    files: RunFiles
    before: Measured
    after: Measured
    labelled: bool

    @property
    def speedup(self) -> float:
        """As measured."""
        return self.before.ms / self.after.ms


def prune(
    cfg: StrPath,
    dataset: StrPath,
    *,
    weights: StrPath | None = None,
    names: StrPath | None = None,
    speedup: float = 2,
    output: StrPath | None = None,
    iterations: int | None = None,
    valid: float | None = None,
    pixel_range: str | Sequence[float] | None = None,
    seed: int = 0,
    resume: bool = False,
    overwrite: bool = False,
    device: str = "auto",
    threads: int | None = None,
) -> Pruned:
    """Remove filters until 1/`speedup` of a model's work is left, and write it to `output`, or to runs/STEM-pruned.

    The smaller model then trains for `iterations` on the original's outputs, and on the labels if `dataset` has any.
    `weights` are by default those beside the cfg. The other arguments are as in `train`.
    """
    require_at_least(1, iterations=iterations, threads=threads)
    require_at_least(0, seed=seed)
    check_run_options(valid, resume, overwrite)
    if not 1 < speedup < math.inf:
        raise ModelError(f"speedup must be above 1, such as 2 for twice as fast, not {speedup}.")
    original, source, threads = read_cfg(cfg), read_dataset(dataset), threads or available_threads()
    losses_of(original)
    recipe = read_recipe(network := _for_recovery(original, iterations))
    check_reachable(channels := Channels(network), speedup)
    device = open_engine(ENGINES[0], device, threads).device  # refuses one that cannot train
    path = find_weights(weights) if weights else locate(cfg).required_weights()
    stem = Path(original.source).stem
    results = RunFiles.of(user_path(output) if output else Path("runs", f"{stem}-pruned"), stem)
    if not resume:
        results.check_free(original, [*source.files, path, names], overwrite)
    elif not results.checkpoint.is_file():
        raise ModelError(
            f"There is no {results.checkpoint} to resume. Give the run's folder with -o, or omit --resume."
        )
    stored, origin = read_weights(path, original), origin_of(path, original, names)
    classes = origin.names if origin else None
    if labelled := _is_labelled(source, original):
        valid = valid or (0 if source.has("train") and source.has("valid") else VALID_SHARE)
        data = read_training_data(source, original, valid, seed, pixel_range, classes)
    else:
        logger.info(f"{source.source} has no labels, so the model learns from the original alone.")
        valid = valid or VALID_SHARE
        data = TrainingData(tuple(classes or numbered(original.classes)), [], None, as_pixel_range(pixel_range))
    model = data.model(original, stored, device, threads)
    data = data if labelled else _labelled_by(model, source, data, valid, seed)
    before = data.scores(original, stored, device, threads)

    # What the result depends on, beside the pruned cfg.
    inputs = f"{data.checksum()} {settings_checksum(network)} {sha256_of(path)} {speedup:g} {seed}"
    if resume:
        network, run = _resumed(results, inputs)
    else:
        batches = Batches(network, recipe, data.examples, seed, data.pixel_range)
        network, start = pruned(channels, stored, batches, speedup, threads)
        logger.info(f"Kept {_filters(network):,} of {_filters(original):,} filters.")
        setup = Setup(settings_checksum(network), inputs, recipe.max_batches, ENGINES[0], valid, 0, data.pixel_range)
        run = Checkpoint(setup, State(copy.deepcopy(start), seed))  # whole layers still share the teacher's arrays
    teacher = Teacher(_outputs_of(original, stored, device, threads), labelled)
    after = Loop(network, recipe, data, run, results, threads, teacher).run(device, resume)
    assert after
    smaller = data.model(network, read_weights(results.weights, network), device, threads)
    slow, quick = _milliseconds([model, smaller])
    result = Pruned(
        results,
        Measured(original.parameter_count, original.flops, slow, before),
        Measured(network.parameter_count, network.flops, quick, after),
        labelled,
    )
    logger.info(f"Wrote {results.cfg}, {results.weights.name} and {results.onnx.name}.")
    _warn_of_losses(result, speedup)
    return result


def _for_recovery(network: Network, iterations: int | None) -> Network:
    """With the schedule that follows pruning: by default half the images that the cfg's own has, at a falling rate."""
    draft = Draft(parse_network(with_note(network.text, None, None), network.source, network.tree))
    base = network.section.read(Recipe)
    batch = set_batch(draft, BATCH)
    reschedule(draft, iterations or int(np.clip(base.max_batches * base.batch // batch // 2, *_ITERATIONS)))
    draft.change_net("A rate that falls in a line", policy="poly", power=1, steps=None, scales=None, ema_alpha=None)
    draft.change("No layer is frozen", [(placed.section, {"stopbackward": None}) for placed in draft.network.layers])
    set_subdivisions(draft, batch)
    return draft.network


def _is_labelled(dataset: Dataset, network: Network) -> bool:
    split = dataset.split_for("train")
    return dataset.has_boxes(split) if network.heads else dataset.has_classes(split)


def _labelled_by(model: Model, dataset: Dataset, data: TrainingData, valid: float, seed: int) -> TrainingData:
    """The dataset's images, of which a share is held out, with the model's answers as its ground truth."""
    images = dataset.images(dataset.split_for("train"))
    learnt, held = held_out(Classified(images, ("",), np.zeros(len(images), np.int64)), valid, seed)
    examples = [Example(image, np.zeros((0, 4)), np.zeros(0, np.int64)) for image in learnt.images]
    if not model.network.heads:
        answers = np.array([frame.predictions[0].class_id for frame in model.stream(held.images, top=1)])
        return replace(data, examples=examples, validation=Classified(held.images, data.names, answers))
    frames = model.stream(held.images, classes=range(len(data.names)), clip=False)
    found = [(frame.detections, (frame.width, frame.height) * 2) for frame in frames]
    box = from_corners(np.concatenate([detections.xyxy / size for detections, size in found]))
    if not len(box):
        raise DatasetError(
            f"The model finds nothing in {len(held):,} images of {dataset.source}, so a smaller one cannot be compared "
            "with it. Give images of what it detects."
        )
    image_id = np.repeat(np.arange(len(found)), [len(detections) for detections, _ in found])
    class_id = np.concatenate([detections.class_id for detections, _ in found]).astype(np.int64)
    never = np.zeros(len(box), bool)
    labels = Labels(held.images, data.names, image_id, class_id, box, never, never, box[:, 2:].prod(1))
    return replace(data, examples=examples, validation=labels)


def _outputs_of(network: Network, weights: Weights, device: str, threads: int) -> Callable[[Floats], list[Floats]]:
    """What the losses take, which for a classifier is the input of its softmax, at any of the training sizes."""

    @lru_cache(1)
    def runner(size: tuple[int, int]) -> Runner:
        return Runner(build_graph(network.resized(size), weights, list(losses_of(network))), device, threads, tune=True)

    return lambda images: runner((images.shape[3], images.shape[2])).run(images)


def _resumed(results: RunFiles, inputs: str) -> tuple[Network, Checkpoint]:
    network = read_cfg(results.cfg)
    run = read_checkpoint(results.checkpoint, network, settings_checksum(network))
    if run.setup.examples != inputs:
        raise ModelError(
            f"{results.checkpoint} is from another model, dataset, --speedup, --iterations, --valid or --seed. "
            "Add --resume to the command that began it, or start again with --overwrite."
        )
    logger.info(f"Resuming {results.checkpoint} after iteration {run.state.iteration:,}.")
    return network, run


def _filters(network: Network) -> int:
    return sum(placed.shape.channels for placed in network.layers if "kernel" in placed.stored)


def _milliseconds(models: Sequence[Model]) -> list[float]:
    """The models take turns, so that other work on the machine slows them alike."""
    image = np.full((1, *models[0].network.input), 0.5, np.float32)
    times: list[list[float]] = [[] for _ in models]
    for model in models:
        model.settle()
    for _ in range(_TIMED_ROUNDS):
        for model, own in zip(models, times, strict=True):
            for _ in range(_TIMED_RUNS):
                start = time.perf_counter()
                model.forward(image)
                own.append(time.perf_counter() - start)
    return [1000 * statistics.median(own) for own in times]


def _warn_of_losses(result: Pruned, speedup: float) -> None:
    before, after = result.before.scores, result.after.scores
    remedy = "Lower --speedup, or raise --iterations."
    if isinstance(before, Scores) and isinstance(after, Scores):
        name, lost, agreement = "mAP@0.5:0.95", (before.map50_95 or 0) - (after.map50_95 or 0), after.map50_labelled
        pairs = zip(before.classes, after.classes, strict=True)
        drops = {old.name: (old.ap50_95 or 0) - (new.ap50_95 or 0) for old, new in pairs}
    else:
        assert isinstance(before, Accuracy) and isinstance(after, Accuracy)
        name, lost, agreement, drops = "top-1 accuracy", before.top1 - after.top1, after.top1, {}
    if not result.labelled:
        if agreement < _AGREEMENT_WORTH_A_WARNING:
            warn(f"The pruned model agrees with the original to only {agreement:.1%}. {remedy}")
    elif lost > _LOSS_WORTH_A_WARNING:
        warn(f"Pruning lost {100 * lost:.1f} points of {name}. {remedy}")
    worst = sorted((name for name in drops if drops[name] > _CLASS_LOSS_WORTH_A_WARNING), key=lambda name: -drops[name])
    if result.labelled and worst:
        warn(f"Classes that lost points of AP: {listed([f'{name} {100 * drops[name]:.1f}' for name in worst], 8)}.")
    if result.speedup < _SHORTFALL_WORTH_A_WARNING * speedup:
        warn(
            f"It is {result.speedup:.1f} times as fast here, not {speedup:g}. Time it on its own device with "
            "`darkparse bench`, and raise --speedup if need be."
        )

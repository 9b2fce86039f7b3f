"""`train`: from a cfg and a dataset to weights, with validation, checkpoints and a clean stop."""

import copy
import math
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from darkparse.darknet.network import Network
from darkparse.darknet.weights import Weights, read_weights
from darkparse.datasets.reader import read_dataset
from darkparse.datasets.scoring import Scores
from darkparse.errors import ModelError, logger, require_at_least, warn
from darkparse.evaluation.review import Accuracy
from darkparse.files.interruptions import Interruptions
from darkparse.files.paths import StrPath, user_path
from darkparse.messages import counted
from darkparse.progress import progress_bar
from darkparse.runtime.devices import available_threads
from darkparse.training.batches import Batches
from darkparse.training.checkpoint import Checkpoint, Record
from darkparse.training.data import TrainingData, read_training_data
from darkparse.training.engines import open_engine
from darkparse.training.folder import RunFiles, Saver
from darkparse.training.losses import losses_of
from darkparse.training.origin import find_weights
from darkparse.training.plan import (
    check_examples,
    check_memory,
    check_plan,
    new_run,
    resume_from_weights,
    resumed_run,
)
from darkparse.training.progress import Progress, scores_text
from darkparse.training.recipe import Recipe, read_cfg, read_recipe
from darkparse.training.trainer import Teacher, Trainer

SAVE_PERIOD = 100  # iterations

_CHART_PERIOD = 500
_VALIDATION_SHARE = 10  # images learnt from for each one validated, at least
_SAMPLE_SHARE, _LEAST_SAMPLE = 20, 96  # likewise for those that batch statistics are measured on


@dataclass(frozen=True)
class Trained:
    """With a validation split, `best` is the iteration with the highest mAP@0.5:0.95, or top-1 accuracy.

    `scores` are its figures in full. If nothing beat the starting weights, `best` is the iteration before the first.
    """

    files: RunFiles
    history: list[Record]
    best: Record | None
    scores: Scores | Accuracy | None = None


def train(
    cfg: StrPath,
    dataset: StrPath,
    *,
    weights: StrPath | None = None,
    names: StrPath | None = None,
    output: StrPath | None = None,
    iterations: int | None = None,
    valid: float | None = None,
    patience: int | None = None,
    pixel_range: str | Sequence[float] | None = None,
    freeze: int | None = None,
    seed: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    engine: str | None = None,
    device: str = "auto",
    threads: int | None = None,
) -> Trained:
    """Train a cfg on a dataset by the cfg's own recipe, and write the model into `output`, by default runs/STEM.

    `names` is a file with the class names of `weights`. `iterations` ends the run there instead of at `max_batches`,
    and `patience` after that many validations in a row without a better score. `valid` is a share of the training
    images to validate on instead, and `freeze` holds that many leading layers still. `pixel_range` is as in `load`.
    Ctrl-C saves and then raises KeyboardInterrupt. A resumed run keeps whatever is not given again.
    """
    require_at_least(1, iterations=iterations, threads=threads)
    require_at_least(0, patience=patience, freeze=freeze, seed=seed)
    check_run_options(valid, resume, overwrite)
    network = read_cfg(cfg)
    recipe, source = read_recipe(network), read_dataset(dataset)
    losses_of(network)  # refuses a head that has none, before the dataset is read
    stem = Path(network.source).stem
    results = RunFiles.of(user_path(output) if output else Path("runs", stem), stem)
    if continued := resume and results.checkpoint.is_file():
        run = resumed_run(results.checkpoint, network, seed=seed, freeze=freeze, valid=valid)
        data = read_training_data(
            source, network, run.setup.valid, run.state.seed, pixel_range or run.setup.pixel_range
        )
        check_examples(results.checkpoint, run, data)
    elif resume and not weights:
        raise ModelError(
            f"There is no {results.checkpoint} to resume. Give the run's folder with -o, or a Darknet run's last "
            "file with --weights, or omit --resume."
        )
    else:
        start = find_weights(weights) if weights else None
        results.check_free(network, [*source.files, start, names], overwrite)
        data = read_training_data(source, network, valid or 0, seed or 0, pixel_range)
        run = new_run(network, recipe, data, start, names, seed=seed or 0, freeze=freeze or 0, valid=valid or 0)
        if start:
            resume_from_weights(run, start, recipe, iterations, resume)
    setup = run.setup
    setup.iterations, setup.engine = iterations or setup.iterations, engine or setup.engine
    setup.patience = setup.patience if patience is None else patience
    setup.pixel_range = data.pixel_range
    check_plan(network, recipe, run, bool(data.validation))
    scores = Loop(network, recipe, data, run, results, threads or available_threads()).run(device, continued)
    best = run.best
    if best and best is run.start:
        warn(f"No iteration beat the starting weights, so they are kept. The trained ones are in {results.last}.")
    summary = f", best {scores_text(best, bool(network.heads))} at iteration {best.iteration}" if best else ""
    logger.info(f"Wrote {results.weights} and {results.onnx.name}{summary}.")
    return Trained(results, run.history, best, scores)


def check_run_options(valid: float | None, resume: bool, overwrite: bool) -> None:
    if valid is not None and not 0 < valid < 1:
        raise ModelError(f"valid must be a share between 0 and 1, such as 0.2, not {valid}.")
    if resume and overwrite:
        raise ModelError("--resume continues a run and --overwrite replaces it. Give one of them.")


class Loop:
    """The iterations of a run, with their validations and saves."""

    def __init__(
        self,
        network: Network,
        recipe: Recipe,
        data: TrainingData,
        run: Checkpoint,
        results: RunFiles,
        threads: int,
        teacher: Teacher | None = None,
    ) -> None:
        self._teacher = teacher
        self._network, self._recipe, self._data, self._run, self._threads = network, recipe, data, run, threads
        self._batches = Batches(network, recipe, data.examples, run.state.seed, data.pixel_range)
        self._saver, self._files = Saver(results, network, data, self._batches, recipe.images), results
        between = _VALIDATION_SHARE * len(data.validation or ()) / recipe.images
        self._validation_period = SAVE_PERIOD * max(1, math.ceil(between / SAVE_PERIOD))
        self._best_scores: Scores | Accuracy | None = None
        self._unsaved_best: Weights | None = None

    def run(self, device: str, continued: bool) -> Scores | Accuracy | None:
        """Returns the best weights' scores."""
        run, state, self._begun = self._run, self._run.state, continued
        with closing(open_engine(run.setup.engine, device, self._threads)) as engine:
            self._device = engine.device
            if engine.device == "cpu":
                check_memory(self._network, self._recipe, run)
            trainer = Trainer(self._network, self._recipe, state, engine, self._teacher)
            trainer.prepare(self._batches.size_at(state.iteration + 1))  # refuses what has no gradient
            self._announce()
            if not continued and self._data.validation and not state.fresh:
                self._validate_start()
            elif self._network.heads and self._data.validation:
                self._complete_best()
            with self._saver.alone(), Interruptions() as stop, stop.held():
                if not self._files.checkpoint.exists():  # an earlier run stays until this one has something to show
                    self._save()
                self._iterate(trainer, stop)
                if run.history:
                    self._saver.chart(run)
                self._saver.export()
                if stop.requested:
                    logger.info(
                        f"Stopped and saved at iteration {state.iteration}. Add --resume to the same command to go on."
                    )
        if run.best and not self._best_scores:
            return self._scores(read_weights(self._files.weights, self._network))
        return self._best_scores

    def _iterate(self, trainer: Trainer, stop: Interruptions) -> None:
        run, recipe, state = self._run, self._recipe, self._run.state
        progress = Progress(run, recipe.burn_in, bool(self._network.heads))
        stopping = state.iteration == run.setup.iterations or self._out_of_patience()
        with (
            closing(self._batches.stream(state.iteration, self._threads)) as batches,
            progress_bar(run.setup.iterations - state.iteration, "iterations", "Training") as advance,
        ):
            while not stopping:
                started = time.perf_counter()
                parts = trainer.step(islice(batches, recipe.subdivisions))
                iteration, seconds = state.iteration, time.perf_counter() - started
                size = self._batches.size_at(iteration)
                run.history.append(Record(iteration, sum(parts), recipe.rate(iteration), *size, seconds, None, *parts))
                stopping = stop.requested or iteration == run.setup.iterations
                if stopping or iteration % SAVE_PERIOD == 0:
                    self._consider(trainer)
                    self._save()
                    if not self._teacher:  # a pruned model starts near its final loss
                        progress.check_learning()
                progress.update()
                advance(1)
                stopping = stopping or (iteration % SAVE_PERIOD == 0 and self._out_of_patience())
                if not stopping and iteration % max(self._validation_period, _CHART_PERIOD) == 0:
                    self._saver.chart(run)

    def _validate_start(self) -> None:
        run = self._run
        self._unsaved_best = copy.deepcopy(run.state.weights)
        self._best_scores = self._scores(self._unsaved_best)
        unscored = Record(run.state.iteration, math.nan, 0, *self._network.size, 0)
        run.start = self._with_scores(unscored, self._best_scores)
        logger.info(f"The starting weights have {scores_text(run.start, bool(self._network.heads))}.")

    def _complete_best(self) -> None:
        """A checkpoint before format 3 lacks the figure that later iterations have to beat."""
        if (best := self._run.best) and best.map50_95 is None and self._files.weights.is_file():
            self._best_scores = self._scores(read_weights(self._files.weights, self._network))
            self._run.replace_best(self._with_scores(best, self._best_scores))

    def _consider(self, trainer: Trainer) -> None:
        """Validates if that is due. Until there is a score, the latest weights count as the best."""
        run, iteration = self._run, self._run.state.iteration
        due = self._data.validation and (iteration == run.setup.iterations or iteration % self._validation_period == 0)
        if run.best and not due:
            return
        images = max(_LEAST_SAMPLE, self._validation_period * self._recipe.images / _SAMPLE_SHARE)
        weights = trainer.with_fresh_statistics(self._batches.sample(images))
        if scores := self._scores(weights) if due else None:
            run.history[-1] = self._with_scores(run.history[-1], scores)
        if run.best in (None, run.history[-1]):
            self._unsaved_best, self._best_scores = weights, scores

    def _save(self) -> None:
        if not self._begun:
            self._saver.begin(self._run)
        self._saver.save(self._run, self._unsaved_best)
        self._begun, self._unsaved_best = True, None

    def _scores(self, weights: Weights) -> Scores | Accuracy:
        return self._data.scores(self._network, weights, self._device, self._threads)

    def _with_scores(self, record: Record, scores: Scores | Accuracy) -> Record:
        if isinstance(scores, Accuracy):
            return record._replace(score=scores.top1)
        # Most nodes of a tree have no labels and would drown the others, as may the classes of a model being pruned.
        map50 = scores.map50_labelled if self._network.tree or self._teacher else scores.map50
        return record._replace(score=map50, map50_95=scores.map50_95 or 0.0)

    def _out_of_patience(self) -> bool:
        """Validations during the burn-in do not count."""
        scored, patience = self._run.ranked, self._run.setup.patience
        if not (patience and scored):
            return False
        since = max(max(scored, key=lambda record: record.quality).iteration, self._recipe.burn_in)
        if spent := sum(record.iteration > since for record in scored) >= patience:
            logger.info(f"Ending early, as --patience {patience} is spent. To go on, add --resume and raise it.")
        return spent

    def _announce(self) -> None:
        run, data = self._run, self._data
        sizes = " to ".join(dict.fromkeys(f"{w}x{h}" for w, h in (self._batches.sizes[0], self._batches.sizes[-1])))
        validation = f"validating on {len(data.validation):,}" if data.validation else "with no validation split"
        logger.info(
            f"Training {Path(self._network.source).name} at {sizes} on {len(data.examples):,} images, {validation}: "
            f"{counted(run.setup.iterations, 'iteration')} of {self._recipe.images}, "
            f"with {run.setup.engine} on {self._device}."
        )

"""`train`: from a cfg and a dataset to weights, with validation, checkpoints and a clean stop."""

import hashlib
import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from darkparse.darknet.network import Network
from darkparse.datasets.reader import read_dataset
from darkparse.errors import DatasetError, ModelError, logger, warn
from darkparse.files import StrPath
from darkparse.locate import ModelFiles
from darkparse.runtime.devices import available_threads
from darkparse.training.batches import Batches
from darkparse.training.checkpoint import Checkpoint, Record, Setup, read_checkpoint
from darkparse.training.data import TrainingData, read_training_data
from darkparse.training.engines import ENGINES, open_engine
from darkparse.training.folder import Results, Saver
from darkparse.training.losses import losses_of
from darkparse.training.recipe import Recipe, frozen_layers, read_cfg, read_recipe
from darkparse.training.report import Progress, score_name
from darkparse.training.start import starting_weights
from darkparse.training.trainer import Diverged, State, Trainer

SAVE_PERIOD = 100  # iterations

_VALIDATION_SHARE = 10  # pictures learnt from for each one validated, at least
_MOST_LOADERS = 4


@dataclass(frozen=True)
class Trained:
    """`best` is the iteration with the highest validation score, if there was a validation split."""

    files: Results
    history: list[Record]
    best: Record | None


def train(
    cfg: StrPath,
    dataset: StrPath,
    *,
    weights: StrPath | None = None,
    output: StrPath | None = None,
    iterations: int | None = None,
    freeze: int | None = None,
    seed: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    engine: str | None = None,
    device: str = "auto",
    threads: int | None = None,
) -> Trained:
    """Train a cfg on a dataset by the cfg's own recipe, and write the model into `output`, by default runs/STEM.

    `iterations` ends the run there instead of at `max_batches`, and `freeze` holds that many leading layers still.
    Ctrl-C saves and then raises KeyboardInterrupt. A resumed run keeps whatever is not given again.
    """
    _check_arguments(iterations=(iterations, 1), freeze=(freeze, 0), seed=(seed, 0), threads=(threads, 1))
    if resume and overwrite:
        raise ModelError("--resume continues a run and --overwrite replaces it. Give one of them.")
    network = read_cfg(cfg)
    recipe, source = read_recipe(network), read_dataset(dataset)
    losses_of(network)  # refuses a head that has none, before the dataset is read
    stem = Path(network.source).stem
    results = Results.of(Path(output).expanduser() if output else Path("runs", stem), stem)
    if not resume:
        results.check_free([network.source, *source.files, *filter(None, [weights])], overwrite)
    elif not results.checkpoint.is_file():
        raise ModelError(
            f"There is no {results.checkpoint} to resume. Give the run's folder with -o, or omit --resume."
        )
    data = read_training_data(source, network)
    if resume:
        run = _resumed(results.checkpoint, network, data, seed, freeze)
    else:
        start, fresh = starting_weights(network, weights and Path(weights).expanduser(), seed or 0)
        setup = Setup(_digest(network), data.digest(), recipe.max_batches, ENGINES[0])
        run = Checkpoint(setup, State(start, seed or 0, freeze or 0, fresh))
    run.setup.iterations, run.setup.engine = iterations or run.setup.iterations, engine or run.setup.engine
    _check_plan(network, recipe, run)
    _Loop(network, recipe, data, run, results, threads or available_threads()).run(device, resume)
    best = (
        f", best {score_name(bool(network.heads))} {run.best.score:.3f} at iteration {run.best.iteration}"
        if run.best
        else ""
    )
    logger.info(f"Wrote {results.weights} and {results.onnx.name}{best}.")
    return Trained(results, run.history, run.best)


class _Loop:
    def __init__(
        self, network: Network, recipe: Recipe, data: TrainingData, run: Checkpoint, results: Results, threads: int
    ) -> None:
        self._network, self._recipe, self._data, self._run, self._threads = network, recipe, data, run, threads
        self._batches = Batches(network, recipe, data.examples, run.state.seed)
        self._saver, self._files = Saver(results, network, data.names, recipe.images), results
        between = _VALIDATION_SHARE * len(data.validation or ()) / recipe.images
        self._validation_period = SAVE_PERIOD * max(1, math.ceil(between / SAVE_PERIOD))

    def run(self, device: str, resumed: bool) -> None:
        run, recipe, state = self._run, self._recipe, self._run.state
        loaders = min(_MOST_LOADERS, math.ceil(self._threads / 4))
        with (
            closing(open_engine(run.setup.engine, device, self._threads)) as engine,
            closing(self._batches.stream(state.iteration, loaders)) as batches,
        ):
            trainer = Trainer(self._network, recipe, state, engine)
            trainer.prepare(self._batches.size_at(state.iteration + 1))  # refuses what has no gradient
            self._announce(engine.device)
            progress = Progress(state.iteration, run.setup.iterations, bool(self._network.heads))
            with _deferred_stop() as stop:
                if not resumed:
                    self._saver.begin(run)
                while state.iteration < run.setup.iterations and not stop.is_set():
                    started = time.perf_counter()
                    try:
                        loss = trainer.step(islice(batches, recipe.subdivisions))
                    except Diverged as error:
                        raise Diverged(f"{error} That step was not saved. Lower learning_rate in the cfg.") from None
                    self._record(loss, time.perf_counter() - started, engine.device)
                    progress.update(run.history)
                if run.history:
                    self._saver.save(run)
        if run.history:
            self._saver.chart(run)
            self._saver.export()
        if state.iteration < run.setup.iterations:
            logger.info(f"Stopped and saved at iteration {state.iteration}. Add --resume to the same command to go on.")
            raise KeyboardInterrupt

    def _record(self, loss: float, seconds: float, device: str) -> None:
        run, iteration, score = self._run, self._run.state.iteration, None
        last = iteration == run.setup.iterations
        if self._data.validation and (last or iteration % self._validation_period == 0):
            score = self._data.score(
                self._network, run.state.weights, ModelFiles(self._files.cfg), device, self._threads
            )
        run.history.append(
            Record(iteration, loss, self._recipe.rate(iteration), *self._batches.size_at(iteration), seconds, score)
        )
        if iteration % SAVE_PERIOD == 0 and not last:
            self._saver.save(run)
            if iteration % max(self._validation_period, 5 * SAVE_PERIOD) == 0:
                self._saver.chart(run)

    def _announce(self, device: str) -> None:
        run, data = self._run, self._data
        sizes = " to ".join(dict.fromkeys(f"{w}x{h}" for w, h in (self._batches.sizes[0], self._batches.sizes[-1])))
        validation = f"validating on {len(data.validation):,}" if data.validation else "with no validation split"
        logger.info(
            f"Training {Path(self._network.source).name} at {sizes} on {len(data.examples):,} pictures, {validation}: "
            f"{run.setup.iterations:,} iterations of {self._recipe.images}, with {run.setup.engine} on {device}."
        )


def _check_arguments(**bounded: tuple[int | None, int]) -> None:
    for name, (value, least) in bounded.items():
        if value is not None and value < least:
            raise ModelError(f"{name} must be {least} or more, not {value}.")


def _digest(network: Network) -> str:
    """Of the settings alone, so that comments and spacing may change."""
    sections = [network.section, *(placed.section for placed in network.layers)]
    settings = [sorted((key, "".join(lines[0].value.split())) for key, lines in s.entries.items()) for s in sections]
    return hashlib.sha256(ascii(settings).encode()).hexdigest()


def _resumed(path: Path, network: Network, data: TrainingData, seed: int | None, freeze: int | None) -> Checkpoint:
    run = read_checkpoint(path, network, _digest(network))
    if run.setup.examples != data.digest():
        raise DatasetError(
            f"{path} was trained on other pictures or labels. Give that dataset, or start a new run with --weights "
            "from its last weights."
        )
    for name, given, kept in (("seed", seed, run.state.seed), ("freeze", freeze, run.state.freeze)):
        if given not in (None, kept):
            raise ModelError(f"{path} was trained with --{name} {kept}. Leave out --{name} to resume it.")
    logger.info(f"Resuming {path} after iteration {run.state.iteration:,}.")
    return run


def _check_plan(network: Network, recipe: Recipe, run: Checkpoint) -> None:
    total, state = run.setup.iterations, run.state
    if not total:
        raise network.section.error("[net] has no max_batches. Add it, or give --iterations.", "max_batches")
    if total < state.iteration:
        raise ModelError(f"The run is at iteration {state.iteration:,} already. Give --iterations above that.")
    if total < recipe.burn_in:
        warn(
            f"The run ends within burn_in={recipe.burn_in}, at a rate of only {recipe.rate(total):.2g}. "
            "For a short schedule, use `darkparse new --iterations`."
        )
    if total > recipe.max_batches and recipe.policy == "poly":
        raise network.section.error(
            f"policy=poly learns nothing after max_batches={recipe.max_batches}. Raise it.", "max_batches"
        )
    if random := [index for index in state.fresh if index < max(state.freeze, frozen_layers(network, total))]:
        warn(
            f"Layer {random[0]} is frozen, but was not loaded, so it stays random. "
            "Freeze fewer layers, or give --weights."
        )


@contextmanager
def _deferred_stop() -> Iterator[threading.Event]:
    """Turns the first Ctrl-C or request to terminate into an event, so that the iteration under way can finish."""
    stop = threading.Event()
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

    def handle(number: int, frame: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    earlier = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)

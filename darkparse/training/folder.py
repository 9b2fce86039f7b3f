"""What a run leaves in its output folder."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from darkparse.darknet.names import format_names
from darkparse.darknet.network import Network
from darkparse.darknet.weights import Header, Weights, write_weights
from darkparse.errors import OutputError, logger
from darkparse.export.convert import convert
from darkparse.files.guard import OutputGuard
from darkparse.files.locking import lock
from darkparse.files.paths import StrPath
from darkparse.files.writing import atomic_path, write_whole
from darkparse.training.batches import Batches
from darkparse.training.checkpoint import Checkpoint, Record, write_checkpoint
from darkparse.training.data import TrainingData, map_file
from darkparse.training.progress import IMAGES_SHOWN, write_batch, write_chart

_ENDINGS = (
    ".cfg", ".weights", ".names", ".onnx", "_last.weights", ".checkpoint.npz", ".log.csv", ".chart.png", ".batch.jpg",
    ".train.txt", ".valid.txt",
)  # fmt: skip


@dataclass(frozen=True)
class RunFiles:
    """The files of a run. `weights` and `onnx` hold the best iteration, or the last if nothing was validated.

    The two lists exist only if `valid` held images out.
    """

    folder: Path
    cfg: Path
    weights: Path
    names: Path
    onnx: Path
    last: Path
    checkpoint: Path
    log: Path
    chart: Path
    batch: Path
    train_list: Path
    valid_list: Path

    @classmethod
    def of(cls, folder: Path, stem: str) -> "RunFiles":
        return cls(folder, *(folder / f"{stem}{ending}" for ending in _ENDINGS))

    @property
    def files(self) -> list[Path]:
        return [path for path in vars(self).values() if path != self.folder]

    def check_free(self, network: Network, inputs: Iterable[StrPath | None], overwrite: bool) -> None:
        """A run has cost hours, so even our own is replaced only on request."""
        if self.folder.exists() and not self.folder.is_dir():
            raise OutputError(f"{self.folder} is a file. Give a folder with -o.")
        guard = OutputGuard([network.source, *inputs], overwrite)
        resume = "Continue that run with --resume, choose" if self.checkpoint.exists() else "Choose"
        for path in (*self.files, *self.copies(network)):
            guard.check(path, remedy=f"{resume} another folder with -o")

    def copies(self, network: Network) -> dict[Path, Path]:
        """The tree and the map that the cfg needs beside it, each with its source, unless they lie there already."""
        sources = [Path(path) for path in (network.tree and network.tree.source, map_file(network)) if path]
        copies = {self.folder / path.name: path for path in sources}
        return {copy: path for copy, path in copies.items() if copy.resolve() != path.resolve()}


class Saver:
    def __init__(self, results: RunFiles, network: Network, data: TrainingData, batches: Batches, images: int) -> None:
        """`images` is the number of images in an iteration."""
        self._results, self._network, self._data, self._batches, self._images = results, network, data, batches, images

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Keeps a second run out of the same files."""
        path = self._results.folder / f".{self._results.cfg.stem}.lock"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            lock(file, self._results.weights)
            try:
                yield
            finally:
                file.close()
                with suppress(OSError):
                    path.unlink()

    def begin(self, run: Checkpoint) -> None:
        """Write what describes the run, and remove what an earlier one left that the next `save` will not replace."""
        results, data = self._results, self._data
        texts = {results.cfg: self._network.text, results.names: format_names(data.names)}
        if run.setup.valid and data.validation:
            splits = [example.image for example in data.examples], data.validation.images
            for path, images in zip((results.train_list, results.valid_list), splits, strict=True):
                texts[path] = "".join(f"{image.absolute()}\n" for image in images)
        contents = {path: text.encode(errors="surrogateescape") for path, text in texts.items()}
        contents |= {copy: source.read_bytes() for copy, source in results.copies(self._network).items()}
        for path, content in contents.items():
            write_whole(path, content, durable=True)
        write_batch(results.batch, self._batches.sample(IMAGES_SHOWN), data.names)
        for path in {results.onnx, results.chart, results.train_list, results.valid_list} - set(contents):
            path.unlink(missing_ok=True)

    def save(self, run: Checkpoint, best: Weights | None) -> None:
        """The checkpoint goes last: a run killed before that repeats these iterations, and writes the same again."""
        files, last = self._results, run.state.iteration
        if best:
            self._write(files.weights, best, run.best.iteration if run.best else last)
        if run.history:
            self._write(files.last, run.state.weights, last)
            _write_log(files.log, run.history, bool(self._network.heads))
        write_checkpoint(files.checkpoint, run)

    def chart(self, run: Checkpoint) -> None:
        write_chart(self._results.chart, run, bool(self._network.heads))

    def export(self) -> None:
        results, level = self._results, logger.level
        logger.setLevel(max(level, logging.WARNING))  # the run has its own closing words
        try:
            convert(results.cfg, results.weights, results.onnx, names=list(self._data.names), overwrite=True)
        finally:
            logger.setLevel(level)

    def _write(self, path: Path, weights: Weights, iteration: int) -> None:
        write_weights(path, self._network, Weights(weights.layers, Header(seen=iteration * self._images)))


def _write_log(path: Path, history: Sequence[Record], detector: bool) -> None:
    def cell(value: float | None, form: str = ".6g") -> str:
        return "" if value is None else format(value, form)

    with atomic_path(path) as temporary, temporary.open("w") as file:
        scores = "map50,box,object,class,map50_95" if detector else "top1"
        file.write(f"iteration,loss,rate,width,height,seconds,{scores}\n")
        for iteration, loss, rate, width, height, seconds, score, *parts, map50_95 in history:
            cells = [iteration, cell(loss), cell(rate), width, height, cell(seconds, ".3f"), cell(score, ".4f")]
            cells += [*map(cell, parts), cell(map50_95, ".4f")] if detector else []
            file.write(",".join(map(str, cells)) + "\n")

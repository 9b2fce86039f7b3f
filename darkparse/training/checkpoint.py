"""A run's whole state in one file: a ZIP of plain .npy arrays, one of which is JSON. Nothing in it is pickled."""

import json
import zipfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from darkparse.darknet.network import Network
from darkparse.darknet.weights import Weights
from darkparse.errors import WeightsError
from darkparse.files.writing import atomic_path
from darkparse.training.graph import Slot
from darkparse.training.trainer import State

FORMAT_VERSION = 3
"""2 added the loss's parts, the starting score, the moving average, and the setup's optional fields. 3 added
`map50_95` to the records."""


class Record(NamedTuple):
    """One iteration. `score` is the validation mAP@0.5, or a classifier's top-1 accuracy, where it was measured.

    `map50_95` is a detector's mAP@0.5:0.95, by which the best is chosen. `box`, `objectness` and `classes` add up to
    `loss`.
    """

    iteration: int
    loss: float
    rate: float
    width: int
    height: int
    seconds: float
    score: float | None = None
    box: float | None = None
    objectness: float | None = None
    classes: float | None = None
    map50_95: float | None = None

    @property
    def quality(self) -> float:
        """What models are ranked by. mAP@0.5 stops rising long before the boxes stop improving."""
        return (self.score or 0) if self.map50_95 is None else self.map50_95


@dataclass
class Setup:
    """What a run was started with, which `--resume` holds it to."""

    settings: str
    """A checksum of the cfg's settings."""
    examples: str
    """A checksum of the training labels."""
    iterations: int
    engine: str
    valid: float = 0
    patience: int = 0
    pixel_range: str | Sequence[float] | None = None


@dataclass
class Checkpoint:
    setup: Setup
    state: State
    history: list[Record] = field(default_factory=list)
    start: Record | None = None
    """The score of the starting weights, if they were a whole model."""

    @property
    def scored(self) -> list[Record]:
        return [record for record in (self.start, *self.history) if record and record.score is not None]

    @property
    def ranked(self) -> list[Record]:
        """The scored records that can be compared. Before format 3, a detector's had only mAP@0.5."""
        return [record for record in self.scored if record.map50_95 is not None] or self.scored

    @property
    def best(self) -> Record | None:
        """The latest of the iterations with the highest quality."""
        return max(reversed(self.ranked), key=lambda record: record.quality, default=None)

    def replace_best(self, record: Record) -> None:
        best = self.best
        self.start = record if self.start is best else self.start
        self.history = [record if old is best else old for old in self.history]


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    state = checkpoint.state
    facts = {"format": FORMAT_VERSION, "setup": asdict(checkpoint.setup)}
    facts |= {name: getattr(state, name) for name in ("seed", "freeze", "fresh", "iteration")}
    arrays: dict[str, Any] = {
        "facts": np.frombuffer(json.dumps(facts).encode(), np.uint8),
        "history": np.array(checkpoint.history, np.float64),
        "start": np.array([checkpoint.start] if checkpoint.start else [], np.float64),
        **{f"velocity/{layer}/{name}": array for (layer, name), array in state.velocity.items()},
        **{f"average/{layer}/{name}": array for (layer, name), array in state.average.items()},
    }
    for layer, stored in enumerate(state.weights.layers):
        arrays |= {f"weights/{layer}/{name}": array for name, array in stored.items()}
    with atomic_path(path, durable=True) as temporary:
        np.savez(temporary, **arrays)


def read_checkpoint(path: Path, network: Network, settings: str) -> Checkpoint:
    """`settings` is the checksum of the network's cfg, which must be the one that the run was started with."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            facts = json.loads(archive["facts"].tobytes())
            if facts["format"] > FORMAT_VERSION:
                raise WeightsError(f"{path} was written by a newer darkparse. Upgrade to resume it.")
            if facts["setup"]["settings"] != settings:
                raise WeightsError(
                    f"{path} was trained with other settings than {network.source} has now. Resume with the cfg in "
                    "its folder, or start a new run with --weights from its last weights."
                )
            return _restored(archive, facts, network)
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
        raise WeightsError(f"{path} is damaged. Start a new run with --weights from its last weights.") from None


def _restored(archive: Any, facts: dict[str, Any], network: Network) -> Checkpoint:
    state = State(
        Weights([{} for _ in network.layers]), facts["seed"], facts["freeze"], facts["fresh"], facts["iteration"]
    )
    for placed in network.layers:
        for name, shape in placed.stored.items():
            state.weights.layers[placed.index][name] = archive[f"weights/{placed.index}/{name}"].reshape(shape)
            for kind, arrays in (("velocity", state.velocity), ("average", state.average)):
                if (key := f"{kind}/{placed.index}/{name}") in archive:
                    arrays[Slot(placed.index, name)] = archive[key]
    history, start = ([*map(_record, archive[key].tolist())] if key in archive else [] for key in ("history", "start"))
    return Checkpoint(Setup(**facts["setup"]), state, history, *start)


def _record(row: list[float]) -> Record:
    iteration, loss, rate, width, height, seconds, *optional = row
    known = (None if np.isnan(value) else value for value in optional)
    return Record(int(iteration), loss, rate, int(width), int(height), seconds, *known)

"""Run, convert, evaluate and fine-tune Darknet models, with Darknet's own answers."""

from importlib import import_module
from typing import TYPE_CHECKING

from darkparse.errors import (
    CfgError,
    DarkparseError,
    DarkparseWarning,
    DatasetError,
    DeviceError,
    ModelError,
    OutputError,
    SourceError,
    UsageError,
    WeightsError,
)

# Each of these is imported on first use, so that `import darkparse` loads neither OpenCV nor onnxruntime.
_HOMES = {
    "evaluation.review": ("Accuracy", "ClassAccuracy"),
    "datasets.anchors": ("Clusters", "cluster_anchors"),
    "datasets.checking": ("Findings", "check_dataset"),
    "evaluation.evaluate": ("evaluate",),
    "datasets.scoring": ("ClassScores", "Scores"),
    "detection.results": ("Box", "Detections", "Prediction"),
    "export.convert": ("convert",),
    "model": ("Model", "load"),
    "outputs.frame": ("Frame",),
    "jobs.job": ("Job", "Summary"),
    "tracking.counting": ("Event", "ObjectCounter"),
    "tracking.matching": ("Tracker",),
    "training.loop": ("Trained", "train"),
    "training.new": ("new_cfg",),
    "training.pruning.prune": ("Pruned", "prune"),
}

if TYPE_CHECKING:
    from darkparse.datasets.anchors import Clusters, cluster_anchors
    from darkparse.datasets.checking import Findings, check_dataset
    from darkparse.datasets.scoring import ClassScores, Scores
    from darkparse.detection.results import Box, Detections, Prediction
    from darkparse.evaluation.evaluate import evaluate
    from darkparse.evaluation.review import Accuracy, ClassAccuracy
    from darkparse.export.convert import convert
    from darkparse.jobs.job import Job, Summary
    from darkparse.model import Model, load
    from darkparse.outputs.frame import Frame
    from darkparse.tracking.counting import Event, ObjectCounter
    from darkparse.tracking.matching import Tracker
    from darkparse.training.loop import Trained, train
    from darkparse.training.new import new_cfg
    from darkparse.training.pruning.prune import Pruned, prune
else:  # out of a type checker's sight, so that it reports a misspelt name

    def __getattr__(name):
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"darkparse.{home}"), name)
        raise AttributeError(f"module 'darkparse' has no attribute '{name}'")


__all__ = [
    "Accuracy", "Box", "CfgError", "ClassAccuracy", "ClassScores", "Clusters", "DarkparseError", "DarkparseWarning",
    "DatasetError", "Detections", "DeviceError", "Event", "Findings", "Frame", "Job", "Model", "ModelError",
    "ObjectCounter", "OutputError", "Prediction", "Pruned", "Scores", "SourceError", "Summary", "Tracker", "Trained",
    "UsageError", "WeightsError", "check_dataset", "cluster_anchors", "convert", "evaluate", "load", "new_cfg", "prune",
    "train",
]  # fmt: skip


def __dir__() -> list[str]:
    return list(__all__)

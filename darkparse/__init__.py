"""Run, convert, evaluate and fine-tune Darknet models, with Darknet's own answers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from darkparse.errors import DarkparseError as DarkparseError
from darkparse.errors import DarkparseWarning as DarkparseWarning

if TYPE_CHECKING:
    from darkparse.datasets.anchors import cluster_anchors as cluster_anchors
    from darkparse.datasets.evaluation import evaluate as evaluate
    from darkparse.detection.results import Detections as Detections
    from darkparse.export.convert import convert as convert
    from darkparse.model import Model as Model
    from darkparse.model import load as load
    from darkparse.outputs.frame import Frame as Frame
    from darkparse.training.loop import train as train
    from darkparse.training.new import new_cfg as new_cfg

# Each name is imported on first use, so that `import darkparse` loads neither OpenCV nor onnxruntime.
_HOMES = {
    "Detections": "detection.results",
    "Frame": "outputs.frame",
    "Model": "model",
    "convert": "export.convert",
    "load": "model",
    "evaluate": "datasets.evaluation",
    "cluster_anchors": "datasets.anchors",
    "new_cfg": "training.new",
    "train": "training.loop",
}

__all__ = ["DarkparseError", "DarkparseWarning", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'darkparse' has no attribute '{name}'")
    return getattr(import_module(f"darkparse.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)

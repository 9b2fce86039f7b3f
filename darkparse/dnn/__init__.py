"""The Darknet support that OpenCV 5 removed from `cv2.dnn`, on darkparse's engine.

Call this module wherever you would call `cv2.dnn`, or call `install()` once and leave the rest of a script as it is.
Any name that is not defined here is OpenCV's own.
"""

from typing import Any

from darkparse.dnn.columns import NMSBoxes
from darkparse.dnn.launching import pass_to_workers
from darkparse.dnn.layers import Layer
from darkparse.dnn.models import ClassificationModel, DetectionModel, Model
from darkparse.dnn.net import Net, readNet, readNetFromDarknet
from darkparse.sources.opencv import cv2

__all__ = [
    "ClassificationModel",
    "DetectionModel",
    "Layer",
    "Model",
    "NMSBoxes",
    "Net",
    "install",
    "readNet",
    "readNetFromDarknet",
]

DNN_BACKEND_HALIDE = 1  # gone from OpenCV 5, but OpenCV 4's own samples list it among their options


def install() -> None:
    """Make `cv2` read Darknet models through darkparse, here and in workers. Other formats still go to OpenCV."""
    cv2.dnn.readNet, cv2.dnn.readNetFromDarknet = readNet, readNetFromDarknet
    cv2.dnn.NMSBoxes = NMSBoxes
    cv2.dnn.DNN_BACKEND_HALIDE = DNN_BACKEND_HALIDE
    for model in (Model, DetectionModel, ClassificationModel):
        setattr(cv2.dnn, model.__name__, model)
        setattr(cv2, f"dnn_{model.__name__}", model)
    pass_to_workers(install)


def __getattr__(name: str) -> Any:
    return getattr(cv2.dnn, name)

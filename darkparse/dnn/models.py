"""OpenCV 4's high-level models, which make the blob and read the outputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from darkparse.detection.ops import ARRAYS
from darkparse.dnn.columns import column
from darkparse.dnn.engine import Array
from darkparse.dnn.net import DnnError, Net, is_darknet, readNet
from darkparse.sources.opencv import cv2


class Model:
    """Takes a Net, or two paths. For any other format than Darknet's, the result is OpenCV's own model."""

    _opencv: ClassVar[Any] = cv2.dnn.Model

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        given = [*args, *kwargs.values()]
        ours = any(isinstance(source, Net) or is_darknet(source) for source in given)
        return super().__new__(cls) if ours or cls.__module__ != __name__ else cls._opencv(*args, **kwargs)

    def __init__(self, model: Any = None, config: Any = "", *, network: Any = None) -> None:
        source = model if network is None else network
        self._net: Net = source if isinstance(source, Net) else readNet(source, config)
        self._output_names: Sequence[str] = self._net.getUnconnectedOutLayersNames()
        self.setInputParams()

    def setInputParams(
        self, scale: Any = 1.0, size: Sequence[int] = (0, 0), mean: Any = 0, swapRB: bool = False, crop: bool = False
    ) -> None:
        self._blob = cv2.dnn.Image2BlobParams()
        self.setInputScale(scale).setInputSize(size).setInputMean(mean).setInputSwapRB(swapRB).setInputCrop(crop)

    def setInputScale(self, scale: Any) -> Self:
        factors = np.ravel(scale).tolist()
        self._blob.scalefactor = factors if any(factors[1:]) else factors[:1] * 4
        return self

    def setInputSize(self, size: Any = None, height: int | None = None, *, width: int | None = None) -> Self:
        self._blob.size = size if height is None else (size if width is None else width, height)
        return self

    def setInputMean(self, mean: Any) -> Self:
        self._blob.mean = mean
        return self

    def setInputSwapRB(self, swapRB: bool) -> Self:
        self._blob.swapRB = bool(swapRB)
        return self

    def setInputCrop(self, crop: bool) -> Self:
        self._blob.paddingmode = cv2.dnn.DNN_PMODE_CROP_CENTER if crop else cv2.dnn.DNN_PMODE_NULL
        return self

    def setOutputNames(self, outNames: Sequence[str]) -> Self:
        self._output_names = outNames
        return self

    def setPreferableBackend(self, backendId: int) -> Self:
        return self

    def setPreferableTarget(self, targetId: int) -> Self:
        self._net.setPreferableTarget(targetId)
        return self

    def enableWinograd(self, useWinograd: bool) -> Self:
        return self

    def predict(self, frame: Any) -> tuple[Array, ...]:
        if min(self._blob.size) < 1:
            raise DnnError("The input size is not set. Call setInputParams(size=...) or setInputSize first.")
        if frame is None:
            raise DnnError("The frame is None. Check that the image was read.")
        self._net.setInput(cv2.dnn.blobFromImageWithParams(frame, self._blob))
        return tuple(self._net.forward(self._output_names))


class ClassificationModel(Model):
    _opencv = cv2.dnn.ClassificationModel
    _softmax = False

    def setEnableSoftmaxPostProcessing(self, enable: bool) -> Self:
        self._softmax = bool(enable)
        return self

    def getEnableSoftmaxPostProcessing(self) -> bool:
        return self._softmax

    def classify(self, frame: Any) -> tuple[int, float]:
        scores = self.predict(frame)[0].ravel()
        return int(scores.argmax()), float((ARRAYS.softmax(scores, 0) if self._softmax else scores).max())


class DetectionModel(Model):
    _opencv = cv2.dnn.DetectionModel
    _across_classes = False

    def __init__(self, model: Any = None, config: Any = "", *, network: Any = None) -> None:
        super().__init__(model, config, network=network)
        self._net.suppresses = False  # as in OpenCV, for everyone who holds this net

    def setNmsAcrossClasses(self, value: bool) -> Self:
        self._across_classes = bool(value)
        return self

    def getNmsAcrossClasses(self) -> bool:
        return self._across_classes

    def detect(self, frame: Any, confThreshold: float = 0.5, nmsThreshold: float = 0.0) -> tuple[Any, Any, Any]:
        """Class ids, scores, and boxes as left, top, width, height. Three empty tuples if nothing is found."""
        if any(self._net.getLayer(name).type != "Region" for name in self._output_names):
            raise DnnError("This network does not end in a detection head. For a classifier, use ClassificationModel.")
        frame = frame.get() if isinstance(frame, cv2.UMat) else frame
        rows = np.concatenate([head[head[:, 5:].max(1) >= confThreshold] for head in self.predict(frame)])
        class_id, scores = rows[:, 5:].argmax(1).astype(np.int32), rows[:, 5:].max(1)
        boxes = _whole_pixels(rows[:, :4], frame.shape[1], frame.shape[0])
        kept = np.arange(len(rows))
        if nmsThreshold and len(rows):
            groups = class_id * (not self._across_classes)
            rivals = [np.flatnonzero(groups == group) for group in sorted(set(groups.tolist()))]
            kept = np.concatenate(
                [
                    some[np.asarray(cv2.dnn.NMSBoxes(boxes[some], scores[some], confThreshold, nmsThreshold), int)]
                    for some in rivals
                ]
            )
        return (column(class_id[kept]), column(scores[kept]), boxes[kept]) if len(kept) else ((), (), ())


def _whole_pixels(fractions: Array, width: int, height: int) -> Any:
    """OpenCV truncates centre and size, then moves a box that starts outside the frame into it."""
    frame = np.array([width, height])
    centre, size = np.hsplit((fractions * np.tile(frame, 2).astype(np.float32)).astype(np.int64), 2)
    start = np.clip(centre - size // 2, 0, frame - 1)
    return np.hstack([start, np.clip(size, 1, frame - start)]).astype(np.int32)

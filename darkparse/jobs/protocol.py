"""What streaming asks of a model. `darkparse.Model` is one, and is built on this package."""

from collections.abc import Sequence
from typing import Protocol, Self

from darkparse.darknet.network import Network
from darkparse.darknet.sizes import Size
from darkparse.detection.criteria import Classes, Conf, Criteria
from darkparse.detection.geometry import Resize
from darkparse.detection.preprocessing import Pixels
from darkparse.detection.results import Detections, Prediction
from darkparse.graph.body import Body
from darkparse.sources.pixels import PixelRange
from darkparse.zoo.locate import ModelFiles


class Model(Protocol):
    """Enough to run frames."""

    device: str
    threads: int
    pixel_range: PixelRange | None

    @property
    def network(self) -> Network: ...
    @property
    def names(self) -> tuple[str, ...]: ...
    @property
    def batch_size(self) -> int: ...
    def detect_batch(self, images: Sequence[Pixels], criteria: Criteria, threads: int) -> list[Detections]: ...
    def classify_batch(self, images: Sequence[Pixels], top: int, threads: int) -> list[list[Prediction]]: ...


class JobModel(Model, Protocol):
    """Enough for a whole job, which also checks its options, records its model, and may send that to Ray's workers."""

    files: ModelFiles
    body: Body
    precision: str

    @property
    def resize(self) -> Resize: ...
    def criteria(
        self,
        conf: Conf,
        iou: float,
        *,
        classes: Classes | None,
        hier: float,
        clip: bool,
        tile: Size | None,
        overlap: float,
    ) -> Criteria: ...
    def check_ranking(self, top: int) -> None: ...
    def settle(self, pictures: int | None) -> None: ...
    def on_device(self, device: str, threads: int | None) -> Self: ...

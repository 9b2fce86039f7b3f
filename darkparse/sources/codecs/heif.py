"""HEIC, as phones save it."""

from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from darkparse.errors import SourceError
from darkparse.sources.codecs.base import Encoded


class Heif(Encoded):
    """The file's primary image. libheif turns it upright, and brings 10 bits down to 8."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        super().__init__(file, name)
        try:
            import pi_heif
        except ImportError:  # it has no build for Windows on Arm
            raise SourceError(
                f"{name} is HEIC, which needs the package pi-heif. Install that, or convert it."
            ) from None
        self._image = pi_heif.open_heif(file, bgr_mode=True)
        self.size = self._image.size

    def decode(self, alpha: bool) -> NDArray[Any]:
        image = np.asarray(self._image)
        return np.array(image[..., : 4 if alpha else 3] if image.ndim == 3 else image)

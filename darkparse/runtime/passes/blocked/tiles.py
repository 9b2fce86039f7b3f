"""How a layer's outputs are grouped for Winograd's algorithm."""

from dataclasses import dataclass
from math import ceil


@dataclass(frozen=True)
class Layer:
    """A 3x3 convolution of stride 1 and padding 1."""

    inputs: int
    outputs: int
    height: int
    width: int
    pooled: bool = False
    """Whether a 2x2 max-pool of stride 2 follows."""


@dataclass(frozen=True)
class Tile:
    """Outputs computed together. A width of 1 makes bands: Winograd down the columns, and term by term along rows."""

    height: int
    width: int
    turned: bool = False
    """Whether the products hold a tile, instead of a channel, in each lane of a vector."""

    def bands(self, layer: Layer) -> int:
        return ceil(layer.height / self.height)

    def starts(self, layer: Layer, images: int = 1) -> list[int]:
        """Bands are laid end to end, so a tile that overhangs one starts on the next, after a gap for their padding."""
        gap, starts = 2 if layer.pooled else 1, [0]
        for _ in range(images * self.bands(layer) - 1):
            end = starts[-1] + layer.width
            starts.append(end + gap if end % self.width else end)
        return starts

    def count(self, layer: Layer, images: int = 1) -> int:
        return ceil((self.starts(layer, images)[-1] + layer.width) / self.width)

    def holds_pool_windows(self) -> bool:
        return self.height % 2 == self.width % 2 == 0


TILES = [Tile(height, 1) for height in range(4, 9)] + [
    Tile(height, width, turned) for height in range(2, 7) for width in range(2, 7) for turned in (False, True)
]

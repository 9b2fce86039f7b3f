"""The .weights file: a short header, then every layer's arrays with nothing between them."""

import math
import struct
from dataclasses import dataclass, field, replace
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from darkparse.darknet.layers.learned import BatchNorm, Connected, Convolutional
from darkparse.darknet.network import Network, PlacedLayer
from darkparse.errors import WeightsError
from darkparse.files.paths import StrPath, user_path
from darkparse.files.reading import is_binary, read_start, wrong_download
from darkparse.files.writing import atomic_path

BATCH_NORM_EPSILON = 1e-5  # inside the root, as on every fork's GPU path, which is what weights were fitted to

Arrays = dict[str, NDArray[np.float32]]


@dataclass(frozen=True)
class Header:
    major: int = 0
    minor: int = 2
    revision: int = 0
    seen: int = 0
    pytorch: bool = False  # PyTorch-YOLOv3 writes the long header under version 0.0, which has the short one
    int64: bool = False  # its forks that leave the header in NumPy's default type write five 64-bit integers

    @property
    def packing(self) -> struct.Struct:
        if self.int64:
            return struct.Struct("<qqqQ8x")
        wide = self.pytorch or (self.major * 10 + self.minor >= 2 and self.major < 1000 and self.minor < 1000)
        return struct.Struct("<iiiQ" if wide else "<iiiI")

    @property
    def transposed(self) -> bool:
        """Files from before 2016 start with three floats, and store connected matrices as [in][out]."""
        return self.major > 1000 or self.minor > 1000

    @property
    def plausible(self) -> bool:
        words = (self.major, self.minor, self.revision)
        one = 0x3F800000  # 1.0 as a float; the old header held a rate, a momentum and a decay
        return all(0 <= word < 1000 for word in words) or all(word == 0 or 2**29 < word <= one for word in words)

    def __str__(self) -> str:
        version = "before 0.1" if self.transposed else f"{self.major}.{self.minor}.{self.revision}"
        return f"version {version}, {self.packing.size}-byte header, {self.seen:,} images seen"


@dataclass(frozen=True)
class Weights:
    """`layers[i]` holds the arrays that layer i stores, by name. A partial file has fewer layers than its network."""

    layers: list[Arrays]
    header: Header = field(default_factory=Header)


def read_header(path: StrPath, network: Network | None = None) -> tuple[Header, int]:
    """The header, and how many bytes follow it. The network that the file should fit settles a doubtful one."""
    start = read_start(path, 512, WeightsError)
    if not start:
        raise WeightsError(f"{path} is empty. Download or copy it again.")
    if kind := wrong_download(start):
        raise WeightsError(f"{path} is {kind}.")
    header = Header(*struct.unpack_from("<iii", start.ljust(12, b"\0")))
    if not header.plausible:
        kind = "another kind of file" if is_binary(path) else "text, perhaps a cfg or an error page"
        raise WeightsError(f"{path} is not Darknet weights but {kind}. Give the cfg first, then its .weights file.")
    if len(start) < header.packing.size:
        raise WeightsError(f"{path} is only {len(start)} bytes, and ends inside its header. Download or copy it again.")
    size = user_path(path).stat().st_size
    spare = size - 4 * network.parameter_count if network else None

    def ends_at(length: int) -> bool:
        """Zeros end a longer header, or are first biases of exactly 0, which training does not leave alone."""
        return spare == length if spare in (16, 20, 40) else any(start[length : length + 4])

    major, minor, revision, _, last = struct.unpack_from("<5Q", start.ljust(40, b"\0"))
    if size >= 40 and max(major, minor, revision) < 1000 and last == 0 and ends_at(40):
        header = Header(major, minor, revision, int64=True)
    elif header == Header(0, 0, 0) and start[16:20] == bytes(4):
        header = replace(header, pytorch=ends_at(20))
    return replace(header, seen=header.packing.unpack_from(start)[3]), size - header.packing.size


def check_fit(path: StrPath, network: Network) -> None:
    """Stop unless the file has exactly the length that the network needs: the only check that the format allows."""
    header, length = read_header(path, network)
    needed = 4 * network.parameter_count
    if length not in (needed, needed - _batchnorm_bias_bytes(network)):
        sizes = f"{length + header.packing.size:,} bytes where {needed + header.packing.size:,} are needed"
        raise WeightsError(
            f"{path} is {abs(length - needed):,} bytes too {'small' if length < needed else 'large'} for "
            f"{network.source} ({sizes}). {_diagnosis(length, network)}"
        )


def read_weights(path: StrPath, network: Network, *, layers: int | None = None) -> Weights:
    """Every layer's arrays. With `layers`, only that many are read, and whatever follows them is left unchecked."""
    if layers is None:
        check_fit(path, network)
    header, length = read_header(path, network)
    without_bias = length == 4 * network.parameter_count - _batchnorm_bias_bytes(network)
    with user_path(path).open("rb") as file:
        file.seek(header.packing.size)
        loaded = []
        for placed in network.layers[:layers]:
            arrays = {}
            for name, shape in placed.stored.items():
                if name == "bias" and without_bias and isinstance(placed.layer, BatchNorm):
                    arrays[name] = np.zeros(shape, np.float32)
                    continue
                flat = np.empty(math.prod(shape), np.float32)
                if file.readinto(flat.data) < flat.nbytes:
                    raise WeightsError(f"{path} ends inside {placed} of {network.source}. Get the whole file.")
                _check_values(flat, name, placed, path)
                if name == "kernel" and _stored_transposed(placed, header):
                    flat = np.ascontiguousarray(flat.reshape(-1, shape[0]).T)
                arrays[name] = flat.reshape(shape)
            loaded.append(arrays)
    return Weights(loaded, header)


def write_weights(path: StrPath, network: Network, weights: Weights) -> None:
    """Write a file that every Darknet reads, atomically."""
    header = Header(seen=weights.header.seen)
    with atomic_path(path, durable=True) as temporary, temporary.open("wb") as file:
        file.write(header.packing.pack(header.major, header.minor, header.revision, header.seen))
        for placed, arrays in zip(network.layers, weights.layers, strict=False):
            for name, shape in placed.stored.items():
                array = arrays[name].reshape(shape[0], -1)
                transpose = name == "kernel" and _stored_transposed(placed, header)
                file.write(np.ascontiguousarray(array.T if transpose else array, np.float32).data)


def layer_ends(network: Network) -> list[int]:
    """How many bytes after the header each layer's data ends."""
    return list(accumulate(4 * placed.parameter_count for placed in network.layers))


def classes_that_fit(length: int, network: Network) -> int | None:
    """The class count at which the network would store `length` bytes, if there is one."""
    per_class = 0
    for head, placed in network.heads:
        before = network.layers[placed.index - 1]
        per_output = before.parameter_count // before.shape.channels
        per_class += 4 * per_output * (head.inputs_needed(1) - head.inputs_needed(0))
    if not network.heads and (last := [placed for placed in network.layers if placed.stored][-1:]):
        per_class = 4 * last[0].parameter_count // network.classes if last[0].shape.channels == network.classes else 0
    if not per_class:
        return None
    more, rest = divmod(length - 4 * network.parameter_count, per_class)
    return network.classes + more if not rest and network.classes + more > 0 else None


def _diagnosis(length: int, network: Network) -> str:
    ends = layer_ends(network)
    if length in ends and length:
        return (
            f"It holds just the first {ends.index(length) + 1} layers: a backbone, which can start `darkparse train` "
            "but is no whole model."
        )
    if classes := classes_that_fit(length, network):
        if not network.heads:
            return f"It would fit {classes} classes in the last layer."
        head, placed = network.heads[0]
        key = "output" if isinstance(network.layers[placed.index - 1].layer, Connected) else "filters"
        return f"It would fit classes={classes} ({key}={head.inputs_needed(classes)})."
    if last := next((placed for placed, end in zip(network.layers, ends, strict=True) if end > length), None):
        return f"Its data ends in {last}: it is cut short or belongs to another cfg."
    return "It belongs to another cfg: use the one that it was trained with."


def _batchnorm_bias_bytes(network: Network) -> int:
    """What pjreddie's fork leaves out: its [batchnorm] stores no bias."""
    return sum(4 * placed.shape.channels for placed in network.layers if isinstance(placed.layer, BatchNorm))


def _stored_transposed(placed: PlacedLayer, header: Header) -> bool:
    layer = placed.layer
    return layer.flipped if isinstance(layer, Convolutional) else isinstance(layer, Connected) and header.transposed


def _check_values(values: NDArray[np.float32], name: str, placed: PlacedLayer, path: StrPath) -> None:
    if not np.isfinite(values).all():
        raise WeightsError(
            f"{path} has NaN or infinity in the {name} of {placed}. Training diverged: use an earlier checkpoint."
        )
    if name == "variance" and values.min() <= -BATCH_NORM_EPSILON:
        raise WeightsError(f"{path} has a negative variance in {placed}. It is damaged or belongs to another cfg.")

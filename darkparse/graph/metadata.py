"""What a converted file says about itself, and reading a body back from it.

Stored files depend on the exact recipes of the two checksums.
"""

from __future__ import annotations

import json
import zlib
from io import BufferedReader
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from darkparse.darknet.reader import parse_network
from darkparse.darknet.tree import Tree
from darkparse.detection.geometry import choose_resize
from darkparse.detection.nms import distance_exponent
from darkparse.errors import DarkparseError, ModelError
from darkparse.files.paths import StrPath
from darkparse.files.reading import read_start, wrong_download
from darkparse.graph.body import Body, between
from darkparse.graph.builder import Graph, Port
from darkparse.graph.layouts import Layout
from darkparse.graph.serialize import from_proto, read_proto

FORMAT_VERSION = 1
PRECISIONS = ("fp32", "fp16", "int8")
COMPILED_DOMAIN = "This model was compiled by darkparse."
"""How the domain of a compiled file's operators starts."""

_WEIGHTS_KEY = "darkparse_weights_checksum"  # version 0.1 wrote none, and ignores it
_SIGNATURE = b"\x12\x09darkparse"  # the producer's name, which follows the two bytes of the IR version

_BLOCK_WORDS = 8192
_PIECE_BYTES = 8 * 8 * _BLOCK_WORDS  # whole blocks, few enough to stay in a core's cache
_SMALL = 64  # values in a constant that the network's checksum covers


def describe(body: Body, layout: Layout, graph: Graph) -> dict[str, str]:
    """Our own keys carry a prefix, because ultralytics turns every key into an attribute."""
    network, whole = body.network, layout.name == "end-to-end"
    shape = graph.inputs[0].shape or ()
    exponent = distance_exponent(network.heads[-1][0]) if network.heads and not layout.nms else None
    metadata = {
        "darkparse_format": str(FORMAT_VERSION),
        "darkparse_cfg": network.text,
        "darkparse_tree": str(network.tree or ""),
        "darkparse_names": json.dumps(body.names),
        "darkparse_size": json.dumps(network.size),
        "darkparse_resize": body.resize,
        "darkparse_layout": layout.name,
        "darkparse_nms_exponent": json.dumps(exponent),
        "darkparse_precision": body.precision,
        "darkparse_input": layout.body_input(body),
        "darkparse_heads": json.dumps([port.name for port in body.graph.outputs]),
        "task": "detect" if network.heads else "classify",
        "stride": str(network.stride),
        "batch": "1",
        "channels": str(shape[2] if whole else shape[1]),
        "imgsz": str([network.input.height, network.input.width]),
        "names": str(dict(enumerate(body.names))),
        "args": str({"nms": whole, "dynamic": isinstance(shape[2], str)}),
        "end2end": "False",
    }
    inner = _body_graph(graph, metadata)
    checksums = {"darkparse_checksum": _network_checksum(inner, metadata), _WEIGHTS_KEY: _WeightSums().checksum(inner)}
    return metadata | checksums


def is_converted(path: Path) -> bool:
    """Whether this is a file that darkparse wrote and can run, told from its name and its first bytes."""
    if path.name.endswith(".compiled.onnx"):
        return False
    return path.is_file() and read_start(path, 2 + len(_SIGNATURE), ModelError)[2:] == _SIGNATURE


def read_body(path: StrPath) -> tuple[Body, dict[str, str]]:
    """The part of a converted file that darkparse runs, whatever its layout, and the file's metadata."""
    start = read_start(path, 512, ModelError)
    if kind := wrong_download(start) if start else "empty. Run `darkparse convert` again":
        raise ModelError(f"{path} is {kind}.")
    sums = _WeightSums()
    try:
        model, weights = read_proto(path, sums.read_into)
    except (DecodeError, UnicodeDecodeError):
        raise ModelError(f"{path} is cut short or is not an ONNX file. Run `darkparse convert` again.") from None
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    if "darkparse_format" not in metadata:
        raise ModelError(f"{path} was not written by darkparse. Make one from a cfg and weights: `darkparse convert`.")
    if any(opset.domain.startswith(COMPILED_DOMAIN) for opset in model.opset_import):
        plain = Path(path).with_name(Path(path).name.replace(".compiled", "").replace(".int16", ""))
        which = plain if is_converted(plain) and plain != Path(path) else "a file from `convert` without --compile"
        raise ModelError(
            f"{path} is compiled for other programs, and darkparse loads no library for a model. "
            f"Give it {which}, or the cfg and weights: they run as fast."
        )
    try:
        if int(metadata["darkparse_format"]) <= FORMAT_VERSION:
            return _body(from_proto(model, weights), str(path), sums), metadata
    except (DarkparseError, ArithmeticError, LookupError, TypeError, ValueError, RecursionError) as cause:
        detail = f"its metadata lacks {cause}" if isinstance(cause, KeyError) else cause
        raise ModelError(f"{path} is damaged ({detail}). Run `darkparse convert` again.") from None
    raise ModelError(f"{path} was written by a newer darkparse. Upgrade this one, or convert the model again.")


def _body(whole: Graph, source: str, sums: _WeightSums) -> Body:
    metadata = whole.metadata
    graph = _body_graph(whole, metadata)
    if metadata["darkparse_checksum"] != _network_checksum(graph, metadata):
        raise ValueError("its network has changed since it was written")
    if _WEIGHTS_KEY in metadata and metadata[_WEIGHTS_KEY] != sums.checksum(graph):
        raise ValueError("its weights have changed since it was written")
    tree = Tree.parse(metadata["darkparse_tree"], source) if metadata["darkparse_tree"] else None
    names, (width, height) = (json.loads(metadata[f"darkparse_{key}"]) for key in ("names", "size"))
    network = parse_network(metadata["darkparse_cfg"], source, tree).resized((int(width), int(height)))
    if not isinstance(names, list) or len(names) != network.classes or not all(isinstance(n, str) for n in names):
        raise ValueError("the names do not match the classes")
    if metadata["darkparse_precision"] not in PRECISIONS:
        raise ValueError("its precision is unknown")
    graph = between(graph, network, graph.inputs[0].name, [port.name for port in graph.outputs])
    graph.metadata = {}
    resize = choose_resize(network, metadata["darkparse_resize"])
    return Body(network, graph, tuple(names), resize, metadata["darkparse_precision"])


def _body_graph(whole: Graph, metadata: dict[str, str]) -> Graph:
    heads = [Port(name) for name in json.loads(metadata["darkparse_heads"])]
    return whole.cut([Port(metadata["darkparse_input"])], heads)


def _network_checksum(body: Graph, metadata: dict[str, str]) -> str:
    """Over all that must agree for the body to run, except the values of large weights."""
    parts: list[object] = [metadata[f"darkparse_{key}"] for key in ("cfg", "tree", "size", "input", "heads")]
    for node in body.nodes:
        parts += [node.domain, node.op, node.name, *node.inputs, *node.outputs]
        for key, value in sorted(node.attributes.items()):
            parts += [key, value if isinstance(value, str) else np.array(value, "<f4").tobytes().hex()]
    for name, array in sorted(body.constants.items()):
        parts += [name, array.dtype.name, *array.shape, array.tobytes().hex() if array.size <= _SMALL else ""]
    return f"{zlib.crc32(json.dumps(parts).encode()):08x}"


class _WeightSums:
    """The checksum of the weights. A large one that is read through here is summed while it is still in the cache."""

    def __init__(self) -> None:
        self._by_buffer: dict[int, bytes] = {}

    def read_into(self, file: BufferedReader, data: NDArray[np.uint8]) -> None:
        if len(data) <= _PIECE_BYTES:
            file.readinto(data.data)
            return
        sums = []
        for start in range(0, len(data), _PIECE_BYTES):
            file.readinto((piece := data[start : start + _PIECE_BYTES]).data)
            sums.append(_block_sums(piece))
        self._by_buffer[id(data)] = b"".join(sums)

    def checksum(self, body: Graph) -> str:
        """Over the opset and every weight."""
        checksum = body.opset
        for _, array in sorted(body.constants.items()):
            sums = self._by_buffer.get(id(array.base)) or _block_sums(array.ravel().view(np.uint8))
            checksum = zlib.crc32(sums, checksum)
        return f"{checksum:08x}"


def _block_sums(data: NDArray[np.uint8]) -> bytes:
    """Each block as the sum of its 64-bit words, and any last bytes as they are. Adding is far quicker than a CRC."""
    count = len(data) // 8
    sums = np.add.reduceat(np.frombuffer(data, "<u8", count), np.arange(0, count, _BLOCK_WORDS))
    return sums.tobytes() + data[8 * count :].tobytes()

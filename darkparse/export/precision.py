"""A body in fp16 or int8, and how well it agrees with fp32."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from darkparse.darknet.names import read_data
from darkparse.detection.decoder import Candidates, Decoder
from darkparse.detection.geometry import Placement
from darkparse.detection.nms import iou
from darkparse.detection.preprocessing import network_input
from darkparse.errors import ModelError, SourceError
from darkparse.export.int8 import Array, peaks, to_int8
from darkparse.files.paths import StrPath, find_referenced, user_path
from darkparse.graph.body import Body
from darkparse.graph.builder import Graph, Node
from darkparse.graph.protos import TensorProto
from darkparse.messages import counted
from darkparse.runtime.devices import available_threads
from darkparse.runtime.session import Session
from darkparse.sources.frames import pixels_of
from darkparse.sources.listing import RawFrame, inputs_of
from darkparse.sources.pixels import PixelRange, as_pixel_range

MAX_CALIBRATION_IMAGES = 128

_LARGEST_FP16 = float(np.finfo(np.float16).max)

# A box counts as clear well above the threshold at which its match is sought, so that a near miss is no disagreement.
_CLEAR, _SOUGHT, _NMS, _SAME_PLACE = 0.3, 0.2, 0.45, 0.5
_MOST_BOXES = 300  # the best of an image. An untrained net has hundreds of thousands


def with_precision(
    body: Body,
    precision: str,
    calibrate: Sequence[StrPath] | None = None,
    pixel_range: str | Sequence[float] | None = None,
) -> tuple[Body, str]:
    """The body in fp16 or int8, with the same float32 input and heads, and a one-line report."""
    if precision == "int8" and not calibrate:
        raise ModelError("int8 needs to see typical images. Add --calibrate FOLDER, with about 32 of them.")
    if calibrate:
        images = _images(body, calibrate, as_pixel_range(pixel_range))
        evidence = counted(len(images), "calibration image")
    else:
        images = [np.random.RandomState(0).random_sample(body.network.input).astype(np.float32)]
        evidence = "noise (for real images, add --calibrate)"
    if precision == "int8":
        graph, count = to_int8(body.graph, images)
        if not count:
            raise ModelError(f"No layer of {body.network.source} can run in int8 with little loss. Use fp32 or fp16.")
        summary = f"{count} of {sum(node.op == 'Conv' for node in graph.nodes)} convolutions in int8"
    else:
        graph = to_fp16(body.graph, {name: float(seen.max()) for name, seen in peaks(body.graph, images).items()})
        summary = "fp16"
    result = replace(body, graph=graph, precision=precision)
    return result, f"{summary}. On {evidence}, {_agreement(body, result, images)}."


def _images(body: Body, sources: Sequence[StrPath], pixel_range: PixelRange | None) -> list[Array]:
    """An even sample, because more images cost time and change nothing."""
    inputs = [one for source in sources for one in inputs_of(_training_list(source))]
    files = [one for one in inputs if one.kind == "image" and one.is_file]
    if not files:
        raise SourceError("--calibrate found no image files. Give a folder, a pattern, a list or a .data file.")
    chosen = np.linspace(0, len(files) - 1, min(len(files), MAX_CALIBRATION_IMAGES)).round().astype(int)
    channels = body.network.input.channels
    images = (pixels_of(RawFrame(files[at]), body.network.takes_alpha, pixel_range) for at in chosen)
    return [network_input(image, channels, body.network.size, body.resize)[0] for image in images]


def _training_list(source: StrPath) -> StrPath:
    """A .data file stands for its training images, or else its others. Any other source stands for itself."""
    if (path := user_path(source)).suffix.lower() != ".data" or not path.is_file():
        return source
    data = read_data(path)
    written = [data.get(key, str) for key in ("train", "valid", "val", "test") if key in data.entries]
    if found := next(filter(None, (find_referenced(name, path) for name in written)), None):
        return found
    if written:
        raise SourceError(
            f"{path} names {written[0]}, which is not there. Correct the path, or give the images' folder."
        )
    raise SourceError(f"{path} has no train= or valid= line. Add one that names a list of images.")


def to_fp16(graph: Graph, peaks: dict[str, float]) -> Graph:
    """Half precision between the input and the heads. Both ends, and so all decoding, stay in fp32.

    `peaks` holds the largest magnitude that each tensor was seen to reach.
    """
    scales = {node.inputs[2] for node in graph.nodes if node.op == "Resize"}  # ONNX wants these in fp32
    floats = {name for name, array in graph.constants.items() if array.dtype == np.float32} - scales
    peaks = peaks | {name: float(np.abs(graph.constants[name]).max()) for name in sorted(floats)}
    if name := next((name for name, peak in peaks.items() if not peak <= _LARGEST_FP16), None):
        raise ModelError(f"{name} reaches {peaks[name]:.3g}, more than fp16 can hold. Use fp32 or int8.")

    image, heads = graph.inputs[0].name, [port.name for port in graph.outputs]
    half = {name: f"{name}/fp16" for name in (image, *heads)}

    def renamed(names: list[str]) -> list[str]:
        return [half.get(name, name) for name in names]

    nodes = [
        Node("Cast", [image], [half[image]], {"to": TensorProto.FLOAT16}, f"{image}/to_fp16"),
        *(replace(node, inputs=renamed(node.inputs), outputs=renamed(node.outputs)) for node in graph.nodes),
        *(Node("Cast", [half[name]], [name], {"to": TensorProto.FLOAT}, f"{name}/to_fp32") for name in heads),
    ]
    constants = {name: array.astype(np.float16) if name in floats else array for name, array in graph.constants.items()}
    return replace(graph, nodes=nodes, constants=constants)


def _agreement(original: Body, lowered: Body, images: Sequence[Array]) -> str:
    """How closely a body in lower precision follows its original."""
    network = original.network
    sessions = [Session(body.graph, "cpu", available_threads()) for body in (original, lowered)]
    decoder, whole = Decoder(network), Placement(network.size, network.size, network.size)
    error = signal = 0.0
    matches: list[bool] = []
    for image in images:
        exact, rough = (session.run({original.graph.inputs[0].name: image[None]}) for session in sessions)
        error += sum(float(np.square(a - b).sum()) for a, b in zip(exact, rough, strict=True))
        signal += sum(float(np.square(a).sum()) for a in exact)
        if network.heads:
            sought = (decoder.candidates(heads, _SOUGHT) for heads in (exact, rough))
            found = [decoder.survivors(boxes, [whole], _NMS, clip=False) for boxes in sought]
            matches += _matched(*found) + _matched(*found[::-1])
        else:
            matches.append(bool(exact[0].argmax() == rough[0].argmax()))
    text = f"its outputs differ from fp32's by {np.sqrt(error / max(signal, 1e-30)):.2%} (rms)"
    answers = "the boxes that either finds are found by both" if network.heads else "the top classes are the same"
    return f"{text}, and {np.mean(matches):.1%} of {answers}" if matches else text


def _matched(found: Candidates, others: Candidates) -> list[bool]:
    return [
        bool((iou(found.box[at, None], others.box[others.class_id == found.class_id[at]]) >= _SAME_PLACE).any())
        for at in np.flatnonzero(found.score >= _CLEAR)[:_MOST_BOXES]
    ]

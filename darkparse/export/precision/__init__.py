"""A body in fp16 or int8, and how well it agrees with fp32."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from darkparse.detection.sampling import network_input
from darkparse.errors import ModelError, SourceError
from darkparse.export.precision.agreement import agreement
from darkparse.export.precision.fp16 import to_fp16
from darkparse.export.precision.int8 import to_int8
from darkparse.export.precision.probing import Array, peaks
from darkparse.files.paths import StrPath
from darkparse.graph.body import Body
from darkparse.messages import counted
from darkparse.sources.depth import PixelRange, as_pixel_range
from darkparse.sources.frames import pixels_of
from darkparse.sources.listing import inputs_of
from darkparse.sources.raw_frame import RawFrame

MAX_CALIBRATION_IMAGES = 128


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
    return result, f"{summary}. On {evidence}, {agreement(body, result, images)}."


def _images(body: Body, sources: Sequence[StrPath], pixel_range: PixelRange | None) -> list[Array]:
    """An even sample, because more images cost time and change nothing."""
    inputs = [one for source in sources for one in inputs_of(source)]
    files = [one for one in inputs if one.kind == "image" and one.is_file]
    if not files:
        raise SourceError("--calibrate found no image files. Give a folder, a pattern or a list of images.")
    chosen = np.linspace(0, len(files) - 1, min(len(files), MAX_CALIBRATION_IMAGES)).round().astype(int)
    channels = body.network.input.channels
    images = (pixels_of(RawFrame(files[at]), body.network.takes_alpha, pixel_range) for at in chosen)
    return [network_input(image, channels, body.network.size, body.resize)[0] for image in images]

"""What Darknet's `detector test` and `detector map` print and write. Scripts parse it, so even its spaces are kept."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from darkparse.darknet.layers.heads import GaussianYolo, Region, Yolo
from darkparse.darknet.network import Network
from darkparse.detection.criteria import Criteria
from darkparse.detection.preprocessing import Pixels
from darkparse.detection.results import Detections
from darkparse.errors import OutputError, SourceError, logger
from darkparse.files.guard import OutputGuard
from darkparse.files.writing import atomic_path, write_whole
from darkparse.messages import printable
from darkparse.model import Model
from darkparse.outputs import darknet_json
from darkparse.outputs.frame import Frame
from darkparse.outputs.window import PreviewWindow
from darkparse.sources.images import write_image
from darkparse.sources.listing import Input
from darkparse.sources.lists import arriving_references

if TYPE_CHECKING:
    from darkparse.datasets.scoring import Scores

_PROMPT = "Enter Image Path: "
_PREDICTIONS = "predictions.jpg"

_LAYER_TYPES: dict[type, int] = {Region: 27, Yolo: 28, GaussianYolo: 29}
_COORDINATES = "\t(left_x: {:4.0f}   top_y: {:4.0f}   width: {:4.0f}   height: {:4.0f})"


def head_lines(network: Network) -> str:
    types = ((placed.index, _LAYER_TYPES.get(type(head))) for head, placed in network.heads)
    return "".join(f" Detection layer: {index} - type = {number} \n" for index, number in types if number)


def image_lines(name: str, seconds: float, found: Detections, ext_output: bool) -> str:
    """Boxes run from left to right."""
    lines = [f"{printable(name)}: Predicted in {1000 * seconds:f} milli-seconds."]
    for (left, top, right, bottom), confidence, _, label in sorted(found, key=lambda box: box.xyxy[0]):
        coordinates = _COORDINATES.format(left, top, right - left, bottom - top) if ext_output else ""
        lines.append(f"{printable(label)}: {confidence:.0%}{coordinates}")
    return "\n".join(lines) + "\n"


def map_lines(scores: Scores) -> str:
    classes = "".join(
        f"class_id = {number}, name = {printable(one.name)}, ap = {one.ap50 or 0:.2%}   \t "
        f"(TP = {one.tp}, FP = {one.fp}) \n"
        for number, one in enumerate(scores.classes)
    )
    above = f" for conf_thresh = {scores.threshold:.2f},"
    method = f"{scores.points} Recall-points" if scores.points else "Area-Under-Curve for each unique Recall"
    return (
        f"\n detections_count = {scores.detections}, unique_truth_count = {scores.labels}  \n{classes}\n"
        f"{above} precision = {scores.precision:.2f}, recall = {scores.recall:.2f}, F1-score = {scores.f1:.2f} \n"
        f"{above} TP = {scores.tp}, FP = {scores.fp}, FN = {scores.fn}, average IoU = {100 * scores.mean_iou:.2f} % \n"
        f"\n IoU threshold = {100 * scores.match_iou:2.0f} %, used {method} \n"
        f" mean average precision (mAP@{scores.match_iou:.2f}) = {scores.map50:f}, or {100 * scores.map50:.2f} % \n"
    )


@dataclass(frozen=True)
class Flags:
    """Darknet's flags of these names, and darkparse's own `overwrite`."""

    ext_output: bool
    dont_show: bool
    save_labels: bool
    out: str | None
    overwrite: bool


def run_test(model: Model, criteria: Criteria, image: str | None, flags: Flags) -> bool:
    """Answer for `image`, or else for each path on standard input. Returns whether all of them went well."""
    guard = OutputGuard([*model.files.paths, image or "/dev/stdin"], flags.overwrite)
    outputs = [guard.check(_PREDICTIONS, "image", "Move it")]
    if flags.out:
        outputs.append(guard.check(flags.out, "results file"))
    went_well = True
    with ExitStack() as stack:
        add_to_json = stack.enter_context(json_writer(outputs[1])) if flags.out else None
        show = None if flags.dont_show else _viewer(stack)
        model.settle(1 if image else None)
        undrawn = None
        for number, (name, more_at_hand) in enumerate([(image, False)] if image else _asked_paths(), 1):
            for output in outputs:
                OutputGuard([name]).refuse_input(output)
            try:
                undrawn = frame = _answered(model, criteria, name, flags.ext_output)
                if add_to_json:
                    add_to_json(number, frame.source, frame.detections, (frame.width, frame.height))
                if flags.save_labels:
                    save_labels(frame, guard)
            except (SourceError, OutputError) as error:
                if image:
                    raise
                logger.error("Error: %s", error)
                went_well = False
            # Whoever has sent the next path already is not waiting for an image that the next would replace.
            if undrawn and (show or not more_at_hand):
                frame, drawn, undrawn = undrawn, undrawn.draw(), None
                write_image(_PREDICTIONS, drawn, "image")
                if show and not show(frame, drawn):
                    break
    return went_well


def _answered(model: Model, criteria: Criteria, name: str, ext_output: bool) -> Frame:
    origin, image = Input(name, "image"), model.pixels(name)
    tensor, placement = model.prepare(image)
    started = time.perf_counter()
    outputs = model.forward(tensor[None])
    seconds = time.perf_counter() - started
    found = model.decode(outputs, [placement], criteria)[0]
    print(head_lines(model.network) + image_lines(origin.name, seconds, found, ext_output), end="", flush=True)
    return Frame(origin, None, None, None, *placement.image, image, found)


def _asked_paths() -> Iterator[tuple[str, bool]]:
    """Each path, and whether the next has arrived too."""
    print(_PROMPT, end="", flush=True)
    for names in arriving_references():
        for number, name in enumerate(names, 1):
            yield name, number < len(names)
            print(_PROMPT, end="", flush=True)


def _viewer(stack: ExitStack) -> Callable[[Frame, Pixels], bool] | None:
    """A window waits for a key, so it opens only for someone who is watching."""
    if not sys.stdout.isatty():
        return None
    try:
        window = PreviewWindow()
    except OutputError:
        logger.info("No window can be opened. The image is saved as %s.", _PREDICTIONS)
        return None
    stack.callback(window.close)
    return window.show


@contextmanager
def json_writer(path: Path) -> Iterator[Callable[[int, str, Detections, tuple[int, int]], None]]:
    """Gives a function that adds an image. Ctrl-C keeps the images so far, unless they would replace a file."""
    separator, interruption = "", None
    with atomic_path(path, "results file") as temporary, temporary.open("w", encoding="ascii", newline="") as file:

        def add(number: int, name: str, found: Detections, size: tuple[int, int]) -> None:
            nonlocal separator
            in_darknets_order = found[np.argsort(-found.class_id, kind="stable")]
            file.write(separator + darknet_json.entry(number, name, in_darknets_order, size))
            separator = darknet_json.SEPARATOR

        file.write(darknet_json.HEAD)
        try:
            yield add
        except KeyboardInterrupt as stop:
            if path.exists():
                raise
            interruption = stop
        file.write(darknet_json.TAIL)
    if interruption:
        raise interruption


def save_labels(frame: Frame, guard: OutputGuard) -> None:
    """A line for each box, with its best class, in the file where AlexeyAB's Darknet looks for the image's labels."""
    if not frame.origin.is_file:
        raise OutputError(f"{frame.source} is no file, so its labels have no place. Download it first.")
    best = {box.xyxy: box for box in reversed(list(frame.detections))}
    size, image = (frame.width, frame.height), frame.source
    rows = ((box.class_id, *darknet_json.relative(box, size)) for box in reversed(best.values()))
    text = "".join("{} {:.4f} {:.4f} {:.4f} {:.4f}\n".format(*row) for row in rows).encode()
    moved = re.sub(r"(?<=[/\\])(JPEGImages|images(?=[/\\](train|val)201[47][/\\]))(?=[/\\])", "labels", image)
    path = Path(moved).with_suffix(".txt")
    if not (guard.check_place(path) and path.read_bytes() == text):
        write_whole(guard.check(path, "label file", "Move it"), text, "label file")

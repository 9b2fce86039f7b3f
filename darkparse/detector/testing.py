"""`detector test`: one image at a time, each answered before the next is asked for."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass

from darkparse.detection.criteria import Criteria
from darkparse.detection.sampling import Pixels
from darkparse.detector import files, lines
from darkparse.errors import OutputError, SourceError, logger
from darkparse.files.guard import OutputGuard
from darkparse.model import Model
from darkparse.outputs.frame import Frame
from darkparse.outputs.window import Window
from darkparse.sources.images import write_image
from darkparse.sources.listing import Input
from darkparse.sources.lists import arriving_mentions

_PREDICTIONS = "predictions.jpg"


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
        outputs.append(guard.check(flags.out, files.is_own_json))
    went_well = True
    with ExitStack() as stack:
        add_to_json = stack.enter_context(files.json_writer(outputs[1])) if flags.out else None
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
                    files.save_labels(frame, guard)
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


def _answered(model: Model, criteria: Criteria, name: str, places: bool) -> Frame:
    origin, image = Input(name, "image"), model.pixels(name)
    tensor, placement = model.prepare(image)
    started = time.perf_counter()
    outputs = model.forward(tensor[None])
    seconds = time.perf_counter() - started
    found = model.decode(outputs, [placement], criteria)[0]
    print(lines.head_lines(model.network) + lines.image_lines(origin.name, seconds, found, places), end="", flush=True)
    return Frame(origin, None, None, None, *placement.image, image, found)


def _asked_paths() -> Iterator[tuple[str, bool]]:
    """Each path, and whether the next has arrived too."""
    print(lines.PROMPT, end="", flush=True)
    for names in arriving_mentions():
        for number, name in enumerate(names, 1):
            yield name, number < len(names)
            print(lines.PROMPT, end="", flush=True)


def _viewer(stack: ExitStack) -> Callable[[Frame, Pixels], bool] | None:
    """A window waits for a key, so it opens only for someone who is watching."""
    if not sys.stdout.isatty():
        return None
    try:
        window = Window()
    except OutputError:
        logger.info("No window can be opened. The image is saved as %s.", _PREDICTIONS)
        return None
    stack.callback(window.close)
    return window.show

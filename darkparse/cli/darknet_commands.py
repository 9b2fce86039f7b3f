"""Darknet's command line: its flags, which may stand anywhere, and our command for each of its commands."""

import os
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import click

from darkparse.cli.terminal import say
from darkparse.messages import printable

_FLAGS_WITH_VALUES = {
    "-avg", "-avgframes", "-c", "-chart", "-fps", "-gpus", "-height", "-hier", "-http_port", "-http_post_host", "-i",
    "-iou_thresh", "-json_file_output", "-json_port", "-mAP_epochs", "-mjpeg_port", "-num_of_clusters", "-out",
    "-out_filename", "-points", "-prefix", "-s", "-t", "-thresh", "-time_limit_sec", "-top", "-width",
}  # fmt: skip
_FLAGS = _FLAGS_WITH_VALUES | {
    "-benchmark", "-benchmark_layers", "-check_mistakes", "-clear", "-cuda_debug_sync", "-dont_show", "-dontdraw_bbox",
    "-ext_output", "-fullscreen", "-letter_box", "-map", "-nogpu", "-save_labels", "-show", "-show_imgs", "-topk",
    "-verbose",
}  # fmt: skip


class _Counterpart(NamedTuple):
    """Darknet's `arguments`, our `command`, and our `options` for each flag, in which {} is the flag's value."""

    arguments: str
    command: str
    options: Mapping[str, str]
    difference: str = ""
    """Why our command is only printed."""


_MODEL = "-m {CFG} --weights {WEIGHTS}"
_NAMED_MODEL = _MODEL + " --data {DATA}"
_DEVICE = {"-nogpu": "--device cpu", "-i": "", "-dont_show": ""}
_RESIZE = _DEVICE | {"-letter_box": "--resize letterbox"}
_DETECT = _RESIZE | {"-thresh": "--conf {}", "-hier": "--hier {}", "-ext_output": ""}
_CLASSIFY = _DEVICE | {"-t": "--top {}", "-top": "--top {}"}
_DEMO = _DETECT | {
    "-c": "",
    "-out_filename": "-o {}",
    "-mjpeg_port": "--preview {}",
    "-json_file_output": "--format darknet --results {}",
    "-dontdraw_bbox": "--line-width 0 --no-labels",
}
_TRAIN = _Counterpart("DATA CFG [WEIGHTS]", "train {CFG} {DATA}", _DEVICE | {"-clear": "", "-map": "", "-topk": ""})
_EVAL = _Counterpart("DATA CFG WEIGHTS", "eval {DATA} " + _MODEL, _RESIZE)

_COUNTERPARTS = {
    "detector train": _TRAIN,
    "detector demo": _Counterpart("DATA CFG WEIGHTS [VIDEO]", "detect {VIDEO} " + _NAMED_MODEL, _DEMO),
    "detector calc_anchors": _Counterpart("DATA", "anchors {DATA}", {"-num_of_clusters": "-k {}", "-dont_show": ""}),
    "detector recall": _EVAL,
    "detector valid": _Counterpart(
        "DATA CFG WEIGHTS",
        "detect LIST " + _NAMED_MODEL + " --conf 0.001 --format coco",
        _RESIZE | {"-out": "--results {}.json"},
        "Darknet's result files are not written. For COCO's JSON, with the `valid` file of DATA as LIST, run",
    ),
    "classifier predict": _Counterpart("DATA CFG WEIGHTS [IMAGE]", "classify {IMAGE} " + _NAMED_MODEL, _CLASSIFY),
    "classifier train": _TRAIN,
    "classifier valid": _EVAL,
    "classifier test": _Counterpart(
        "DATA CFG WEIGHTS",
        "classify LIST " + _NAMED_MODEL,
        _CLASSIFY,
        "Darknet's rows of scores are not printed. For the best classes, with the `test` file of DATA as LIST, run",
    ),
    "detect": _Counterpart("CFG WEIGHTS [IMAGE]", "detect {IMAGE} " + _MODEL, _DETECT),
    "partial": _Counterpart(
        "CFG WEIGHTS [OUTPUT] [LAYERS]",
        "train YOUR.cfg YOUR.data --weights {WEIGHTS}",
        {},
        "It is not needed, as training takes the layers that fit from whole weights",
    ),
}


class _Words(NamedTuple):
    """`own` starts at the first option that is darkparse's, such as --overwrite."""

    arguments: list[str]
    flags: dict[str, str]
    own: list[str]


def flags_last(words: list[str]) -> list[str]:
    """Darknet's flags moved behind its command, where click expects them. Any other command line is unchanged."""
    arguments, flags, own = _split(words)
    if not _is_darknets(arguments):
        return words
    for flag, value in flags.items():
        arguments += [flag, value] if flag in _FLAGS_WITH_VALUES else [flag]
    return arguments + own


def as_our_command(words: list[str]) -> list[str]:
    """The command that does the job of one of Darknet's, which is also printed. Any other is left as it is."""
    arguments, flags, own = _split(words)
    name = next((name for name in _COUNTERPARTS if arguments[: len(name.split())] == name.split()), None)
    if not (name and _is_darknets(arguments)):
        return flags_last(words)
    counterpart, arguments = _COUNTERPARTS[name], arguments[len(name.split()) :]
    if {"-h", "--help"} & set(own):
        return [counterpart.command.split()[0], "--help"]
    refuse_unknown_flags(own)
    expected = counterpart.arguments.split()
    if not sum("[" not in one for one in expected) <= len(arguments) <= len(expected):
        raise click.UsageError(f"`{name}` takes {counterpart.arguments}.")
    given = {key.strip("[]"): value for key, value in zip(expected, arguments, strict=False)}
    values = {"VIDEO": flags.get("-c", "0"), "IMAGE": "-"} | given
    ours = [word.format_map(values) for word in counterpart.command.split()]
    if name == "detector calc_anchors" and {"-width", "-height"} <= set(flags):
        ours += ["--size", f"{flags.pop('-width')}x{flags.pop('-height')}"]
    if name == "detector demo" and "-dont_show" not in flags:
        ours.append("--show")
    if counterpart is _TRAIN and "WEIGHTS" in given:
        ours += ["--weights", given["WEIGHTS"], *["--resume"] * _resumes(given["WEIGHTS"], flags)]
    if "-i" in counterpart.options and choose_gpu(click.INT(flags.get("-i", "0"))) == "cpu":
        flags["-nogpu"] = ""
    ours += [word.format(value) for flag, value in flags.items() for word in counterpart.options.get(flag, "").split()]
    honoured = set(counterpart.options) - ({"-ext_output"} if "--results" in ours else set())  # no table is printed
    if ignored := [flag for flag in flags if flag not in honoured]:
        say(f"Warning: These flags of `{name}` have no counterpart here, and are ignored: {', '.join(ignored)}")
    if counterpart.difference:
        raise click.UsageError(f"`{name}` is Darknet's. {counterpart.difference}:\n  {_command_line(ours + own)}")
    say(f"Running: {_command_line(ours + own)}")
    return ours + own


def refuse_unknown_flags(words: Sequence[str], known: Collection[str] = ()) -> None:
    """Click would take an unknown `-flag` for several letters, and name only the first."""
    for word in words:
        if re.fullmatch(r"-[a-zA-Z]{2}\w*", word) and word not in known:
            raise click.UsageError(f"Darknet's flag {word} is not supported here. Leave it out.")


def choose_gpu(index: int) -> str:
    """The device for Darknet's `-i`, which counts the GPUs that CUDA sees, and is negative for the CPU."""
    if index > 0:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        os.environ["CUDA_VISIBLE_DEVICES"] = str(index) if visible is None else "".join(visible.split(",")[index:][:1])
    return "cpu" if index < 0 else "auto"


def _split(words: Sequence[str]) -> _Words:
    found = _Words([], {}, [])
    rest = (word.removesuffix("\r") for word in words)  # as Darknet does, for scripts with Windows line endings
    for word in rest:
        if word in _FLAGS:
            found.flags[word] = next(rest, "") if word in _FLAGS_WITH_VALUES else ""
        elif word:
            (found.own if found.own or word.startswith("-") else found.arguments).append(word)
    return found


def _is_darknets(arguments: Sequence[str]) -> bool:
    command, first, *_ = *arguments, "", ""
    return command in ("detector", "classifier", "partial") or (command == "detect" and first.lower().endswith(".cfg"))


def _resumes(weights: str, flags: Mapping[str, str]) -> bool:
    """Darknet goes on from the count of images in the weights' header, which is 0 in a backbone."""
    from darkparse.darknet.weights import read_header

    if resumes := "-clear" not in flags and read_header(weights)[0].seen > 0:
        say(f"As in Darknet, training resumes at the iteration of {weights}. To start at 0, give -clear.")
    return resumes


def _command_line(words: Sequence[str]) -> str:
    from darkparse.sources.urls import without_secrets

    return printable(shlex.join(["darkparse", *map(without_secrets, words)]))

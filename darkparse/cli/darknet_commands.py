"""For each of Darknet's commands that darkparse spells another way, the command that does its job."""

import re
import shlex
from collections.abc import Sequence

import click

from darkparse.messages import printable

_MODEL = "-m {CFG} --weights {WEIGHTS}"
_TRAIN = "DATA CFG WEIGHTS", "train {CFG} {DATA}"
_EVAL = "DATA CFG WEIGHTS", "eval {DATA} " + _MODEL

# Darknet's command: its arguments in order, and our command.
_INSTEAD: dict[tuple[str, ...], tuple[str, str]] = {
    ("detector", "train"): _TRAIN,
    ("detector", "demo"): ("DATA CFG WEIGHTS VIDEO", "detect {VIDEO} " + _MODEL + " --data {DATA}"),
    ("detector", "calc_anchors"): ("DATA", "anchors {DATA}"),
    ("detector", "recall"): _EVAL,
    ("detector", "valid"): ("DATA CFG WEIGHTS", "detect LIST " + _MODEL + " --data {DATA} --conf 0.001 --format coco"),
    ("classifier", "predict"): ("DATA CFG WEIGHTS IMAGE", "classify {IMAGE} " + _MODEL + " --data {DATA}"),
    ("classifier", "train"): _TRAIN,
    ("classifier", "valid"): _EVAL,
    ("detect",): ("CFG WEIGHTS IMAGE", "detect {IMAGE} " + _MODEL),
    ("partial",): ("CFG WEIGHTS", "train YOUR.cfg YOUR.data --weights {WEIGHTS}"),
}
_OPTIONS = {
    "detect": {"-thresh": "--conf", "-out_filename": "-o"},
    "anchors": {"-num_of_clusters": "-k"},
}
_FLAGS_WITH_VALUES = re.compile(
    r"-(thresh|iou_thresh|hier|c|s|i|gpus|points|width|height|num_of_clusters|out|out_filename|prefix|chart|avgframes"
    r"|json_port|mjpeg_port|json_file_output|http_post_host|time_limit_sec|mAP_epochs|top|t)"
)


def refuse_darknet_command(words: Sequence[str]) -> None:
    """Stop with the command to use, if `words` are one of Darknet's that darkparse does not take as it is."""
    known = next((key for key in _INSTEAD if tuple(words[: len(key)]) == key), None)
    if not known or (known == ("detect",) and not "".join(words[1:2]).lower().endswith(".cfg")):
        return
    arguments, flags = _split(words[len(known) :])
    names, template = _INSTEAD[known]
    given = dict(zip(names.split(), arguments, strict=False))
    values = {name: name for name in names.split()} | {"VIDEO": flags.get("-c", "0")} | given
    ours = [word.format_map(values) for word in template.split()]
    ours += [
        word for flag, option in _OPTIONS.get(ours[0], {}).items() if flag in flags for word in (option, flags[flag])
    ]
    if _INSTEAD[known] is _TRAIN and "WEIGHTS" in given:
        ours += ["--weights", given["WEIGHTS"]]
    if known[-1] == "demo" and "-dont_show" not in flags:
        ours.append("--show")
    if known[-1] == "calc_anchors" and {"-width", "-height"} <= set(flags):
        ours += ["--size", f"{flags['-width']}x{flags['-height']}"]
    if "-letter_box" in flags and ours[0] in ("detect", "eval"):
        ours += ["--resize", "letterbox"]
    why = "Training takes the layers that fit from whole weights" if known == ("partial",) else "Here it is spelled"
    raise click.UsageError(f"`{' '.join(known)}` is written as for Darknet. {why}:\n  darkparse {_line(ours)}")


def _split(words: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    arguments, flags, rest = [], {}, iter(words)
    for word in rest:
        if word.startswith("-"):
            flags[word] = next(rest, "") if _FLAGS_WITH_VALUES.fullmatch(word) else ""
        else:
            arguments.append(word)
    return arguments, flags


def _line(words: Sequence[str]) -> str:
    from darkparse.sources.addresses import without_secrets

    return printable(shlex.join(map(without_secrets, words)))

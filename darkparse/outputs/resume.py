"""Continuing a job from its `jsonl` results, which are the only record that it needs."""

import json
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from darkparse.errors import OutputError
from darkparse.outputs.places import absolute
from darkparse.sources.listing import Input

MAX_LINE_BYTES = 200_000_000

_LINE_START = b'{"source": '


def remaining(inputs: Iterable[Input], results: Path) -> list[Input]:
    """The inputs that `results` lacks, each video from its first missing frame. A half-written last line is removed."""
    pictures, next_frames = _done(results) if results.is_file() else (Counter(), {})
    left = []
    for origin in inputs:
        key = absolute(origin.name)
        if pictures[key]:
            pictures[key] -= 1
        else:
            left.append(replace(origin, start=next_frames[key]) if key in next_frames else origin)
    return left


def _done(results: Path) -> tuple[Counter[str], dict[str, int]]:
    pictures: Counter[str] = Counter()
    next_frames: dict[str, int] = {}
    whole = 0
    with results.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), b""), 1):
            # After a power cut, a file can end in zeros.
            if not line.endswith(b"\n") and _LINE_START.startswith(line.rstrip(b"\0")[: len(_LINE_START)]):
                break
            whole += len(line)
            if not line.strip():
                continue
            try:
                record = json.loads(line.decode("utf-8-sig"))
                key = absolute(record["source"])
                if record["frame"] is None:
                    pictures[key] += 1
                else:
                    next_frames[key] = max(next_frames.get(key, 0), int(record["frame"]) + 1)
            except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
                raise OutputError(
                    f"{results}:{number}: this is not a line of darkparse's jsonl results, so the job cannot go on "
                    "from it. Give the file that --results wrote."
                ) from None
    if whole < results.stat().st_size:
        os.truncate(results, whole)
    return pictures, next_frames

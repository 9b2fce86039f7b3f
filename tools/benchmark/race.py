"""Running contenders in turn, so that a machine whose speed drifts treats them alike."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from tools import peers

_SETTLE_SECONDS = 0.05  # thread pools spin for a while after their last job


def words_for(kind, threads, **arguments):
    """The command that starts a function of contender.py, in the environment that it needs."""
    python, who = sys.executable, arguments.get("engine", kind)
    if who.startswith(("opencv", "openvino", "onnxruntime")):
        python = peers.python()
    elif who in ("ncnn", "mnn", "litert"):
        python = peers.mobile_python()
    encoded = json.dumps({"threads": threads, **arguments}, default=str)
    return [str(python), str(Path(__file__).with_name("contender.py")), kind, encoded]


def race(contenders, rounds, copies=None, optional=()):
    """For each name in {name: words}, the figures of its turns. A first turn, which warms it up, is left out.

    A name in `copies` runs as that many processes at once, and its time is for their work together. One that is
    `optional` is left out if it cannot start.
    """
    with ExitStack() as stack:

        def start(name):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
            process = stack.enter_context(subprocess.Popen(contenders[name], **pipes))
            return process if _answer(name, process, name in optional) else None

        teams = {name: [start(name) for _ in range((copies or {}).get(name, 1))] for name in contenders}
        teams = {name: team for name, team in teams.items() if all(team)}
        turns = {name: [] for name in teams}
        for number in range(rounds):
            for name, team in list(teams.items())[:: (-1) ** number]:  # a process gains from memory just freed
                time.sleep(_SETTLE_SECONDS)
                for process in team:
                    process.stdin.write("\n")
                answers = [_answer(name, process) for process in team]
                turns[name].append(answers[0] | {"ms": 1 / sum(1 / answer["ms"] for answer in answers)})
        return turns


def _answer(name, process, is_optional=False):
    for line in process.stdout:
        if line.startswith("{"):  # some engines print what they find
            return json.loads(line)
    (print if is_optional else sys.exit)(f"{name} failed; see above.")

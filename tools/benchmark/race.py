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
    python = peers.python() if kind.startswith(("opencv", "openvino", "onnxruntime")) else sys.executable
    encoded = json.dumps({"threads": threads, **arguments}, default=str)
    return [str(python), str(Path(__file__).with_name("contender.py")), kind, encoded]


def race(contenders, rounds):
    """For each name in {name: words}, the figures of its turns. A first turn, which warms it up, is left out."""
    with ExitStack() as stack:
        processes = {}
        for name, words in contenders.items():
            process = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
            processes[name] = stack.enter_context(process)
            _answer(name, process)
        turns = {name: [] for name in contenders}
        for _ in range(rounds):
            for name, process in processes.items():
                time.sleep(_SETTLE_SECONDS)
                process.stdin.write("\n")
                turns[name].append(_answer(name, process))
        return turns


def _answer(name, process):
    return json.loads(process.stdout.readline() or sys.exit(f"{name} failed; see above."))

"""As under `gunicorn --preload`: a process that holds a model forks, and the child goes on with it."""

import os
import subprocess
import sys

import pytest

from tests import spots

AFTER_THE_FIRST_CALL = """
import os, signal, sys
import darkparse

model = darkparse.load(sys.argv[1], threads=2, tune=sys.argv[3] == "True")
boxes = list(model.detect(sys.argv[2]))
for use in (lambda: boxes, lambda: model.detect(sys.argv[2]), lambda: [*model.stream([sys.argv[2]] * 9)][8].detections):
    if not (child := os.fork()):
        signal.alarm(30)
        sys.exit(list(use()) != boxes)
    print(os.waitpid(child, 0)[1])
"""

DURING_THE_FIRST_CALL = """
import os, signal, sys, threading, time
import darkparse
from darkparse.runtime import runner

def slowly(start):
    return lambda *given, **named: (has_begun.set(), time.sleep(0.2), start(*given, **named))[-1]

signal.alarm(60)
model, has_begun = darkparse.load(sys.argv[1], threads=2, tune=sys.argv[3] == "True"), threading.Event()
runner.fused, runner.Session = slowly(runner.fused), slowly(runner.Session)
first = threading.Thread(target=model.detect, args=[sys.argv[2]])
first.start()
has_begun.wait()
reading, writing = os.pipe()
if not (child := os.fork()):
    signal.alarm(30)
    os.read(reading, 1)  # like a pool's idle worker, it outlives the parent's call
    sys.exit(len(model.detect(sys.argv[2])) != 1)
first.join()
os.write(writing, b".")
print(os.waitpid(child, 0)[1])
"""

DURING_A_STREAM = """
import os, signal, sys, time
import darkparse

model = darkparse.load(sys.argv[1], threads=2, tune=False)
detect = model.detect_batch
model.detect_batch = lambda *given: time.sleep(0.1) or detect(*given)
frames = model.stream([sys.argv[2]] * 200)
next(frames)
if not (child := os.fork()):
    signal.alarm(30)
    sys.exit(frames.close())
print(os.waitpid(child, 0)[1])
"""

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def exit_statuses(script, folder, tune=False):
    words = spots.write_detector(folder), spots.write_image(folder / "a.png", 5), str(tune)
    empty_cache = os.environ | {"DARKPARSE_CACHE": str(folder / "cache")}
    return subprocess.check_output([sys.executable, "-c", script, *words], text=True, env=empty_cache).split()


@pytest.mark.parametrize("tune", [False, True])
def test_a_forked_child_detects_and_exits(here, tune):
    assert exit_statuses(AFTER_THE_FIRST_CALL, here, tune) == ["0"] * 3


@pytest.mark.parametrize("tune", [False, True])
def test_a_fork_during_the_first_call_hangs_neither_child_nor_parent(here, tune):
    assert exit_statuses(DURING_THE_FIRST_CALL, here, tune) == ["0"]


def test_a_child_does_not_wait_for_the_workers_of_its_parents_stream(here):
    assert exit_statuses(DURING_A_STREAM, here) == ["0"]

"""As under `gunicorn --preload`: a process that has run a model forks, and the child goes on with it."""

import os
import subprocess
import sys

import pytest

from tests import spots

SCRIPT = """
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


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("tune", [False, True])
def test_a_forked_child_detects_and_exits(here, tune):
    words = spots.write_detector(here), spots.write_image(here / "a.png", 5), str(tune)
    assert subprocess.check_output([sys.executable, "-c", SCRIPT, *words], text=True).split() == ["0"] * 3

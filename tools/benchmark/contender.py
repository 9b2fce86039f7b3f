"""One contender, in a process of its own: `python contender.py KIND ARGUMENTS_AS_JSON`.

It gets ready, then takes a turn for each line of input and answers with a line of JSON. It also runs in the peers'
environment, so each function imports what it needs.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

IOU = 0.45


def best_call(call):
    """A turn is the quickest of several calls, since the first finds another contender's data in the caches."""

    def turn():
        times = []
        while len(times) < 2 or sum(times) < 0.15:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        return {"ms": 1000 * min(times)}

    return turn


def whole_pass(box_counts):
    """A turn is one pass over all frames, in time a frame."""

    def turn():
        start = time.perf_counter()
        counts = list(box_counts())
        return {"ms": 1000 * (time.perf_counter() - start) / len(counts), "boxes": sum(counts) / len(counts)}

    return turn


def forward(engine, threads, model, size, batch=1, steady=False, **options):
    """The quickest call; or with `steady`, the time an image over a stretch in which others may be running too."""
    import engines
    import numpy as np

    images = np.random.default_rng(0).random((1, 3, size[1], size[0]), np.float32).repeat(batch, 0)
    call = getattr(engines, engine)(model, images, threads, **options)
    outputs = call()
    mean = sum(float(np.abs(np.asarray(output)).sum()) for output in outputs) / sum(
        np.size(output) for output in outputs
    )

    def stretch():
        start, calls = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < 0.4 or calls < 2:
            call()
            calls += 1
        return {"ms": 1000 * elapsed / calls / batch}

    turn = stretch if steady else best_call(call)
    return lambda: turn() | {"mean": mean}


def darkparse_frames(threads, model, size, conf, source, precision=None):
    import darkparse

    network = darkparse.load(model, size=tuple(size), device="cpu", threads=threads, precision=precision)
    source = images_in(source) or source
    return whole_pass(lambda: (len(frame.detections) for frame in network.stream(source, conf, IOU)))


def opencv_frames(threads, model, size, conf, source):
    """The usual script: read a frame, then `DetectionModel.detect`."""
    import cv2
    from engines import opencv_network

    detector = cv2.dnn.DetectionModel(opencv_network(model, threads))
    detector.setInputParams(1 / 255, size, swapRB=True)

    def frames():
        if images := images_in(source):
            yield from map(cv2.imread, images)
            return
        video = cv2.VideoCapture(source)
        while (frame := video.read()[1]) is not None:
            yield frame

    return whole_pass(lambda: (len(detector.detect(frame, conf, IOU)[0]) for frame in frames()))


def images_in(source):
    return [source] if source.endswith(".jpg") else sorted(map(str, Path(source).glob("*.jpg")))


def command(threads, words, cache=None):
    """A whole process, in an empty folder and, unless one is given, cache. Its
    peak memory counts its parent's, so this one stays small."""

    def turn():
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
            start, environment = time.perf_counter(), os.environ | {"DARKPARSE_CACHE": cache or folder}
            process = subprocess.Popen(
                words, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
            _, status, usage = os.wait4(process.pid, 0)
            elapsed = time.perf_counter() - start
            if status:
                log.seek(0)
                sys.exit(log.read())
        return {"ms": 1000 * elapsed, "MB": usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6}

    return turn


if __name__ == "__main__":
    take_turn = globals()[sys.argv[1]](**json.loads(sys.argv[2]))
    print(json.dumps(take_turn()), flush=True)  # warms up, or is the whole job when there is no input
    for _ in sys.stdin:
        print(json.dumps(take_turn()), flush=True)

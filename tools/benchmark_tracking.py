"""The error of counting at lines, on labelled and on generated sequences, and the tracker's time and memory.

python -m tools.benchmark_tracking [--tracks FOLDER] [--peers] [--speed] [--memory FRAMES]

FOLDER holds MOT16 sequences and their `score.py`. `--peers` adds ByteTrack, from `trackers`, with our counter.
"""

import argparse
import runpy
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from darkparse.detection.results import Detections
from darkparse.messages import format_table
from darkparse.tracking.counting import ObjectCounter
from darkparse.tracking.matching import Tracker
from tools import tracking_scenes

EVERY = 1, 3, 6


def as_detections(boxes):
    return Detections(boxes, np.ones(len(boxes), np.float32), np.zeros(len(boxes), np.int64), ["object"])


def our_tracker(fps):
    tracker = Tracker(fps)
    return lambda boxes: tracker.update(as_detections(boxes))


def byte_track(fps):
    import supervision
    from trackers import ByteTrackTracker

    tracker = ByteTrackTracker(frame_rate=fps)

    def update(boxes):
        found = tracker.update(supervision.Detections(boxes, confidence=np.ones(len(boxes), np.float32)))
        return as_detections(found.xyxy).with_columns(track_id=found.tracker_id if len(found) else [])

    return update


def crossings(frames, fps, lines, tracker=our_tracker):
    """For each line, (left, right) or (up, down)."""
    update, counter = tracker(fps), ObjectCounter(lines)
    for number, boxes in enumerate(frames):
        counter.update(update(boxes), number / fps)
    counter.finish()
    counts = counter.counts.get("object", {})
    return np.reshape([counts.get(column, 0) for column in counter.columns[1:]], (-1, 2))


def scene_error(make_scene, seeds, every, tracker=our_tracker):
    wrong = total = 0
    for seed in seeds:
        scene = make_scene(seed)
        frames, truth = tracking_scenes.detected(scene, seed)[::every], tracking_scenes.true_crossings(scene)
        wrong += abs(crossings(frames, tracking_scenes.FPS / every, scene.lines, tracker) - truth).sum()
        total += truth.sum()
    return wrong / total


def labelled_error(folder, sequence, every, tracker=our_tracker):
    """For the sequences whose names start with `sequence`."""
    with TemporaryDirectory() as chosen:
        for path in folder.glob(f"{sequence}*.txt"):
            Path(chosen, path.name).write_bytes(path.read_bytes())
        return runpy.run_path(folder / "score.py")["error"](partial(crossings, tracker=tracker), chosen, every)


def print_errors(folder, tracker):
    errors = {scene.__name__: partial(scene_error, scene, (1, 2, 3)) for scene in tracking_scenes.SCENES}
    if folder:
        names = sorted(path.name.split(".")[0] for path in folder.glob("*.truth.txt"))
        errors |= {name: partial(labelled_error, folder, name) for name in [*names, "MOT"]}
    rows = [[name, *(f"{error(every, tracker):.1%}" for every in EVERY)] for name, error in errors.items()]
    print(format_table([tracker.__name__, *(f"every {every}" for every in EVERY)], rows))


def endless_frames(count, objects):
    """Objects on a grid, which drift right. Each is in view for 200 frames, and a new one then takes its place."""
    random, rows = np.random.default_rng(0), np.arange(objects)
    for frame in range(count):
        corners = np.c_[rows % 10 * 400 + (frame + 7 * rows) % 200 * 1.5, rows // 10 * 100]
        yield as_detections(np.hstack([corners, corners + 40]) + random.normal(0, 1, (objects, 4)))


def endless_counter():
    return ObjectCounter([(200, 0, 200, 1000)], [(100, 0, 250, 0, 250, 1000, 100, 1000)])


def print_speed():
    tracker, counter, moments = Tracker(), endless_counter(), []
    for found in endless_frames(2000, 100):
        start, tracked, middle = time.perf_counter(), tracker.update(found), time.perf_counter()
        counter.update(tracked)
        moments.append((start, middle, time.perf_counter()))
    tracking, counting = 1000 * np.median(np.diff(moments), 0)
    print(f"100 objects, median ms a frame: tracking {tracking:.2f}, counting at a line and a zone {counting:.2f}")


def print_memory(frames):
    tracker, counter = Tracker(), endless_counter()
    for number, found in enumerate(endless_frames(frames, 10), 1):
        counter.update(tracker.update(found))
        if not number % (frames // 10):
            print(f"{number:,} frames, {tracker.next_id - 1:,} tracks: {sys.getallocatedblocks():,} allocated blocks")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tracks", type=Path)
    parser.add_argument("--peers", action="store_true")
    parser.add_argument("--speed", action="store_true")
    parser.add_argument("--memory", type=int)
    options = parser.parse_args()
    if options.speed:
        print_speed()
    elif options.memory:
        print_memory(options.memory)
    else:
        for each in (our_tracker, byte_track)[: 1 + options.peers]:
            print_errors(options.tracks, each)

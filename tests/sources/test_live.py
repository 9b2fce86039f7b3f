import base64
import os
import signal
import socket
import subprocess
import threading
import time
from contextlib import closing, contextmanager
from itertools import count
from queue import Queue

import cv2
import pytest

import darkparse
from darkparse.errors import SourceError, logger
from darkparse.sources import live
from darkparse.sources.listing import Input
from tests import spots
from tests.servers import serving

PASSWORD = "hunter2"


@contextmanager
def camera(connections):
    """An MJPEG stream behind a login. Each connection takes the next of `connections`: a cell, or None to refuse."""
    connections = iter(connections)

    def answer(request):
        if request.headers["Authorization"] != "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode():
            return request.reply(b"", 401, WWW_Authenticate='Basic realm="camera"')
        if (cell := next(connections, None)) is None:
            return request.reply(b"", 503)
        request.reply(b"", Content_Length=None, Content_Type="multipart/x-mixed-replace; boundary=frame")
        jpeg = cv2.imencode(".jpg", spots.spotted(cell))[1].tobytes()
        for _ in range(40):
            request.wfile.write(b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg))
            request.wfile.write(jpeg + b"\r\n")
            time.sleep(0.002)

    with serving(answer) as host:
        yield f"http://me:{PASSWORD}@{host}/video"


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


class Capture:
    """A camera whose frames the test puts in a queue. None ends the connection."""

    origin, fps = Input("0", "camera"), 30

    def __init__(self, *frames):
        self.frames, self.waiting = Queue(), threading.Event()
        for frame in frames:
            self.frames.put(frame)

    def decoded(self):
        while True:
            if self.frames.empty():
                self.waiting.set()
            if (frame := self.frames.get(timeout=10)) is None:
                return
            yield frame

    def pixels(self, frame):
        return frame

    def close(self):
        pass


def test_a_busy_caller_gets_the_newest_frame():
    capture = Capture("first")
    with closing(live.live_frames(capture, 1)) as frames:
        assert next(frames).image == "first"
        assert capture.waiting.wait(10)
        with capture.frames.mutex:
            capture.waiting.clear()
            capture.frames.queue.extend(["old", "old", "newest"])
            capture.frames.not_empty.notify()
        assert capture.waiting.wait(10)
        frame = next(frames)
        capture.frames.put(None)
    assert (frame.image, frame.number) == ("newest", 3)


def test_pauses_double_up_to_a_limit_and_start_again_after_a_frame(monkeypatch):
    attempts, pauses = count(), []

    def reopen(_):
        if (attempt := next(attempts)) not in (3, 5):
            raise SourceError
        return Capture(attempt, None)

    monkeypatch.setattr(live, "FIRST_PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(live, "LONGEST_PAUSE_SECONDS", 0.004)
    monkeypatch.setattr(live, "connect", reopen)
    monkeypatch.setattr(logger, "info", lambda _, *values: pauses.extend(values[1:]))
    with closing(live.live_frames(Capture(None), 1)) as frames:
        next(frame for frame in frames if frame.image == 5)
    assert pauses[:6] == [0.001, 0.002, 0.004, 0.004, 0.001, 0.002]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGTERM to catch")
def test_a_cut_stream_is_picked_up_again_and_its_password_is_shown_nowhere(here):
    cfg = spots.write_detector(here)
    options = ["-m", cfg, "--format", "jsonl", "-o", "out", "--crops", "crops"]
    with camera([1, None, 2]) as url:
        job = subprocess.Popen(
            [*spots.COMMAND, "detect", url, *options], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        watchdog = threading.Timer(60, job.kill)
        watchdog.start()
        lines = []
        for line in job.stdout:
            lines += spots.records(line)
            if lines[-1]["detections"][0]["box"] == spots.box(2):
                break
        job.send_signal(signal.SIGTERM)
        _, messages = job.communicate()
        watchdog.cancel()
    assert [line["detections"][0]["box"] for line in (lines[0], lines[-1])] == [spots.box(1), spots.box(2)]
    numbers = [line["frame"] for line in lines]
    assert numbers == sorted(set(numbers)) and job.returncode == 130
    assert "is not sending" in messages and "is back" in messages
    assert PASSWORD not in f"{lines}{messages}{list(here.rglob('*'))}"
    (video,) = (here / "out").iterdir()
    assert len(spots.read_video(video)[0]) >= len(numbers) and PASSWORD.encode() not in video.read_bytes()


def test_a_silent_camera_is_given_up_on(here, monkeypatch):
    monkeypatch.setattr("darkparse.sources.video.TIMEOUT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as server:
        for scheme in ("rtsp", "http"):
            with pytest.raises(SourceError, match="gives no video"):
                live.connect(Input(f"{scheme}://127.0.0.1:{server.getsockname()[1]}/1", "stream"))


def test_a_wrong_login_and_a_stream_before_other_sources_are_errors(here, capfd):
    model = darkparse.load(spots.write_detector(here))
    with camera([1]) as url:
        with pytest.raises(SourceError, match=r"^http://\*\*\*@.* 401 .* Check the URL, the login"):
            next(model.stream(url.replace("me:", "you:")))
        with pytest.raises(SourceError, match="never ends"):
            next(model.stream([url, "a.jpg"]))
    assert not capfd.readouterr().err

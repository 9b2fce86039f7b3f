"""A job's newest frame and its counts, for a browser.

The job only hands over a reference. Drawing and encoding are done by a viewer's own thread, when it asks.
"""

import base64
import hmac
import ipaddress
import json
import re
import socketserver
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from threading import BoundedSemaphore, Event, Lock, Thread
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit

import numpy as np
from numpy.typing import NDArray

from darkparse.errors import UsageError, logger
from darkparse.outputs.access import KEY_VARIABLE, bound_socket, read_key, url_of
from darkparse.outputs.frame import Frame
from darkparse.sources.opencv import cv2

_LARGEST_SIDE = 1920
_SECONDS_A_FRAME = 1 / 15  # however many watch, no more frames than this are encoded
_MOST_CONNECTIONS = 64
_TIMEOUT_SECONDS = 10


class _Shown(NamedTuple):
    serial: int
    frame: Frame
    draw: Callable[[Frame], NDArray[np.uint8]]
    counts: Mapping[str, Any]


class Preview:
    """Listens within its block, at `PORT` on the loopback interface, or at `HOST:PORT`."""

    def __init__(self, place: int | str) -> None:
        match = re.fullmatch(r"(?:\[?(.+?)\]?:)?([0-9]{1,5})", str(place).strip())
        if not match or int(match[2]) > 65535:
            raise UsageError(f"--preview takes a port, such as 8090, or HOST:PORT, and not '{place}'.")
        self._host, self._port = match[1] or "127.0.0.1", int(match[2])
        self.shown: _Shown | None = None
        self.has_ended, self.closing = False, Event()
        self._jpeg, self._jpeg_serial, self._jpeg_time, self._encoding = b"", 0, 0.0, Lock()

    def __enter__(self) -> Self:
        self.key, remedy = read_key(None), f"Set {KEY_VARIABLE}, or give --preview only a port and use an SSH tunnel."
        listener = bound_socket(
            self._host, self._port, may_be_public=bool(self.key), key_remedy=remedy, option="--preview"
        )
        self.url, self._server = url_of(listener), _Server(listener, self)
        Thread(target=self._server.serve_forever, args=(0.1,), name="darkparse-preview", daemon=True).start()
        logger.info("Preview: %s", self.url)
        return self

    def __exit__(self, *_: object) -> None:
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()
        with self._encoding:  # Python aborts if it exits while a thread is inside OpenCV
            self.shown = None

    def show(self, frame: Frame, draw: Callable[[Frame], NDArray[np.uint8]], counts: Mapping[str, Any]) -> None:
        self.shown = _Shown(self.shown.serial + 1 if self.shown else 1, frame, draw, counts)

    def state(self) -> dict[str, Any]:
        if not (shown := self.shown):
            return {"serial": 0, "ended": self.has_ended}
        about = {name: getattr(shown.frame, name) for name in ("source", "index", "width", "height")}
        return {"serial": shown.serial, "ended": self.has_ended, **about, **shown.counts}

    def jpeg(self) -> bytes:
        """Of the newest frame, or empty before the first."""
        with self._encoding:
            if self.shown and self.shown.serial != self._jpeg_serial:
                time.sleep(max(0, self._jpeg_time + _SECONDS_A_FRAME - time.monotonic()))
                shown, self._jpeg_time = self.shown, time.monotonic()
                image: Any = shown.draw(shown.frame)
                if (scale := _LARGEST_SIDE / max(image.shape)) < 1:
                    size = [max(1, round(scale * side)) for side in image.shape[1::-1]]
                    image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
                self._jpeg = cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, 80))[1].tobytes()
                self._jpeg_serial = shown.serial
            return self._jpeg


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, listener: Any, preview: Preview) -> None:
        super().__init__(listener.getsockname(), _Viewer, bind_and_activate=False)
        self.socket.close()
        self.socket, self.preview, self._places = listener, preview, BoundedSemaphore(_MOST_CONNECTIONS)
        listener.listen()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._places.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            with suppress(OSError):  # the viewer has left, or is too slow
                super().finish_request(request, client_address)
        finally:
            self._places.release()


class _Viewer(BaseHTTPRequestHandler):
    server: _Server
    timeout = _TIMEOUT_SECONDS

    def do_GET(self) -> None:
        preview, path = self.server.preview, self.path.partition("?")[0]
        if preview.key and not hmac.compare_digest(self._given_key(), preview.key.encode()):
            self._reply(401, b"Give the API key as the password, with any user name.")
        elif not (preview.key or self._names_this_machine()):
            self._reply(403, f"Open {preview.url}. Any other name needs {KEY_VARIABLE} to be set.".encode())
        elif path == "/":
            self._reply(200, Path(__file__).with_name("preview.html").read_bytes(), "text/html; charset=utf-8")
        elif path == "/state.json":
            self._reply(200, json.dumps(preview.state()).encode(), "application/json")
        elif path == "/frame.jpg" and (jpeg := preview.jpeg()):
            self._reply(200, jpeg, "image/jpeg")
        elif path == "/stream.mjpg":
            self._stream(preview)
        else:
            self._reply(404, b"There are /, /state.json, /stream.mjpg and, after the first frame, /frame.jpg.")

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _given_key(self) -> bytes:
        """A bearer token, as `serve` takes it, or the password of a login, which browsers and players can send."""
        scheme, _, token = self.headers.get("Authorization", "").partition(" ")
        with suppress(ValueError):
            return base64.b64decode(token).partition(b":")[2] if scheme.lower() == "basic" else token.strip().encode()
        return b""

    def _names_this_machine(self) -> bool:
        """A web page elsewhere can point its own name at the loopback interface, and would then see the camera."""
        with suppress(ValueError):
            host = urlsplit(f"//{self.headers.get('Host', 'localhost')}").hostname or ""
            return host == "localhost" or ipaddress.ip_address(host).is_loopback
        return False

    def _stream(self, preview: Preview) -> None:
        self._reply(200, None, "multipart/x-mixed-replace; boundary=frame")
        while not preview.closing.wait(_SECONDS_A_FRAME):  # also a frame again, which shows when a viewer has left
            if jpeg := preview.jpeg():
                head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
                self.wfile.write(head + jpeg + b"\r\n")

    def _reply(self, status: int, body: bytes | None, kind: str = "text/plain; charset=utf-8") -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Cache-Control", "no-store")
        if status == 401:
            self.send_header("WWW-Authenticate", 'Basic realm="darkparse"')
        if body is not None:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body or b"")

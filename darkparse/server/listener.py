"""Where the server listens, the API key that guards it, and running on uvicorn."""

import asyncio
import ipaddress
import os
import socket
from collections.abc import Callable
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from darkparse.errors import DarkparseError
from darkparse.files.paths import StrPath
from darkparse.files.reading import read_text
from darkparse.server.limits import Limits

KEY_VARIABLE = "DARKPARSE_API_KEY"

_LONGEST_KEY = 1024


def read_key(path: StrPath | None) -> str | None:
    """From a file, or else from the environment. An empty key is an error, never a way to have none."""
    text = os.environ.get(KEY_VARIABLE) if path is None else read_text(path, _LONGEST_KEY)
    if text is None:
        return None
    key = text.strip()
    if not (key and key.isascii() and key.isprintable()):
        raise DarkparseError(
            f"{path or KEY_VARIABLE} must hold a key: one line of ASCII letters, digits and punctuation."
        )
    return key


def bound_socket(host: str, port: int, *, may_be_public: bool) -> socket.socket:
    """A socket that has its address, but refuses connections until it is told to listen."""
    try:
        candidates = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, proto=socket.IPPROTO_TCP)
    except (OSError, UnicodeError):
        raise DarkparseError(
            f"'{host}' is no host name or IP address. Give one of this machine's, or 0.0.0.0 for all."
        ) from None
    family, kind, protocol, _, address = min(candidates, key=lambda one: one[0] != socket.AF_INET)
    if not (may_be_public or ipaddress.ip_address(address[0]).is_loopback):
        raise DarkparseError(
            f"Other machines can reach {host}, so it needs a key. Give --api-key-file or set {KEY_VARIABLE}. "
            "To let in everyone who can reach it, give --no-key."
        )
    listener = socket.socket(family, kind, protocol)  # asyncio turns off Nagle's delay only if the protocol is named
    if os.name == "posix":  # so that a restart need not wait. On Windows it would let two servers share the port
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind(address)
    except OSError as cause:
        listener.close()
        raise DarkparseError(
            f"Cannot listen on {host}, port {port}: {cause.strerror}. Choose another --port or --host."
        ) from None
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def serve(app: ASGIApp, listener: socket.socket, limits: Limits, should_stop: Callable[[], bool]) -> None:
    """Answer on `listener` until `should_stop`, SIGTERM or Ctrl-C, and then finish the requests under way."""

    class Server(uvicorn.Server):
        async def on_tick(self, counter: int) -> bool:
            return await super().on_tick(counter) or should_stop()

    config = uvicorn.Config(
        app,
        http=type("Connection", (_Connection,), {"limits": limits}),
        ws="none",
        lifespan="off",
        workers=1,
        limit_concurrency=limits.connections + 1,
        proxy_headers=False,
        server_header=False,
        access_log=False,
        log_config=None,
        log_level="error",
    )
    Server(config).run([listener])


class _Connection(H11Protocol):
    """Dropped when it is too slow to send its headers or to read a response. uvicorn would wait for ever."""

    limits: Limits
    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._restart_timer()

    def on_response_complete(self) -> None:
        self._restart_timer()
        super().on_response_complete()  # type: ignore[no-untyped-call, unused-ignore]

    def connection_lost(self, exc: Exception | None) -> None:
        if self._timer:
            self._timer.cancel()
        super().connection_lost(exc)

    def _restart_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self.loop.call_later(self.limits.seconds, self._time_is_up)

    def _time_is_up(self) -> None:
        if self.cycle and not self.cycle.response_complete and not self.flow.write_paused:
            self._restart_timer()  # the application has the request, and its own limit for the body
        else:
            self.transport.abort()

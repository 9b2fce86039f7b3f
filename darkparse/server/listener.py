"""Running on uvicorn."""

import asyncio
import socket
from collections.abc import Callable
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from darkparse.server.limits import Limits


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

"""The access log and the Prometheus metrics."""

import time
from collections import Counter as Tally
from datetime import datetime

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.exposition import generate_latest
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from darkparse.errors import logger
from darkparse.messages import counted

_BUCKETS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_LONGEST_PATH = 200


class Monitor:
    """No label is a client's text, so the number of series is bounded."""

    def __init__(self) -> None:
        self._registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self._requests = Counter("darkparse_requests", "Requests answered.", ["model", "status"], registry=own)
        self._detections = Counter("darkparse_detections", "Objects reported.", ["model", "name"], registry=own)
        self._latency = Histogram(
            "darkparse_request_seconds", "Latency of successful detections.", ["model"], buckets=_BUCKETS, registry=own
        )

    def metrics(self) -> Response:
        return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_LATEST)

    async def observe(self, app: ASGIApp, key: str | None, scope: Scope, receive: Receive, send: Send) -> None:
        """Run one request. Its handler may leave `model` and the `names` of its detections in the request's state."""
        started, status = time.perf_counter(), 500

        async def send_and_note(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await app(scope, receive, send_and_note)
        finally:
            self._record(scope, key, status, time.perf_counter() - started)

    def _record(self, scope: Scope, key: str | None, status: int, seconds: float) -> None:
        state = scope.get("state", {})
        model, names = state.get("model", ""), state.get("names")
        self._requests.labels(model, status).inc()
        if names is not None:
            self._latency.labels(model).observe(seconds)
            for name, count in Tally(names).items():
                self._detections.labels(model, name).inc(count)
        # The query and the headers are left out, as they may hold a key.
        path = (scope["path"].replace(key, "***") if key else scope["path"])[:_LONGEST_PATH]
        now, client = datetime.now().astimezone().isoformat(timespec="milliseconds"), scope["client"] or "-"
        found = "" if names is None else f" {model}: {counted(len(names), 'object')}"
        logger.info("%s %s %s %s %d %.1f ms%s", now, client[0], scope["method"], path, status, 1000 * seconds, found)

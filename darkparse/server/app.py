"""The server's routes, which answer as DeepStack and CodeProject.AI do."""

import hmac
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from darkparse.detection.criteria import Criteria
from darkparse.detection.results import Detections
from darkparse.messages import counted
from darkparse.model import Model
from darkparse.outputs.formats import record
from darkparse.server.limits import Limits, Uploads
from darkparse.server.monitoring import Monitor
from darkparse.server.workers import Workers

_LOWEST_CONF = 0.005  # as in Darknet's JSON. At 0, every anchor would give a box for every class
_EDGES = ("x_min", "y_min", "x_max", "y_max")

_Fields = dict[str, str] | None


class Detector:
    """A model that has been warmed up. `criteria` takes a request's threshold, or None for the server's own."""

    def __init__(
        self, model: Model, names: Sequence[str], criteria: Callable[[float | None], Criteria], limits: Limits
    ) -> None:
        self.names, self.criteria, self.default_criteria = names, criteria, criteria(None)
        self.workers = Workers(model, limits)
        self.workers.warm_up(self.default_criteria)


@dataclass(frozen=True)
class Settings:
    """The first detector answers the requests that name none."""

    detectors: Sequence[Detector]
    key: str | None = field(default=None, repr=False)
    max_boxes: int | None = None


class App:
    """An ASGI application. `settings` may be replaced while it runs, and requests under way still finish."""

    def __init__(self, settings: Settings, limits: Limits) -> None:
        self.settings, self._uploads, self._monitor = settings, Uploads(limits), Monitor()
        self._html, self._version = Path(__file__).with_name("page.html").read_bytes(), version("darkparse")
        routes = [
            Route("/v1/vision/detection", self._detect, methods=["POST"]),
            Route("/v1/vision/custom/list", self._list_models, methods=["GET", "POST"]),
            Route("/v1/vision/custom/{name}", self._detect, methods=["POST"]),
            Route("/detect", self._detect, methods=["POST"]),
            Route("/health", self._health),
            Route("/metrics", self._metrics),
            Route("/", self._page),
            *(
                Route(f"/v1/{prefix}/{name}", self._status)
                for prefix in ("status", "server/status")
                for name in ("ping", "version", "updateavailable")
            ),
        ]
        handlers = dict.fromkeys([HTTPException, ClientDisconnect, 500], _error_response)
        self._router = Starlette(routes=routes, exception_handlers=handlers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._monitor.observe(self._router, self.settings.key, scope, receive, send)

    async def _health(self, request: Request) -> Response:
        return JSONResponse({"success": True})

    async def _page(self, request: Request) -> Response:
        """Clients of DeepStack ask for / to see whether it runs, so only a browser gets the page."""
        is_browser = "text/html" in request.headers.get("accept", "")
        response = HTMLResponse(self._html) if is_browser else await self._health(request)
        response.headers["vary"] = "accept"
        return response

    async def _status(self, request: Request) -> Response:
        """One answer holds the fields of CodeProject.AI's ping, version and update check."""
        numbers = dict(zip(("major", "minor", "patch"), map(int, re.findall(r"\d+", self._version)), strict=False))
        return JSONResponse({"success": True, "message": self._version, "version": numbers, "updateAvailable": False})

    async def _metrics(self, request: Request) -> Response:
        self._check_key(request, None)
        return self._monitor.metrics()

    async def _list_models(self, request: Request) -> Response:
        async with self._uploads.read(request) as upload:
            self._check_key(request, upload.fields)
        names = [name for detector in self.settings.detectors for name in detector.names]
        return JSONResponse({"success": True, "models": names})

    async def _detect(self, request: Request) -> Response:
        """A form gets DeepStack's answer, and a plain image gets the record of `detect --format jsonl`."""
        detector = self._detector_named(request.path_params.get("name"))
        request.state.model = detector.names[0] if detector else ""
        async with self._uploads.read(request) as (image, fields):
            self._check_key(request, fields)
            if not detector:  # a client that asks for plates must not get another model's boxes
                raise HTTPException(404, "There is no model of that name. Start the server with -m or --name for it.")
            if image is None:
                raise HTTPException(400, "The form has no image. Send it as a file named image.")
            criteria = _criteria(detector, request, fields)
            frame, *seconds = await detector.workers.detect(image, criteria, request.receive)
        found = frame.detections[: self.settings.max_boxes]
        request.state.names = [box.name for box in found]
        return JSONResponse(record(replace(frame, detections=found)) if fields is None else _deepstack(found, *seconds))

    def _detector_named(self, name: str | None) -> Detector | None:
        detectors = self.settings.detectors
        return next((one for one in detectors if not name or name.casefold() in map(str.casefold, one.names)), None)

    def _check_key(self, request: Request, fields: _Fields) -> None:
        if (key := self.settings.key) is None:
            return
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        given = token.strip() if scheme.lower() == "bearer" else (fields or {}).get("api_key", "")
        if not hmac.compare_digest(given.encode(), key.encode()):
            message = "The key is missing or wrong. Send it as the form's api_key, or as Authorization: Bearer KEY."
            raise HTTPException(401, message, {"www-authenticate": "Bearer"})


def _criteria(detector: Detector, request: Request, fields: _Fields) -> Criteria:
    if fields is None and set(request.query_params) - {"conf"}:
        raise HTTPException(400, "The only setting of a request is conf. Give others when starting the server.")
    text = (fields or {}).get("min_confidence") or request.query_params.get("conf")
    if not text:
        return detector.default_criteria
    with suppress(ValueError):
        if 0 <= float(text) <= 1:
            return detector.criteria(max(float(text), _LOWEST_CONF))
    raise HTTPException(400, "The confidence threshold must be a number from 0 to 1, such as 0.4.")


def _deepstack(found: Detections, inference_seconds: float, total_seconds: float) -> dict[str, Any]:
    """With CodeProject.AI's extra fields. Best first, which Frigate counts on, and in whole pixels."""
    predictions = [
        {
            "label": box.name,
            "confidence": round(box.confidence, 4),
            **dict(zip(_EDGES, map(round, box.xyxy), strict=True)),
        }
        for box in found
    ]
    total = round(1000 * total_seconds)
    return {
        "success": True,
        "predictions": predictions,
        "count": len(predictions),
        "message": f"Found {counted(len(predictions), 'object')}",
        "inferenceMs": round(1000 * inference_seconds),
        "processMs": total,
        "analysisRoundTripMs": total,
        "duration": total,
    }


async def _error_response(request: Request, error: Exception) -> Response:
    """Always JSON, as Frigate parses each response whatever its status."""
    if isinstance(error, HTTPException):
        return JSONResponse({"success": False, "error": error.detail}, error.status_code, error.headers)
    if isinstance(error, ClientDisconnect):
        return Response(status_code=400)  # nobody reads it
    return JSONResponse({"success": False, "error": "The server failed. Its log says why."}, 500)

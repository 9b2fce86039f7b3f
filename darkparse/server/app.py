"""The server's paths: who may ask, and what each request gets."""

import hmac
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from darkparse.detection.criteria import Criteria
from darkparse.model import Model
from darkparse.outputs.formats import record
from darkparse.server import deepstack
from darkparse.server.limits import Limits
from darkparse.server.uploads import Uploads
from darkparse.server.workers import Workers

_LOWEST_CONF = 0.005  # as in Darknet's JSON. At 0, every anchor would give a box for every class


@dataclass(frozen=True)
class Settings:
    """`criteria` takes a request's threshold, or None for the server's own. `names` are the custom-model paths."""

    criteria: Callable[[float | None], Criteria]
    names: Sequence[str]
    key: str | None = field(default=None, repr=False)
    max_boxes: int | None = None
    limits: Limits = field(default_factory=Limits)


def warm_app(model: Model, settings: Settings) -> Starlette:
    """An application whose model has run already."""
    paths = _Paths(model, settings)
    routes = [
        Route("/v1/vision/detection", paths.detect, methods=["POST"]),
        Route("/v1/vision/custom/list", paths.list_models, methods=["GET", "POST"]),
        Route("/v1/vision/custom/{name}", paths.detect_by_name, methods=["POST"]),
        Route("/detect", paths.detect, methods=["POST"]),
        Route("/health", paths.health),
        Route("/", paths.health),
    ]
    return Starlette(routes=routes, exception_handlers=dict.fromkeys([HTTPException, ClientDisconnect, 500], _refusal))


class _Paths:
    def __init__(self, model: Model, settings: Settings) -> None:
        self._settings, self._usual = settings, settings.criteria(None)
        self._uploads, self._workers = Uploads(settings.limits), Workers(model, settings.limits)
        self._workers.warm_up(self._usual)

    async def health(self, request: Request) -> Response:
        return JSONResponse({"success": True})

    async def list_models(self, request: Request) -> Response:
        async with self._uploads.read(request) as upload:
            self._check_key(request, upload.fields)
        return JSONResponse({"success": True, "models": list(self._settings.names)})

    async def detect_by_name(self, request: Request) -> Response:
        """Another model's name is refused: a client that asks for plates must not get this model's boxes."""
        if request.path_params["name"].casefold() not in map(str.casefold, self._settings.names):
            raise HTTPException(404, "There is no model of that name. To answer to it, start the server with --name.")
        return await self.detect(request)

    async def detect(self, request: Request) -> Response:
        """A form gets DeepStack's answer, and a plain image gets the record of `detect --format jsonl`."""
        async with self._uploads.read(request) as (image, fields):
            self._check_key(request, fields)
            if image is None:
                raise HTTPException(400, "The form has no image. Send it as a file named image.")
            criteria = self._criteria(request, fields)
            frame, *seconds = await self._workers.detect(image, criteria, request.receive)
        found = frame.detections[: self._settings.max_boxes]
        is_plain = fields is None
        return JSONResponse(
            record(replace(frame, detections=found)) if is_plain else deepstack.success(found, *seconds)
        )

    def _check_key(self, request: Request, fields: dict[str, str] | None) -> None:
        if self._settings.key is None:
            return
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        given = token.strip() if scheme.lower() == "bearer" else (fields or {}).get("api_key", "")
        if not hmac.compare_digest(given.encode(), self._settings.key.encode()):
            message = "The key is missing or wrong. Send it as the form's api_key, or as Authorization: Bearer KEY."
            raise HTTPException(401, message, {"www-authenticate": "Bearer"})

    def _criteria(self, request: Request, fields: dict[str, str] | None) -> Criteria:
        if fields is None and set(request.query_params) - {"conf"}:
            raise HTTPException(400, "The only setting of a request is conf. Give others when starting the server.")
        text = (fields or {}).get("min_confidence") or request.query_params.get("conf")
        if not text:
            return self._usual
        with suppress(ValueError):
            if 0 <= float(text) <= 1:
                return self._settings.criteria(max(float(text), _LOWEST_CONF))
        raise HTTPException(400, "The lowest confidence must be a number from 0 to 1, such as 0.4.")


async def _refusal(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse(deepstack.failure(error.detail), error.status_code, error.headers)
    if isinstance(error, ClientDisconnect):
        return Response(status_code=400)  # nobody reads it
    return JSONResponse(deepstack.failure("The server failed. Its own output says why."), 500)

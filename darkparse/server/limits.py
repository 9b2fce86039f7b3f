"""How much the server takes on, and reading an upload within that. Nothing is written to disk."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import NamedTuple

from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

_MOST_FIELDS = 32
_LONGEST_FIELD = 4096


@dataclass(frozen=True)
class Limits:
    """docs/serve.md states these figures."""

    upload_bytes: int = 32 << 20
    held_bytes: int = 256 << 20
    """Of all the uploads that are arriving, waiting or being worked on."""
    pixels: int = 64_000_000
    waiting: int = 64
    connections: int = 512
    seconds: float = 10
    """What a client gets for each of: sending its headers, sending its body, and reading the answer."""


class Upload(NamedTuple):
    """`fields` is None for a plain body, and `image` is None for a form without one."""

    image: bytes | None
    fields: dict[str, str] | None


class _FormParser(MultiPartParser):
    spool_max_size = 1 << 62  # the limit on uploads comes first


class Uploads:
    """Counts the bytes that all requests hold. Only the event loop's thread uses it."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._held = limits, 0

    @asynccontextmanager
    async def read(self, request: Request) -> AsyncIterator[Upload]:
        """The upload counts as held until the block ends."""
        size = 0

        async def counted() -> AsyncGenerator[bytes, None]:
            nonlocal size
            async for chunk in request.stream():
                size += len(chunk)
                self._held += len(chunk)
                self._check(size)
                yield chunk

        self._check(int(request.headers.get("content-length", 0)))
        try:
            yield await self._parsed(request, counted())
        finally:
            self._held -= size

    def _check(self, size: int) -> None:
        if size > self._limits.upload_bytes:
            raise HTTPException(413, f"The upload is over the limit of {self._limits.upload_bytes:,} bytes.")
        if self._held > self._limits.held_bytes:
            raise HTTPException(503, "The server holds too many uploads. Try again.")

    async def _parsed(self, request: Request, chunks: AsyncGenerator[bytes, None]) -> Upload:
        try:
            async with asyncio.timeout(self._limits.seconds):
                if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
                    return await _form(request, chunks)
                return Upload(b"".join([chunk async for chunk in chunks]), None)
        except TimeoutError:
            message = f"The upload did not arrive within {self._limits.seconds:g} seconds."
            raise HTTPException(400, message, {"connection": "close"}) from None


async def _form(request: Request, chunks: AsyncGenerator[bytes, None]) -> Upload:
    parser = _FormParser(
        request.headers, chunks, max_files=_MOST_FIELDS, max_fields=_MOST_FIELDS, max_part_size=_LONGEST_FIELD
    )
    try:
        form = await parser.parse()
    except (MultiPartException, ValueError) as cause:
        raise HTTPException(400, f"The form cannot be read: {cause} Send the image as a file named image.") from None
    image = form.get("image")
    content = await image.read() if isinstance(image, UploadFile) else None
    await form.close()
    return Upload(content, {name: value for name, value in form.items() if isinstance(value, str)})

"""Fetching a file over HTTP, and the TLS certificates that images and video are verified against."""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from darkparse.errors import SourceError
from darkparse.files.paths import expanded

TIMEOUT_SECONDS = 20
CERTIFICATE_VARIABLE = "DARKPARSE_CERTIFICATE"
NO_VALID_CERTIFICATE = f"has no valid certificate (for a self-signed one, name its file in {CERTIFICATE_VARIABLE})"

_TLS_PORTS = {"https": 443, "rtsps": 322, "rtmps": 443}
# By the name of requests' exception. Its own messages are not shown, because they quote the URL and its secrets.
_CAUSES = {
    "ChunkedEncodingError": "was cut short",
    "ReadTimeout": "did not answer in time",
    "SSLError": NO_VALID_CERTIFICATE,
}


class Trust(NamedTuple):
    """What a server's certificate is verified against."""

    ca_file: str
    pinned_name: str | None = None  # in a certificate that the user named. A camera's seldom holds its host name


def download(url: str, limit: int, *, video: bool = False, byte_range: str | None = None) -> Iterator[bytes]:
    """A failure is a SourceError whose text completes a sentence that starts with the URL."""
    from importlib.metadata import version

    import requests

    headers = {"User-Agent": f"darkparse/{version('darkparse')}"}  # some hosts turn Python's default one away
    if byte_range:
        headers["Range"] = f"bytes={byte_range}"
    trust, adapter = trust_in(url), requests.adapters.HTTPAdapter()
    if trust.pinned_name is not None:
        adapter.init_poolmanager(1, 1, assert_hostname=False)
    try:
        with requests.Session() as session:
            session.mount("https://", adapter)
            response = session.get(url, headers=headers, timeout=TIMEOUT_SECONDS, stream=True, verify=trust.ca_file)
            with response:
                response.raise_for_status()
                if not video and response.headers.get("Content-Type", "").startswith(("video/", "multipart/")):
                    raise SourceError("answered with video, which only `stream` reads")
                received = 0
                for chunk in response.iter_content(1 << 16):
                    if (received := received + len(chunk)) > limit:
                        raise SourceError(f"sent more than {limit:,} bytes")
                    yield chunk
    except (OSError, ValueError) as cause:
        status = getattr(getattr(cause, "response", None), "status_code", None)
        reason = f"answered with status {status}" if status else _CAUSES.get(type(cause).__name__)
        raise SourceError(reason or "cannot be reached") from None


def trust_in(url: str) -> Trust:
    """The user's certificate file if it vouches for this server, and otherwise the bundle that requests would take."""
    if (named := expanded(os.environ.get(CERTIFICATE_VARIABLE, ""))) and _is_tls(url):
        import base64
        import ssl

        try:
            context = ssl.create_default_context(cafile=named)
        except OSError as cause:
            raise SourceError(
                f"cannot be verified, as {CERTIFICATE_VARIABLE} names {named}, which is no PEM file ({cause.strerror})"
            ) from None
        context.check_hostname = False
        try:
            fields, certificate = _certificate_of(url, context)
        except (OSError, ValueError):
            pass
        else:
            with open(named, "rb") as file:  # noqa: PTH123
                is_pinned = base64.b64encode(certificate) in b"".join(file.read().split())
            return Trust(named, _name_in(fields) if is_pinned else None)
    import certifi

    return Trust(os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE") or certifi.where())


def is_certificate_refused(url: str, trust: Trust) -> bool:
    """For a message, as FFmpeg does not say why a connection failed."""
    import ssl

    try:
        if _is_tls(url) and trust.pinned_name is None:
            _certificate_of(url, ssl.create_default_context(cafile=trust.ca_file))
    except (OSError, ValueError) as cause:
        return isinstance(cause, ssl.SSLCertVerificationError)
    return False


def _is_tls(url: str) -> bool:
    return url.partition(":")[0].lower() in _TLS_PORTS


def _certificate_of(url: str, context: Any) -> tuple[dict[str, Any], bytes]:
    """The server's, decoded and as it is stored. Nothing is sent but the handshake."""
    import socket

    parts = urlsplit(url)
    with (
        socket.create_connection((parts.hostname, parts.port or _TLS_PORTS[parts.scheme]), TIMEOUT_SECONDS) as plain,
        context.wrap_socket(plain, server_hostname=parts.hostname) as connection,
    ):
        return connection.getpeercert(), connection.getpeercert(binary_form=True)


def _name_in(certificate: dict[str, Any]) -> str:
    """One that FFmpeg can match, or nothing. An IP address does not count as a common name."""
    names = [value for kind, value in certificate.get("subjectAltName", ()) if kind in ("DNS", "IP Address")]
    common = (value for part in certificate["subject"] for kind, value in part if kind == "commonName")
    return next(iter([*names, *(name for name in common if not name.replace(".", "").isdecimal())]), "")

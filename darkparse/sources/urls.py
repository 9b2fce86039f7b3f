"""URLs, and how to show one without its secrets.

No list of names could cover every camera's way of taking a password, so all that might hold one is masked: the login,
the query, and settings and keys in the path. A digest of what is masked keeps distinct URLs distinct.
It is keyed with a secret of this user's, or whoever saw a name could try guesses of a password against it.
"""

import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Lock

from darkparse.files.paths import cache_folder
from darkparse.sources.suffixes import IMAGE_SUFFIXES, MEDIA_SUFFIXES, suffix_of

_SCHEME = re.compile(r"[\w+.-]+:/+")
# People type passwords unescaped, so a login runs to the last `@`, whatever comes before that.
_LOGIN = re.compile(r"(?s)(?:[^:/]*:.*|(?<=/)[^/]*)(?=@)")
_HOST_AND_PORT = re.compile(r"(?:localhost|[\w-]+\.[\w.-]+|\[[\w:]+\]):\d+/")
_SETTINGS, _QUERY = re.compile(r"[?#;=]"), re.compile(r"\?(?=.*=)")  # the second leaves a pattern such as a?.jpg alone
_TOKEN = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{16,}")
_LONG_RUN = re.compile(r"[A-Za-z0-9_-]{16,}")
_WORD = re.compile(r"(?:h26[45])?(?:[A-Z]?[a-z]{0,14}|[A-Z]{1,8})\d?|\d{1,8}")
_AFTER_A_LOGIN = re.compile(
    r"(?i)(/(?:admin|administrator|root|user|guest|viewer|operator|service|key|token|auth|pass|password|pwd)/)[^/]+"
)
# The folders that cameras have in their paths. Any other may be a password, as in /bob/secret/video.
_USUAL_FOLDER = re.compile(
    r"(?i)\d{1,3}|(?:cam|ch|channels?|h26[45]|live|main|media|mpeg|onvif|profile|streaming|streams?|sub|tracks?"
    r"|unicast|video|[cs])_?\d{0,2}"
)
# Left out of the digest, so that a name outlasts a change of password.
_PASSWORD = re.compile(r"(?i)((?<![a-z])(?:(?:login)?(?:pas|pass|passwd|password|pw|pwd)|u=[^&]{0,99}&p)=)[^&]*")
# Such as ?channel=1&subtype=0. That is no secret, so a camera can have one name on every machine.
_ONLY_SMALL_NUMBERS = re.compile(r"[^?#;=]*\?(?:[A-Za-z_]+=\d{1,2}(?:&|\Z))+")
_DIGEST = re.compile(r"(?<=\*\*\*)(?P<key_mark>[0-9a-f]{4})[0-9a-f]{16}")

_KEY_BYTES = 32
_making_key = Lock()


def is_url(text: str) -> bool:
    return bool(re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", text))


def without_secrets(url: str) -> str:
    """The same for any login. It also takes a mistyped URL, and leaves a path and its own result as they are.

    A name from an earlier release, which masked less, becomes today's.
    """
    if digest := _DIGEST.search(url):
        place = url[: digest.start() - len("***")]
        scheme = _SCHEME.match(place)
        start = scheme.end() if scheme else len(place)
        return (place[:start] + _without_keys(place[start:], url)).removesuffix("***") + url[len(place) :]
    start = scheme.end() if (scheme := _SCHEME.match(url)) else 0
    end = _login_end(url, start)
    login, rest = url[start:end], url[end:]
    # What follows a slash in a login may be the host and a path that has an `@` in it.
    doubtful = login[login.partition("/")[0].rfind("@") + 1 :] if "/" in login else ""
    opener = _SETTINGS if is_url(url) or login else _QUERY
    settings = opener.search(url, end - len(doubtful))
    shown = url[end : settings.end() if settings else None]  # nothing, where the `@` may lie in the query
    if is_url(url):
        shown = _without_keys(_without_tokens(shown), url)
    name = url[:start] + ("***" if login else "") + shown
    if shown == rest and not doubtful:
        return name
    hidden = _PASSWORD.sub(r"\1", doubtful + rest)
    is_harmless = not doubtful and "***" not in shown and _ONLY_SMALL_NUMBERS.fullmatch(hidden)
    key = b"" if is_harmless else _key()
    return f"{name.removesuffix('***')}***{_mark(key)}{_digest(key, hidden)[:16]}"


def without_digest(name: str) -> str:
    return _DIGEST.sub("", name)


def is_named_with_another_key(name: str) -> bool:
    """If so, the same URL has another name here."""
    digest = _DIGEST.search(name := without_secrets(name))
    if digest and digest["key_mark"] == _mark(b""):  # from 0.2.0, if today's name has a key masked in its path
        return "***" in name[: digest.start() - len("***")].partition("://")[2].partition("/")[2]
    return bool(digest and digest["key_mark"] != _mark(_key()))


def key_path() -> Path:
    return cache_folder() / "address.key"


def _key() -> bytes:
    with _making_key:
        return _key_at(key_path())


@cache
def _key_at(path: Path) -> bytes:
    """Made at first need. One that cannot be kept lasts as long as this process."""
    key = os.urandom(_KEY_BYTES)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        # Appending lets processes that start together agree on the first one's key, and mends an empty file.
        if not path.exists() or path.stat().st_size < _KEY_BYTES:
            with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(key)
        key = path.read_bytes()[:_KEY_BYTES]
    return key


def _mark(key: bytes) -> str:
    """Tells one key from another."""
    return _digest(key, "")[:4]


def _digest(key: bytes, text: str) -> str:
    import hmac

    return hmac.digest(key, text.encode(errors="replace"), "sha256").hex()


def _login_end(url: str, start: int) -> int:
    if _HOST_AND_PORT.match(url, start) and _is_media_file(url):
        return start
    return login.end() if (login := _LOGIN.match(url, start)) else start


def _is_media_file(url: str) -> bool:
    return suffix_of(url.partition("?")[0]) in MEDIA_SUFFIXES


def _without_tokens(place: str) -> str:
    """In the path, except for the name of an image or video."""
    host, slash, path = place.partition("/")
    name_at = path.rfind("/") + 1 if _is_media_file(path) else len(path)
    return host + slash + _TOKEN.sub("***", path[:name_at]) + path[name_at:]


def _without_keys(place: str, url: str) -> str:
    """Long runs that are not words, such as UUIDs, and folders that may be a password. An image keeps its name."""
    host, slash, path = place.partition("/")
    name_at = path.rfind("/") + 1 if suffix_of(path.partition("?")[0]) in IMAGE_SUFFIXES else len(path)
    masked = _LONG_RUN.sub(lambda run: run[0] if _is_words(run[0]) else "***", slash + path[:name_at])
    masked = _AFTER_A_LOGIN.sub(r"\1***", masked)
    if url.lower().startswith(("rtsp", "rtmp")):  # over HTTP, a folder is far more often just a folder
        parts = masked.split("/")
        parts[2:-1] = [part if not part or _USUAL_FOLDER.fullmatch(part) else "***" for part in parts[2:-1]]
        masked = "/".join(parts)
    return host + masked + path[name_at:]


def _is_words(run: str) -> bool:
    """Such as front_door_camera_2, but not groups of four, in which stream keys are written."""
    pieces = re.split("[_-]", run)
    return all(map(_WORD.fullmatch, pieces)) and any(len(piece) != 4 for piece in pieces)

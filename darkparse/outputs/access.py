"""Where a server listens, and the API key that guards it. `serve` and `--preview` follow the same rules."""

import ipaddress
import os
import socket

from darkparse.errors import DarkparseError
from darkparse.files.paths import StrPath
from darkparse.files.reading import read_text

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


def bound_socket(host: str, port: int, *, may_be_public: bool, key_remedy: str, option: str) -> socket.socket:
    """A socket that has its address, but refuses connections until it is told to listen. `option` gave the address."""
    try:
        candidates = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, proto=socket.IPPROTO_TCP)
    except (OSError, UnicodeError):
        raise DarkparseError(
            f"'{host}' is no host name or IP address. Give one of this machine's, or 0.0.0.0 for all."
        ) from None
    family, kind, protocol, _, address = min(candidates, key=lambda one: one[0] != socket.AF_INET)
    if not (may_be_public or ipaddress.ip_address(address[0]).is_loopback):
        raise DarkparseError(f"Other machines can reach {host}, so it needs a key. {key_remedy}")
    listener = socket.socket(family, kind, protocol)  # asyncio turns off Nagle's delay only if the protocol is named
    if os.name == "posix":  # so that a restart need not wait. On Windows it would let two servers share the port
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind(address)
    except OSError as cause:
        listener.close()
        raise DarkparseError(
            f"Cannot listen on {host}, port {port}: {cause.strerror}. Choose another {option}."
        ) from None
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

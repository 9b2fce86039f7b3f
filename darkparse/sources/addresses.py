"""Network addresses, and how to show one without its secrets."""

import re

_SECRET_SETTING = re.compile(r"(?i)((?:pass|pw|token|key|secret|auth|sig|credential)[\w-]*=)[^&]*")


def is_address(text: str) -> bool:
    return bool(re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", text))


def without_secrets(address: str) -> str:
    """People type passwords unescaped, so a login runs to the last `@`, whatever comes before that."""
    scheme, rest = re.match(r"(?s)([\w+.-]+:/+)?(.*)", address).groups("")  # type: ignore[union-attr]
    login, _, place = _SECRET_SETTING.sub(r"\1***", rest).rpartition("@")
    if not scheme and ":" not in login:
        return address  # a file's name
    if "@" in rest and not login and ":" in rest.partition("/")[0].rstrip("0123456789:"):
        return f"{scheme}***"  # the password itself looked like a setting, and took the `@` with it
    is_login = ":" in login or "/" not in login
    return scheme + (("***@" if is_login else f"{login}@") if login else "") + place

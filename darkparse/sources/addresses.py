"""Network addresses, and how to show one without its secrets."""

import re

# People type passwords unescaped, so a login runs to the last `@`, whatever comes before that.
_LOGIN = re.compile(r"(?s)(?:[\w+.-]+:/+)?+((?:[^:]*:.*|(?<=/)[^/]*)(?=@))")
_SETTING = re.compile(r"(?i)(?:pass|pw|token|key|secret|auth|sig|credential)[\w-]{0,20}=([^&]*)")


def is_address(text: str) -> bool:
    return bool(re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", text))


def without_secrets(address: str) -> str:
    """With `***` for a login, and for the value of each setting whose name suggests a secret."""
    secrets = filter(None, [_LOGIN.match(address), *_SETTING.finditer(address)])
    shown, end = "", -1
    for start, stop in sorted(secret.span(1) for secret in secrets):
        if start > end:
            shown += address[max(end, 0) : start] + "***"
        end = max(end, stop)
    return shown + address[max(end, 0) :]

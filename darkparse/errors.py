"""What darkparse raises about its input. Each message is one line: the place, the cause and the way out."""

import logging
import warnings

logger = logging.getLogger("darkparse")
"""Choices made on the user's behalf, at level INFO. The command prints them to standard error."""


class DarkparseError(Exception):
    """The base of every error that a user's files, options or machine can cause."""


class UsageError(DarkparseError):
    """Options that do not go together."""


class CfgError(DarkparseError):
    """A cfg is malformed, ambiguous or asks for something unsupported."""


class WeightsError(DarkparseError):
    """A weights file is damaged or does not belong to its cfg."""


class ModelError(DarkparseError):
    """A model cannot be found, or cannot do what was asked of it."""


class SourceError(DarkparseError):
    """An image, video or stream cannot be read."""


class DatasetError(DarkparseError):
    """A dataset or one of its labels cannot be used."""


class DeviceError(DarkparseError):
    """The device that was asked for does not work here."""


class OutputError(DarkparseError):
    """A result cannot be written, or writing it would destroy something."""


class DarkparseWarning(UserWarning):
    """Input that works, but is probably not what its author meant."""


def require_fractions(**values: float) -> None:
    for name, value in values.items():
        if not 0 <= value <= 1:
            raise ModelError(f"{name} must be from 0 to 1, not {value}.")


def require_at_least(least: int, **values: int | None) -> None:
    for name, value in values.items():
        if value is not None and value < least:
            raise ModelError(f"{name} must be {least} or more, not {value}.")


def require_package(name: str, purpose: str) -> None:
    """For a package that a server may do without. docs/install.md lists them."""
    from importlib.util import find_spec

    if not find_spec(name):
        raise DarkparseError(f"{purpose} needs the package {name}. Install it, as with `pip install {name}`.")


def warn(message: str) -> None:
    warnings.warn(message, DarkparseWarning, stacklevel=3)

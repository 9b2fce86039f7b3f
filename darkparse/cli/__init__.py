"""The `darkparse` command. Each subcommand is a thin module, which imports the library only once it runs."""

import atexit
import gc
import io
import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from threading import Timer
from typing import Any

import click

from darkparse.cli.darknet_commands import as_our_command, flags_last
from darkparse.cli.terminal import say
from darkparse.errors import DarkparseError, DarkparseWarning, UsageError, logger
from darkparse.files.interruptions import Interruptions

INTERRUPTED = 130

_IMPORTING_SECONDS = 0.4
_COMMANDS = (
    "convert", "detect", "classify", "serve", "inspect", "check", "eval", "anchors", "new", "train", "prune", "pull",
    "bench", "doctor", "detector",
)  # fmt: skip


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


class _Commands(click.Group):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().__call__(*args, **kwargs)
        except Exception as error:
            _show_unexpected(error)
            sys.exit(1)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"darkparse.cli.{cmd_name}").command if cmd_name in _COMMANDS else None

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, flags_last(args))

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        return super().resolve_command(ctx, as_our_command(args))

    def invoke(self, ctx: click.Context) -> Any:
        os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")  # read when OpenCV is imported
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show is no failure
        logger.handlers, logger.propagate = [_Notes()], False
        logger.setLevel(logging.INFO)
        with warnings.catch_warnings():
            warnings.simplefilter("default", DarkparseWarning)
            warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
            try:
                with Interruptions(), _deferred_garbage_collection():
                    return super().invoke(ctx)
            except KeyboardInterrupt:
                ctx.exit(INTERRUPTED)
            except UsageError as error:
                say(f"Error: {error}")
                ctx.exit(2)
            except DarkparseError as error:
                say(f"Error: {error}")
            except BrokenPipeError:
                raise  # click ends quietly
            except OSError as error:
                if not error.strerror:  # a library's own, which says nothing of the user's files
                    raise
                place = f"{_without_urls(str(error.filename))}: " if error.filename else ""
                say(f"Error: {place}{_without_urls(error.strerror)}.")
            except EOFError as error:  # click would take it for Ctrl-D, and say only "Aborted!"
                _show_unexpected(error)
            except MemoryError:
                say("Error: there is not enough memory. Use a smaller size, batch or model.")
        ctx.exit(1)


def _show_unexpected(error: Exception) -> None:
    import traceback

    for line in _without_urls("".join(traceback.format_exception(error))).splitlines():
        say(line)
    say(
        f"Error: this {type(error).__name__} is a fault in darkparse or in a library that it uses. "
        "Please report it, with the lines above and the output of `darkparse doctor`."
    )


def _without_urls(text: str) -> str:
    """A library's message may quote a stream's URL, password and all."""
    return re.sub(r"://.*", "://***", text)


@contextmanager
def _deferred_garbage_collection() -> Iterator[None]:
    """Python searches the libraries' objects for garbage while they are imported and again at exit.

    It finds none, and that takes a fifth of a command on one image.
    """

    def resume() -> None:
        gc.freeze()
        gc.unfreeze()  # which leaves all objects in the oldest generation, where they are seldom looked at
        gc.enable()

    atexit.register(gc.freeze)
    gc.disable()
    timer = Timer(_IMPORTING_SECONDS, resume)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        resume()


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="darkparse")
def main() -> None:
    """Run, convert, evaluate and fine-tune Darknet models.

    \b
    Example:
      darkparse convert yolov2.cfg yolov2.weights
      darkparse detect image.jpg
    """

from __future__ import annotations

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from queue import SimpleQueue
from threading import Thread
from typing import TYPE_CHECKING, Any

import click

from darkparse.cli.options import (
    PATH,
    criteria_options,
    load_announced,
    model_options,
    take_model_options,
    wanted_classes,
)
from darkparse.cli.terminal import say
from darkparse.errors import DarkparseError, UsageError
from darkparse.files.interruptions import Interruptions

if TYPE_CHECKING:
    from darkparse.detection.criteria import Criteria
    from darkparse.model import Model


@click.command()
@click.option("--host", default="127.0.0.1", help="The IP address to listen on. Any but loopback needs a key.")
@click.option("--port", type=click.IntRange(0, 65535), default=5000, help="0 takes any free port.")
@click.option(
    "--api-key-file", type=PATH, metavar="FILE", help="The key that clients must send.  [default: $DARKPARSE_API_KEY]"
)
@click.option("--no-key", is_flag=True, help="Allow any --host without a key.")
@click.option("--name", "aliases", multiple=True, help="Another name for the first model to answer to.")
@click.option("--max-boxes", type=click.IntRange(1), metavar="N", help="Answer with only the best N. Frigate takes 20.")
@criteria_options
@model_options
def command(
    host: str,
    port: int,
    api_key_file: str | None,
    no_key: bool,
    aliases: tuple[str, ...],
    max_boxes: int | None,
    **options: Any,
) -> None:
    """Answer camera software over HTTP, as DeepStack and CodeProject.AI do.

    Repeat -m to serve several models, each under its file's name. SIGHUP reloads the models and the key.

    \b
    Example:
      darkparse serve -m yolov2
      curl --data-binary @dog.jpg http://127.0.0.1:5000/detect
    """
    if not all(map(find_spec, ("starlette", "uvicorn", "python_multipart", "prometheus_client"))):
        raise DarkparseError("serve needs the serve extra. Install darkparse[serve].")
    from darkparse.outputs.access import KEY_VARIABLE, bound_socket, read_key, url_of
    from darkparse.server.limits import Limits
    from darkparse.server.listener import serve

    loading, limits = take_model_options(options), Limits()
    paths = loading.pop("model") or [None]
    if len(paths) > 1 and any(loading[name] for name in ("weights", "names", "data")):
        raise UsageError("--weights, --names and --data describe one model. To serve several, convert each first.")
    if (key := read_key(api_key_file)) and no_key:
        raise click.UsageError("There is both a key and --no-key. Leave one out.")

    def load(key: str | None) -> Settings:
        detectors: list[Detector] = []
        for path in paths:
            model = load_announced(model=path, **loading)
            names = list(dict.fromkeys([model.files.model.stem, *(() if detectors else aliases)]))
            if any(names[0].casefold() == name.casefold() for other in detectors for name in other.names):
                raise UsageError(f"Two models would answer to the name {names[0]}. Rename one of the files.")
            model.settle()
            detectors.append(Detector(model, names, _criteria_of(model, **options), limits))
        return Settings(detectors, key, max_boxes)

    def reload() -> None:
        try:
            app.settings = load(read_key(api_key_file))
            say("Reloaded.")
        except Exception as error:
            say(f"Error: {error} The server goes on as it was.")

    remedy = f"Give --api-key-file or set {KEY_VARIABLE}. To let in everyone who can reach it, give --no-key."
    listener = bound_socket(host, port, may_be_public=bool(key or no_key), key_remedy=remedy, option="--port or --host")
    with listener, Interruptions() as stop:
        hangups = _queued_hangups()
        from darkparse.server.app import App, Detector, Settings

        app = App(load(key), limits)
        # Being told to stop is the way that a server ends, so its status is 0.
        with _calling(reload, hangups), suppress(KeyboardInterrupt), stop.held():
            listener.listen()
            say(f"Listening on {url_of(listener)}")
            serve(app, listener, limits, lambda: stop.requested)


next(option for option in command.params if option.name == "model").multiple = True


def _criteria_of(
    model: Model, conf: dict[str, float], classes: tuple[str, ...], **options: Any
) -> Callable[[float | None], Criteria]:
    wanted = wanted_classes(classes, model.names)
    return lambda asked: model.criteria(conf if asked is None else _as_asked(conf, asked), classes=wanted, **options)


def _as_asked(conf: dict[str, float], asked: float) -> dict[str, float]:
    """Some clients always send a threshold. A class that has its own keeps that as the lowest."""
    return {name: max(least, asked) for name, least in conf.items()} | {"*": asked}


def _queued_hangups() -> SimpleQueue[bool]:
    """Gets True for each SIGHUP. A handler may take no lock, and this queue needs none."""
    hangups = SimpleQueue[bool]()
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, lambda *_: hangups.put(True))
    return hangups


@contextmanager
def _calling(function: Callable[[], None], requests: SimpleQueue[bool]) -> Iterator[None]:
    """Call it once for each request, on a thread of its own."""

    def work() -> None:
        while requests.get():
            function()

    thread = Thread(target=work, name="darkparse")
    thread.start()
    try:
        yield
    finally:
        requests.put(False)
        thread.join()

"""A job on Ray Data. Every machine must see the inputs and the outputs under the same paths."""

from __future__ import annotations

import logging
import os
import pickle
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from darkparse.errors import DarkparseError, DeviceError, SourceError, logger
from darkparse.jobs.protocol import JobModel
from darkparse.jobs.task import FramesOrErrors, FrameTask
from darkparse.outputs.frame import Frame
from darkparse.sources.listing import Input

_IMAGES_A_SHARE = 256
_THREADS_A_WORKER = 4  # each worker holds its own copy of the weights
_SWITCHES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_BACKEND_LOG_LEVEL": "fatal",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would pack up the whole current folder
}


def run_on_ray(
    address: str,
    task: FrameTask,
    model: JobModel,
    inputs: Sequence[Input],
    device: str = "auto",
    threads: int | None = None,
) -> FramesOrErrors:
    """What `task.run` gives, in the same order, but with no pixels. `device` and `threads` are each worker's."""
    if endless := [origin for origin in inputs if origin.kind in ("camera", "stream")]:
        raise SourceError(f"{endless[0].name} is a stream, which cannot be shared out. Run it without --ray.")
    with _connected(address) as ray:
        machines = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]
        gpus = device != "cpu" and any("GPU" in machine for machine in machines)
        smallest = min((int(machine["CPU"]) for machine in machines), default=1)
        threads = min(threads or max(1, min(_THREADS_A_WORKER, smallest // 2)), smallest)
        places = [min(m["CPU"] // threads, m.get("GPU", 0) if gpus else m["CPU"]) for m in machines]
        workers = max(1, min(int(sum(places)), len(inputs)))
        shares = _shares(inputs, max(1, min(_IMAGES_A_SHARE, len(inputs) // (4 * workers))))
        logger.info("Ray workers: %d, with %d CPU%s each.", workers, threads, " and a GPU" if gpus else "")
        recipe = ray.put((model, device, threads))
        rows = ray.data.from_items([{"inputs": pickle.dumps(one)} for one in shares], override_num_blocks=len(shares))
        results = rows.map(
            _Worker,
            fn_constructor_args=([recipe], task, Path.cwd(), model.precision),
            compute=ray.data.ActorPoolStrategy(size=workers),
            num_cpus=threads,
            num_gpus=int(gpus),
        )
        for row in results.iter_rows():
            for result in pickle.loads(row["results"]):  # written by _Worker, below
                if not isinstance(result, Frame | SourceError):
                    raise result
                yield result


class _Worker:
    """Loads the model once, and then runs one share of the inputs after another."""

    def __init__(self, recipe: list[Any], task: FrameTask, folder: Path, precision: str) -> None:
        self._recipe, self._task, self._folder, self._precision = recipe[0], task, folder, precision
        self._model: JobModel | None = None

    def __call__(self, row: dict[str, bytes]) -> dict[str, bytes]:
        import ray

        results: list[Frame | DarkparseError] = []
        try:
            if not self._model:
                if self._folder.is_dir():
                    os.chdir(self._folder)
                os.environ["DARKPARSE_PRECISION"] = self._precision  # this machine may have another default
                model, device, threads = ray.get(self._recipe)
                self._model = worker_model(model, device, threads, self._precision)
            for result in self._task.run(self._model, [pickle.loads(row["inputs"])]):
                results.append(replace(result, image=np.empty(0, np.uint8)) if isinstance(result, Frame) else result)
        except DarkparseError as error:  # raised by the driver, as one line and in its turn
            results.append(error)
        return {"results": pickle.dumps(results)}


def worker_model(model: JobModel, device: str, threads: int, precision: str) -> JobModel:
    """The driver's model on this machine. It must run in the driver's `precision`, or the results would be mixed."""
    own = model.on_device(device, threads)
    if own.precision != precision:
        raise DeviceError(f"A Ray worker cannot run in {precision} on its {own.device}. Give --precision fp32.")
    return own


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    """Ray, set up for a job and put back afterwards. A program that is connected already keeps its connection."""
    with ExitStack() as stack:
        # Despite its name, that switch keeps a cluster to the loopback interface on any system.
        switches = _SWITCHES | ({"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"} if address == "local" else {})
        for name in switches.keys() - os.environ.keys():
            os.environ[name] = switches[name]
            stack.callback(os.environ.pop, name, None)
        try:
            import ray.data
        except ImportError:
            raise DeviceError(
                "--ray needs Ray. Install darkparse with its extra: darkparse[ray]. "
                "There is no Ray for Intel Macs or Windows on Arm."
            ) from None
        if not ray.is_initialized():
            try:
                ray.init(address, include_dashboard=False, log_to_driver=False, logging_level=logging.CRITICAL)
            except Exception:  # a start that times out raises no narrower kind
                raise DeviceError(
                    f"No Ray cluster answers at {address}. Give HOST:PORT, auto, or local to start one."
                ) from None
            stack.callback(ray.shutdown)
        log, context = logging.getLogger("ray.data"), ray.data.DataContext.get_current()
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.CRITICAL)
        for owner, name, value in (
            (context.execution_options, "preserve_order", True),
            (context, "enable_progress_bars", False),
        ):
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        try:
            yield ray
        except ray.exceptions.RayError as cause:
            raise DeviceError(f"Ray stopped the job: {str(cause).strip().splitlines()[-1]}") from None


def _shares(inputs: Sequence[Input], images_a_share: int) -> list[list[Input]]:
    """Runs of images, and each video on its own."""

    def split(run: list[Input], size: int) -> Iterator[list[Input]]:
        return (run[start : start + size] for start in range(0, len(run), size))

    runs = groupby(inputs, lambda origin: origin.kind == "image")
    return [one for are_images, run in runs for one in split(list(run), images_a_share if are_images else 1)]

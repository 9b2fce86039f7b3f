from __future__ import annotations

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from darkparse.cli.options import FRACTION, load_announced, model_options
from darkparse.cli.terminal import print_table
from darkparse.detection.criteria import DEFAULT_CONF

if TYPE_CHECKING:
    from darkparse.timing import LayerTime


@click.command("bench")
@click.argument("image", required=False)
@model_options
@click.option("--seconds", type=click.FloatRange(0, 3600), default=4.0, help="About how long to measure.")
@click.option("--conf", type=FRACTION, default=DEFAULT_CONF, help="As for detect. More boxes take longer.")
@click.option("--tune/--no-tune", default=True, help="--no-tune times the plain graph, which a short job runs.")
@click.option("--layers", is_flag=True, help="Show each layer's kernel and time, or why it has no kernel.")
@click.option("--format", "form", type=click.Choice(["table", "json"]), default="table")
def command(image: str | None, seconds: float, conf: float, layers: bool, form: str, **options: Any) -> None:
    """Time a model here: each stage, latency and throughput.

    Without a IMAGE it uses a generated 768x576 JPEG.

    \b
    Example:
      darkparse bench -m yolov2.onnx
      darkparse bench street.jpg --size 608x352 --threads 4
      darkparse bench -m codes --layers
    """
    from darkparse.timing import time_layers, time_model

    model = load_announced(**options)
    if layers:
        _print_layers(time_layers(model), form)
        return
    timings = time_model(model, image, seconds, conf)
    if form == "json":
        setting = {"model": model.files.model.name, "size": model.size, "device": model.device}
        click.echo(json.dumps(setting | {"threads": model.threads} | asdict(timings)))
        return
    stages = timings.stages_ms
    times = {
        "Read the {}x{} image".format(*timings.image): stages["read"],
        "Resize": stages["resize"],
        "Network": stages["network"],
        "Boxes and NMS" if model.network.heads else "Ranking": stages["results"],
        "Latency, median": timings.latency_ms,
        "Latency, 95th percentile": timings.latency_p95_ms,
        "First result after loading": timings.first_result_ms,
    }
    rows = [(name, f"{ms:.2f}", "ms") for name, ms in times.items()]
    rows.append(("Throughput", f"{timings.images_per_second:.1f}", "images/s"))
    print_table(["Measure", "Value", "Unit"], rows, left=(0, 2))


def _print_layers(layers: list[LayerTime], form: str) -> None:
    if form == "json":
        click.echo(json.dumps([asdict(layer) for layer in layers]))
        return
    rows = [
        (layer.name, "x".join(map(str, layer.shape)), f"{layer.ms:.3f}", layer.kernel or f"onnxruntime: {layer.reason}")
        for layer in layers
    ]
    rows.append(("Total", "", f"{sum(layer.ms for layer in layers):.3f}", ""))
    print_table(["Node", "Output", "ms", "Kernel"], rows, left=(0, 3))

from __future__ import annotations

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from darkparse.cli.options import FRACTION, PATH, load_announced, model_options
from darkparse.cli.terminal import print_table
from darkparse.detection.criteria import DEFAULT_CONF

if TYPE_CHECKING:
    from darkparse.model import Model
    from darkparse.timing import Comparison, LayerTime


@click.command("bench")
@click.argument("image", required=False)
@model_options
@click.option("--seconds", type=click.FloatRange(0, 3600), default=4.0, help="About how long to measure.")
@click.option("--conf", type=FRACTION, default=DEFAULT_CONF, help="As for detect. More boxes take longer.")
@click.option("--tune/--no-tune", default=True, help="--no-tune times the plain graph, which a short job runs.")
@click.option(
    "--compare", "others", type=PATH, metavar="FILE", multiple=True, help="Compare with this int8 or fp16 file too."
)
@click.option("--layers", is_flag=True, help="Show each layer's kernel and time, or why it has no kernel.")
@click.option("--format", "format_name", type=click.Choice(["table", "json"]), default="table")
def command(
    image: str | None,
    seconds: float,
    conf: float,
    others: tuple[str, ...],
    layers: bool,
    format_name: str,
    **options: Any,
) -> None:
    """Time a model here: each stage, latency and throughput.

    Where int16 can run, it is compared with fp32 in time and in boxes. Without an IMAGE it uses
    a generated 768x576 JPEG.

    \b
    Example:
      darkparse bench -m yolov2.onnx
      darkparse bench street.jpg --size 608x352 --threads 4
      darkparse bench street.jpg -m my.cfg --compare my-int8.onnx
      darkparse bench -m codes --layers
    """
    from darkparse.timing import compare_models, time_layers, time_model

    model = load_announced(**options)
    if layers:
        _print_layers(time_layers(model), format_name)
        return
    timings = time_model(model, image, seconds, conf)
    models = _in_each_precision(model, others, options)
    compared = compare_models(models, image, seconds / 2, conf) if models[1:] else []
    if format_name == "json":
        setting = {"model": model.files.model.name, "size": model.size, "device": model.device}
        click.echo(
            json.dumps(
                setting
                | {"threads": model.threads, "precision": model.precision}
                | asdict(timings)
                | {"precisions": list(map(asdict, compared))}
            )
        )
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
    if compared:
        click.echo()
        _print_comparison(compared, "Boxes" if model.network.heads else "Top classes")


def _in_each_precision(model: Model, others: tuple[str, ...], options: dict[str, Any]) -> list[Model]:
    from darkparse.model import load
    from darkparse.runtime.runner import has_int16

    def like_it(**changes: Any) -> Model:
        return load(**options | changes)

    models = [model]
    if model.body.precision == "fp32" and has_int16(model.device, model.tune):
        models = [model if one == model.precision else like_it(precision=one) for one in ("fp32", "int16")]
    return models + [like_it(model=path, weights=None, precision=None) for path in others]


def _print_comparison(compared: list[Comparison], answers: str) -> None:
    first = compared[0]
    rows = [
        (
            one.model,
            one.precision,
            f"{one.network_ms:.2f}",
            f"{first.network_ms / one.network_ms:.2f}x",
            str(one.answers),
            "" if one is first else str(one.matching),
            "" if one is first or one.score_difference is None else f"{one.score_difference:.4f}",
        )
        for one in compared
    ]
    headings = ["Model", "Precision", "Network, ms", "Speed", answers, f"As in {first.precision}", "Scores move by"]
    print_table(headings, rows, left=(0, 1))


def _print_layers(layers: list[LayerTime], format_name: str) -> None:
    if format_name == "json":
        click.echo(json.dumps([asdict(layer) for layer in layers]))
        return
    rows = [
        (layer.name, "x".join(map(str, layer.shape)), f"{layer.ms:.3f}", layer.kernel or f"onnxruntime: {layer.reason}")
        for layer in layers
    ]
    rows.append(("Total", "", f"{sum(layer.ms for layer in layers):.3f}", ""))
    print_table(["Node", "Output", "ms", "Kernel"], rows, left=(0, 3))

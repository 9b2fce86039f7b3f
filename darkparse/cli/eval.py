from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from darkparse.cli import options
from darkparse.cli.options import FRACTION, SPLITS, dataset_argument, output_options
from darkparse.cli.terminal import print_table, say
from darkparse.detection.criteria import DEFAULT_IOU
from darkparse.errors import ModelError
from darkparse.files.guard import OutputGuard
from darkparse.messages import counted

if TYPE_CHECKING:
    from darkparse.datasets.reader import Split
    from darkparse.datasets.scoring import Scores
    from darkparse.evaluation.review import Accuracy

_SCORING = ("points", "conf", "iou", "hier", "match_iou", "threshold", "tile", "overlap", "overwrite")


def _sizes(text: str) -> list[tuple[int, int]]:
    return [options.parse_size(one) for one in text.split(",")]


@click.command("eval")
@dataset_argument
@options.model_option
@options.weights_option
@options.names_options
@click.option(
    "--size", "sizes", type=_sizes, multiple=True, metavar="WxH", help="Input size. Several are compared: 320,416,608."
)
@options.resize_option
@options.pixel_range_option
@options.precision_option
@options.device_options
@click.option("--split", type=SPLITS, help="The part of the dataset to use.  [default: valid, or VOC's test]")
@click.option("--match-iou", type=FRACTION, default=0.5, help="IoU with the ground truth that a true positive exceeds.")
@click.option("--threshold", type=FRACTION, help="Confidence at which mistakes are counted.  [default: the best F1's]")
@click.option(
    "--points", type=click.Choice([0, 11, 101]), default=0, help="Recalls that AP averages over. 0 is the whole curve."
)
@click.option("--conf", type=FRACTION, default=0.005, help="Lowest confidence that is scored.")
@click.option("--iou", type=FRACTION, default=DEFAULT_IOU, help="Overlap above which NMS drops the weaker box.")
@options.hier_option
@options.tile_options
@click.option("--report", type=options.PATH, metavar="FOLDER", help="Write a page there that shows the mistakes.")
@click.option("--list-files", is_flag=True, help="Add the confusion matrix to the JSON, with each number's files.")
@output_options
def command(
    dataset: str,
    sizes: tuple[list[tuple[int, int]], ...],
    split: Split | None,
    report: str | None,
    list_files: bool,
    format_name: str,
    plot: Path | None,
    **choices: Any,
) -> None:
    """Measure a model's accuracy on labelled images.

    DATASET is a folder, a .data file, a list of images, a YAML, or a COCO, CVAT or TensorFlow annotation file.

    \b
    Example:
      darkparse eval obj.data -m yolo-obj.cfg --report review
      darkparse eval obj.data -m yolo-obj.cfg --size 320,416,512,608
    """
    if list_files and format_name != "json":
        raise click.UsageError("--list-files adds to the JSON. Give --format json too.")
    from darkparse.datasets.reader import read_dataset
    from darkparse.evaluation.evaluate import evaluate, ground_truth

    scoring = {name: choices.pop(name) for name in _SCORING}
    if _is_given("iou") and not _is_given("match_iou"):
        say("--iou is the limit of NMS. The overlap that a true positive needs, Darknet's -iou_thresh, is --match-iou.")
    source = read_dataset(dataset)
    first, *others = dict.fromkeys(size for group in sizes for size in group) or [None]
    model = options.load_announced(size=first, **choices)
    for size in others:
        model.network.resized(size)  # a size that cannot work is refused before any is run
    if plot and not model.network.heads:
        raise ModelError("A classifier has no precision-recall curve. Leave out --plot.")
    truth = ground_truth(model, source, split)
    if plot:
        inputs = [*truth.images, *source.files, *model.files.paths]
        OutputGuard(inputs, scoring["overwrite"]).check(plot, "plot")
    scoring |= {"timed": bool(others), "progress": True}
    if not others:  # a comparison of speeds needs every size tuned alike
        model.settle(None if scoring["tile"] else len(truth))
    results = [evaluate(model, truth, report=report, list_files=list_files, **scoring)]
    results += [evaluate(model.at_size(size or model.size), truth, **scoring) for size in others]
    if format_name == "json":
        figures = [result.as_dict() for result in results]
        click.echo(json.dumps(figures[0] | ({"sizes": figures} if others else {})))
    elif others:
        _print_sizes(results, bool(model.network.heads))
    elif model.network.heads:
        _print_scores(results[0], is_best=scoring["threshold"] is None)
    else:
        _print_classes(results[0])
        click.echo(f"\nThe right class is among the first five in {results[0].top5:.2%}.")
    if plot:
        from darkparse.evaluation.plots import plot_scores

        plot_scores(results, plot)
        say(f"Saved {plot}")


def _is_given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) != ParameterSource.DEFAULT


def _print_classes(result: Scores | Accuracy) -> None:
    from darkparse.evaluation.tables import table_of

    table = table_of(result)
    print_table(table.columns, [*table.present, table.total])


def _print_scores(scores: Scores, is_best: bool) -> None:
    from darkparse.evaluation.tables import conf_option, map_name

    _print_classes(scores)
    rule = f", from {scores.points} points," if scores.points else ""
    click.echo(f"\n{map_name(scores)}{rule} is {scores.map50:.2%} on {counted(scores.images, 'image')}.")
    if absent := [one for one in scores.classes if not one.labels]:
        false_positives = sum(one.fp for one in absent)
        click.echo(
            f"As in Darknet, each class without labels counts as 0 ({len(absent):,} of {len(scores.classes):,}). "
            f"Over the others it is {scores.map50_labelled:.2%}."
            + f" The classes without labels have {false_positives:,} of the FP."
            * bool(false_positives)
        )
    which = "the threshold with the best F1:" if is_best else "the threshold"
    click.echo(f"The columns from precision to IoU are at {which} --conf {scores.threshold}")
    if len(scores.classes) > 1:
        click.echo(f"With each class at its own best: --conf {''.join(conf_option(scores))}")


def _print_sizes(results: list[Any], detector: bool) -> None:
    from darkparse.evaluation.tables import map_name, percent

    figures = (
        {map_name(results[0]): "map50", "mAP@0.5:0.95": "map50_95"} if detector else {"top-1": "top1", "top-5": "top5"}
    )
    rows = [
        [
            "{}x{}".format(*result.size),
            *(percent(getattr(result, name)) for name in figures.values()),
            f"{result.ms_per_image:.1f}",
            f"{1000 / result.ms_per_image:,.0f}",
        ]
        for result in results
    ]
    print_table(["size", *figures, "ms", "FPS"], rows)

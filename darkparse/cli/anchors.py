from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from darkparse.cli.options import PATH, SPLITS, dataset_argument, output_options, size_option
from darkparse.cli.terminal import print_table, say
from darkparse.files.guard import OutputGuard

if TYPE_CHECKING:
    from darkparse.datasets.anchors import Clusters
    from darkparse.datasets.reader import Split


@click.command("anchors")
@dataset_argument
@click.option("-k", type=click.IntRange(1, 100), help="How many anchors.  [default: as many as the cfg has, or 5]")
@click.option("--cfg", type=PATH, metavar="CFG", help="The cfg they are for, which sets the size and the unit.")
@size_option
@click.option("--resize", type=click.Choice(["stretch", "letterbox"]), help="[default: as the cfg says]")
@click.option("--split", type=SPLITS, help="The part of the dataset to use.  [default: train]")
@click.option("--seed", type=click.IntRange(0), default=0, help="Seed of the random starts.")
@click.option("--sweep", is_flag=True, help="Also give mean IoU for k from 1 to 15.")
@output_options
def command(
    dataset: str, split: Split | None, sweep: bool, format_name: str, plot: Path | None, overwrite: bool, **choices: Any
) -> None:
    """Find the anchors that fit a dataset's boxes.

    DATASET is a folder, a .data file, a list of images, a YAML, or a COCO, CVAT or TensorFlow annotation file.

    \b
    Example:
      darkparse anchors obj.data --cfg yolo-obj.cfg --plot anchors.png
    """
    from darkparse.datasets.anchors import cluster_anchors
    from darkparse.datasets.reader import read_dataset

    source = read_dataset(dataset)
    labels = source.boxes(source.split_for("train", split))
    if plot:
        OutputGuard([*labels.images, *source.files, choices["cfg"]], overwrite).check(plot, "plot")
    clusters = cluster_anchors(labels, sweep=sweep or bool(plot), **choices)
    if format_name == "json":
        click.echo(json.dumps(clusters.as_dict()))
    else:
        _print(clusters, sweep)
    if plot:
        from darkparse.evaluation.plots import plot_clusters

        plot_clusters(clusters, plot)
        say(f"Saved {plot}")


def _print(clusters: Clusters, sweep: bool) -> None:
    from darkparse.datasets.anchors import anchors_line

    k, size = len(clusters.anchors), "{}x{}".format(*clusters.size)
    head = "[region], in grid cells" if clusters.unit == "cells" else "[yolo], in pixels"
    click.echo(f"For {head} at {size}:\n{clusters.line}")
    if clusters.current_mean_iou is None:
        click.echo(f"For [yolo], in pixels at {size}:\n{anchors_line(clusters.pixels)}")
    elif k != len(clusters.current):
        masks = ", each mask" if clusters.unit == "pixels" else ""
        say(f"The cfg uses {len(clusters.current)} anchors. For {k}, also change num{masks} and the filters before it.")
    fits = [
        ("these", k, clusters.mean_iou),
        ("the cfg's", len(clusters.current), clusters.current_mean_iou),
        ("Faster R-CNN's", 9, clusters.faster_rcnn_mean_iou),
    ]
    click.echo()
    rows = [[name, count, f"{fit:.3f}"] for name, count, fit in fits if fit is not None]
    print_table([f"on {len(clusters.boxes):,} boxes", "k", "mean IoU"], rows)
    if sweep:
        click.echo()
        print_table(["k", "mean IoU"], ([count, f"{fit:.3f}"] for count, fit in clusters.sweep.items()), left=())

"""The images that `eval --plot` and `anchors --plot` write."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from darkparse.datasets.anchors import Clusters, shape_iou
from darkparse.datasets.scoring import CURVE_RECALLS, Scores
from darkparse.errors import require_package
from darkparse.evaluation.tables import map_name
from darkparse.files.paths import StrPath
from darkparse.files.writing import atomic_path
from darkparse.messages import printable

_CLASSES_NAMED = 20
_BOXES_DRAWN = 20_000
_STYLE: Any = {
    "text.parse_math": False,  # a class called $5 is no formula
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.3,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def plot_scores(results: Sequence[Scores], path: StrPath) -> None:
    """Precision against recall: a curve a class, or with several input sizes a curve a size, and mAP against time."""
    title = f"Precision at IoU {results[0].match_iou:g}"
    with panels(path, 1 if len(results) == 1 else 2) as (curves, *rest):
        curves.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02), title=title)
        if not rest:
            _draw_classes(curves, results[0])
            return
        for scores in results:
            label = "{}x{}".format(*scores.size or "??")
            (line,) = curves.plot(CURVE_RECALLS, scores.curves.mean(0), label=label)
            point = scores.ms_per_image or 0, scores.map50
            rest[0].scatter(*point, color=line.get_color())
            rest[0].annotate(label, point, xytext=(5, 5), textcoords="offset points", fontsize="small")
        curves.legend()
        rest[0].margins(0.15)
        rest[0].set(xlabel="Milliseconds an image", ylabel=map_name(results[0]), title="Accuracy against speed")
        rest[0].yaxis.set_major_formatter("{x:.2%}")


def plot_clusters(clusters: Clusters, path: StrPath) -> None:
    """The boxes, coloured by their anchor, and mean IoU against k."""
    with panels(path, 2) as (sizes, curve):
        boxes = clusters.boxes[:: 1 + len(clusters.boxes) // _BOXES_DRAWN]
        nearest = shape_iou(boxes, clusters.pixels).argmax(1)
        sizes.scatter(*boxes.T, s=8, c=nearest % 10, cmap="tab10", vmin=0, vmax=9, alpha=0.5, lw=0, rasterized=True)
        sizes.scatter(*clusters.pixels.T, s=70, marker="X", color="black", edgecolors="white", label="new anchors")
        if len(clusters.current):
            sizes.scatter(*clusters.current.T, marker="s", facecolors="none", edgecolors="black", label="the cfg's")
        sizes.set(xlabel="Width", ylabel="Height", title="Boxes, in pixels at {}x{}".format(*clusters.size))
        sizes.legend()
        curve.plot(list(clusters.sweep), list(clusters.sweep.values()), marker="o", label="clusters")
        curve.scatter(len(clusters.anchors), clusters.mean_iou, s=90, marker="X", color="black", zorder=3)
        if clusters.current_mean_iou is not None:
            curve.axhline(clusters.current_mean_iou, color="tab:orange", linestyle="--", label="the cfg's")
        curve.axhline(clusters.faster_rcnn_mean_iou, color="grey", linestyle=":", label="Faster R-CNN's nine")
        curve.xaxis.get_major_locator().set_params(integer=True)
        curve.set(xlabel="Anchors (k)", ylabel="Mean IoU", title="Fit against k")
        curve.legend()


def _draw_classes(axes: Any, scores: Scores) -> None:
    labelled = sorted(np.flatnonzero([one.labels for one in scores.classes]), key=lambda at: -scores.classes[at].ap50)
    named = len(labelled) <= _CLASSES_NAMED
    lines = axes.plot(CURVE_RECALLS, scores.curves.mean(0), color="black", linewidth=2.5, zorder=3)
    texts = [f"all classes  {scores.map50:.2%}"]
    for order, at in enumerate(labelled):
        style = {"color": f"C{order}", "linestyle": "-" if order < 10 else "--"} if named else {"color": "0.8"}
        drawn = axes.plot(CURVE_RECALLS, scores.curves[at], linewidth=1, **style)
        if named:
            lines += drawn
            texts.append(f"{printable(scores.classes[at].name)[:30]}  {scores.classes[at].ap50:.2%}")
    axes.legend(lines, texts, title="AP", loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")


@contextmanager
def panels(path: StrPath, count: int) -> Iterator[list[Any]]:
    require_package("matplotlib", "A plot")
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(4 + 4 * count, 5), dpi=120, layout="constrained")
        yield list(figure.subplots(1, count, squeeze=False)[0])
        with atomic_path(path, "plot") as temporary:
            figure.savefig(temporary, format=Path(path).suffix[1:].lower())

"""The forward passes as one chart: how many times as fast as the fastest peer."""

from matplotlib import rc_context
from matplotlib.figure import Figure

from tools.benchmark.report import shown

_PANELS = ("fp32, against the fastest engine in fp32", "int16, against the fastest at its default")


def draw_chart(path, results, untuned):
    """`results` is {(name, size): a Result for each panel}. The nets in `untuned` get a paler colour."""
    rows = sorted(results.items(), key=lambda row: row[1][0].gain)
    figure = Figure((10, 1.1 + 0.28 * len(rows)), layout="constrained", facecolor="white")
    colours = ["#8fbce0" if name in untuned else "#2a6fb0" for (name, _), _ in rows]
    for panel, (axes, title) in enumerate(zip(figure.subplots(1, 2, sharex=True, sharey=True), _PANELS, strict=True)):
        own = [pair[panel] for _, pair in rows]
        bars = axes.barh([name for (name, _), _ in rows], [one.gain for one in own], color=colours)
        texts = [f"{one.gain:.1f}x  {shown(one.ours)} ms, {one.peer.split()[0]} {shown(one.theirs)}" for one in own]
        axes.bar_label(bars, texts, padding=4, fontsize=8.5)
        axes.set(xlim=(0, max(one.gain for _, pair in rows for one in pair) * 2), xticks=[0, 1, 2, 3], title=title)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Times as fast, on two threads. The kernels were not tuned on the paler networks.", fontsize=10)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "darkparse"}):
        figure.savefig(path, metadata={"Date": None})

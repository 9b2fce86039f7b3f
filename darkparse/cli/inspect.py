from __future__ import annotations

from typing import TYPE_CHECKING

import click

from darkparse.cli.options import size_option, weights_option
from darkparse.cli.terminal import print_table
from darkparse.messages import listed, printable

if TYPE_CHECKING:
    from darkparse.darknet.network import Network, PlacedLayer


@click.command("inspect")
@click.argument("model", required=False)
@click.argument("weights_file", metavar="[WEIGHTS]", required=False)
@weights_option
@size_option
def command(model: str | None, weights_file: str | None, weights: str | None, size: tuple[int, int] | None) -> None:
    """Show a model's layers, and whether its weights fit.

    \b
    Example:
      darkparse inspect yolov2.cfg
    """
    from darkparse.darknet.reader import read_network
    from darkparse.darknet.weights import read_header, read_weights
    from darkparse.detection.geometry import choose_resize
    from darkparse.graph.metadata import read_body
    from darkparse.zoo.locate import locate

    files = locate(model, weights or weights_file, download=False)
    if files.converted:
        body, metadata = read_body(files.model)
        _print_network(body.resized(size).network, body.resize)
        _print_fact("Names", listed(body.names, 20))
        _print_fact("File", f"{files.model}: {metadata.get('darkparse_layout')} layout, {body.precision}")
        return
    network = read_network(files.model).resized(size)
    _print_network(network, choose_resize(network))
    if not files.weights:
        _print_fact("Weights", f"none given; they need {4 * network.parameter_count:,} bytes after the header")
        return
    _print_fact("Header", str(read_header(files.weights, network)[0]))
    read_weights(files.weights, network)
    _print_fact("Weights", f"{files.weights} fits")


def _print_network(network: Network, resize: str) -> None:
    from darkparse.darknet.layers.heads import AnchoredHead, Region

    columns = ["#", "section", "settings", "output", "parameters", "GFLOP"]
    print_table(columns, map(_row, network.layers), left=(1, 2))
    click.echo()
    _print_fact("Input", f"{network.input}, {resize}")
    _print_fact("Classes", f"{network.classes:,}")
    _print_fact("Total", f"{network.parameter_count:,} parameters, {network.flops / 1e9:.2f} GFLOP")
    for head, placed in network.heads:
        if isinstance(head, AnchoredHead):
            sizes = ", ".join(f"{width:g},{height:g}" for width, height in head.anchor_sizes)
            _print_fact(
                "Anchors", f"{sizes} (layer {placed.index}, in {'cells' if isinstance(head, Region) else 'pixels'})"
            )


def _row(placed: PlacedLayer) -> list[object]:
    elsewhere = placed.sources != (placed.index - 1,)
    return [
        placed.index,
        placed.layer.names[0],
        f"from {', '.join(map(str, placed.sources))}" if elsewhere else placed.layer.summary(),
        placed.shape,
        f"{placed.parameter_count:,}" if placed.parameter_count else "",
        f"{placed.flops / 1e9:.3f}" if placed.flops else "",
    ]


def _print_fact(name: str, value: str) -> None:
    click.echo(f"{name + ':':9}{printable(value)}")

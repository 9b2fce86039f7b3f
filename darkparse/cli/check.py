from __future__ import annotations

import json
from typing import TYPE_CHECKING

import click

from darkparse.cli.options import PATH, dataset_argument, format_option, size_option
from darkparse.cli.terminal import print_table
from darkparse.errors import logger
from darkparse.messages import counted, listed, printable

if TYPE_CHECKING:
    from darkparse.datasets.checking import Findings

_SHOWN = 10  # of each kind


@click.command("check")
@dataset_argument
@click.option("--cfg", type=PATH, metavar="CFG", help="Also find the boxes that this cfg cannot learn.")
@size_option
@click.option("--all", "show_all", is_flag=True, help=f"List more than the first {_SHOWN} faults of each kind.")
@click.option("--write", type=PATH, metavar="DIR", help="Also copy it to this new folder, in Darknet's label format.")
@format_option
def command(
    dataset: str, cfg: str | None, size: tuple[int, int] | None, show_all: bool, write: str | None, format_name: str
) -> None:
    """Find every fault in a dataset, and count its classes.

    DATASET is a folder, a .data file, a list of images, a YAML, or a COCO, CVAT or TensorFlow annotation file.
    The exit status is 1 if there is a fault.

    \b
    Example:
      darkparse check obj.data --cfg yolo-obj.cfg
    """
    if size and not cfg:
        raise click.UsageError("--size is the input size of a cfg. Give --cfg too.")
    from darkparse.datasets.checking import check_dataset

    findings = check_dataset(dataset, cfg, size=size)
    if format_name == "json":
        click.echo(json.dumps(findings.as_dict()))
    else:
        if findings.pictures:
            _print_classes(findings)
        _print_faults(findings, None if show_all else _SHOWN)
    if write and not any(kind.stops for kind in findings.counts):
        from darkparse.datasets.writer import write_darknet

        write_darknet(dataset, write)
    elif write:
        logger.info(f"Nothing is written to {write} until those are corrected.")
    click.get_current_context().exit(1 if findings.faults else 0)


def _print_classes(findings: Findings) -> None:
    unused = set(findings.unused_classes)
    rows = [
        [name, *(f"{count:,}" for count in labels.values())] for name, labels in findings.classes if name not in unused
    ]
    print_table(["class", *findings.pictures], [*rows, ["images", *(f"{n:,}" for n in findings.pictures.values())]])
    if unused:
        click.echo(printable(f"Classes without a label ({len(unused):,}): {listed(findings.unused_classes, 20)}"))


def _print_faults(findings: Findings, most: int | None) -> None:
    for kind, count in findings.counts.items():
        faults = [fault for fault in findings.faults if fault.kind == kind][:most]
        click.secho(f"\n{kind.heading}: {count:,}", bold=True)
        lines = [fault.summary for fault in faults]
        lines += [f"... and {count - len(faults):,} more{'; --all lists them' * bool(most)}"] * (count > len(faults))
        lines += dict.fromkeys(fault.remedy for fault in faults if fault.remedy)
        click.echo("\n".join(f"  {printable(line)}" for line in lines))
    total, stopping = sum(findings.counts.values()), sum(n for kind, n in findings.counts.items() if kind.stops)
    if total:
        verdict = f"{stopping:,} must be corrected before" if stopping else "None of them stops"
        click.echo(f"\nFound {counted(total, 'fault')}. {verdict} eval, anchors, new or train.")
    else:
        click.echo("\nFound no fault.")

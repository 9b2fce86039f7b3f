from itertools import chain

import click

from darkparse.messages import printable


@click.command("doctor")
@click.option("--device", metavar="NAME", multiple=True, help="Try only this device. May be repeated.")
def command(device: tuple[str, ...]) -> None:
    """Check this installation, and each device against Darknet's recorded answers.

    It reads an image of each format, reads and writes a video, tracks and compiles.
    The report is made to be pasted into a bug report. The status is 1 if something fails or gives wrong answers, or if
    a device that you name is absent.

    \b
    Example:
      darkparse doctor
    """
    from darkparse.doctor import findings

    click.echo(findings.heading())
    is_sound = True
    for finding in chain(findings.installation(), map(findings.device, device or findings.DEVICES)):
        click.echo(printable(f"{finding.subject:12} {finding.state:7} {finding.detail}"))
        is_sound &= finding.state == "ok" or not (finding.is_fault or finding.subject in device)
    click.get_current_context().exit(not is_sound)

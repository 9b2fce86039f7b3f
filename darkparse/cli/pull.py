import click

from darkparse.cli.terminal import print_table
from darkparse.errors import ModelError
from darkparse.messages import printable


@click.command("pull")
@click.argument("names", metavar="[NAME]...", nargs=-1)
def command(names: tuple[str, ...]) -> None:
    """Download official models or backbones and print their paths, or list them.

    \b
    Example:
      darkparse pull
      darkparse pull yolov2
    """
    from darkparse.zoo.official import BACKBONES, MODELS

    weights = {name: model.weights for name, model in MODELS.items()} | BACKBONES
    if not names:
        rows = ([name, f"{file.size / 1e6:.0f} MB", file.at_hand() or "no"] for name, file in weights.items())
        print_table(["name", "size", "downloaded"], rows, left=(0, 2))
    if unknown := [name for name in names if name.lower() not in weights]:
        raise ModelError(f"There is no official model '{unknown[0]}'. The names are {', '.join(weights)}.")
    for name in map(str.lower, names):
        if name in MODELS:
            click.echo(printable(str(MODELS[name].cfg_path())))
        click.echo(printable(str(weights[name].fetch())))

import click

from darkparse.cli.terminal import print_table
from darkparse.errors import ModelError
from darkparse.messages import printable


@click.command("pull")
@click.argument("names", metavar="[NAME]...", nargs=-1)
def command(names: tuple[str, ...]) -> None:
    """Download official models and print their files' paths, or list the models.

    \b
    Example:
      darkparse pull
      darkparse pull yolov2
    """
    from darkparse.zoo.official import MODELS

    if not names:
        weights = {name: model.weights for name, model in MODELS.items()}
        rows = ([name, f"{file.size / 1e6:.0f} MB", file.at_hand() or "no"] for name, file in weights.items())
        print_table(["name", "size", "downloaded"], rows, left=(0, 2))
    if unknown := [name for name in names if name.lower() not in MODELS]:
        raise ModelError(f"There is no official model '{unknown[0]}'. The names are {', '.join(MODELS)}.")
    for model in (MODELS[name.lower()] for name in names):
        for path in (model.cfg_path(), model.weights.fetch()):
            click.echo(printable(str(path)))

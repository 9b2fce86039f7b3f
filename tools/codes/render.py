"""Write the dataset: `python -m tools.codes.render STAGE FOLDER`."""

from pathlib import Path

import click
import cv2

from tools.codes.hard_scenes import HardScenes
from tools.codes.scenes import Scenes
from tools.codes.symbols import NAMES

# A split's seed, its images, and how many textures each unit of share gets. No texture is in two splits.
STAGES = {
    "plain": (Scenes, {"train": (1, 24_000, 60), "valid": (2, 500, 6)}),
    "hard": (HardScenes, {"train": (4, 20_000, 60), "valid": (5, 500, 6)}),
}


def write_split(folder, kind, seed, count, textures_each):
    folder.mkdir(parents=True, exist_ok=True)
    scenes = kind(seed, textures_each)
    for number in range(count):
        image, rows = scenes.render(number)
        cv2.imwrite(str(folder / f"{number:05}.jpg"), image, [cv2.IMWRITE_JPEG_QUALITY, 35 + number % 61])
        lines = ("{} {:.5f} {:.5f} {:.5f} {:.5f}\n".format(*row) for row in rows)
        (folder / f"{number:05}.txt").write_text("".join(lines))


@click.command()
@click.argument("stage", type=click.Choice(STAGES))
@click.argument("folder", type=Path)
def main(stage, folder):
    cv2.setNumThreads(1)
    kind, splits = STAGES[stage]
    for split, settings in splits.items():
        write_split(folder / split, kind, *settings)
    (folder / "classes.names").write_text("\n".join(NAMES) + "\n")


if __name__ == "__main__":
    main()

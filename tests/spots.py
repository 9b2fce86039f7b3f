"""A detector whose answers follow from its weights by hand, and images and videos for it.

It cuts an image into 4 x 4 cells, and gives the box of each cell that holds red (class 0) or blue (class 1).
"""

import json
import sys

import cv2
import numpy as np

from tests.nets import write_model

CFG = """\
[net]
width=32
height=32
channels=3

[maxpool]
size=8
stride=8
padding=0

[convolutional]
filters=7
size=1
activation=linear

[region]
classes=2
num=1
softmax=1
anchors=1,1
"""
CLASSIFIER_CFG = (
    "[net]\nwidth=32\nheight=32\nchannels=3\n[avgpool]\n[convolutional]\nfilters=3\nactivation=linear\n[softmax]\n"
)
WIDTH, HEIGHT = 128, 64
RED, BLUE = (0, 0, 255), (255, 0, 0)
COMMAND = [sys.executable, "-m", "darkparse"]


def write_detector(folder, names="red\nblue\n"):
    biases = [0, 0, 0, 0, -20, 0, 0]
    filters = [[0, 0, 0]] * 4 + [[40, 0, 40], [20, 0, 0], [0, 0, 20]]
    (folder / "spots.names").write_text(names)
    return write_model(folder, CFG, [*biases, *np.ravel(filters)], "spots")


def write_classifier(folder):
    """Its scores are the softmax of an image's mean red, green and blue."""
    (folder / "hues.names").write_text("red\ngreen\nblue\n")
    return write_model(folder, CLASSIFIER_CFG, [0, 0, 0, *np.eye(3).ravel()], "hues")


def box(cell):
    row, column = divmod(cell % 16, 4)
    return [32.0 * column, 16.0 * row, 32.0 * (column + 1), 16.0 * (row + 1)]


def spotted(cell=None, colour=RED):
    image = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    if cell is not None:
        x1, y1, x2, y2 = map(int, box(cell))
        image[y1 + 4 : y2 - 4, x1 + 8 : x2 - 8] = colour
    return image


def write_image(path, cell=None, colour=RED):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(".jpg" if path.suffix == ".jpg" else ".png", spotted(cell, colour))[1])
    return path


def write_images(folder, count):
    """Image N has its spot in cell N."""
    return [write_image(folder / f"{number}.png", number) for number in range(count)]


def write_video(path, count, fps=10, codec="mp4v"):
    """Frame N has its spot in cell N."""
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), fps, (WIDTH, HEIGHT))
    for number in range(count):
        video.write(spotted(number))
    video.release()
    return path


def read_video(path):
    """The frames and the frame rate."""
    video = cv2.VideoCapture(str(path))
    frames = []
    while (frame := video.read()[1]) is not None:
        frames.append(frame)
    return frames, video.get(cv2.CAP_PROP_FPS)


def records(text):
    return [json.loads(line) for line in text.splitlines()]

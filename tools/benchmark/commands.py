"""Commands and Python entry points, each in its own process, on a small and a large input. It needs ../shared.

python -m tools.benchmark.commands [--rounds 3] [--against PYTHON] [--keep FOLDER] [NAME...]
"""

import argparse
import shlex
import shutil
import subprocess
import sys
from functools import partial
from itertools import cycle, islice
from statistics import median

from PIL import Image

from tools.benchmark.material import COCO, DATA, VIDEO, add_keep_option, open_material
from tools.benchmark.race import race, words_for
from tools.benchmark.report import shown

SERVE = """
import re, subprocess, sys, urllib.request
words = sys.executable, "-m", "darkparse", "serve", "--port", "0", "-m", "{cfg}", "--conf", "{conf}"
server = subprocess.Popen(words, stderr=subprocess.PIPE, text=True)
address = next(found[0] for line in server.stderr if (found := re.search("http://[0-9.:]+", line)))
urllib.request.urlopen(address + "/detect", open("{image}", "rb").read())
server.terminate()
server.wait()
"""
DNN = """
import cv2, darkparse.dnn as dnn
model = dnn.DetectionModel(dnn.readNetFromDarknet("{cfg}", "{weights}"))
model.setInputParams(1 / 255, (416, 416), swapRB=True)
model.detect(cv2.imread("{image}"), {conf})
"""
BINDING = """
from darkparse import binding
network, names, _ = binding.load_network("{cfg}", "{data}", "{weights}")
binding.detect_image(network, names, binding.load_image("{image}", 0, 0), {conf})
"""
COMMANDS = {
    "`--help`": "--help",
    "`inspect`": "inspect {cfg}",
    "`convert`": "convert {cfg} -o m.onnx",
    "`convert` to int8": "convert {classifier} -o m.onnx --precision int8 --calibrate {samples}",
    "`convert --compile`": "convert {cfg} -o m.compiled.onnx --compile",
    "`detect`, an image": "detect {image} -m {cfg} --conf {conf}",
    "`detect`, an image in int16": "detect {image} -m {cfg} --conf {conf} --precision int16",
    "`detect --tile`": "detect {image} -m {small_cfg} --tile 640",
    "`detect`, a folder": "detect {folder} -m {small_cfg} --results r.jsonl",
    "`detect`, a folder, drawn": "detect {folder} -m {small_cfg} -o drawn",
    "`detect`, a video, drawn": "detect {video} -m {small_cfg} -o drawn.mp4",
    "`detect --track`": "detect {video} -m {small_cfg} --track",
    "`detect --zone --events`": "detect {video} -m {small_cfg} --zone 0%,0%,50%,0%,50%,100% --events e.jsonl",
    "`detect --skip-still`": "detect {video} -m {small_cfg} --skip-still",
    "`detect --blur`": "detect {video} -m {small_cfg} --blur -o blurred.mp4",
    "`classify`": "classify {few} -m {classifier}",
    "`check`": "check {dataset}",
    "`check --write`": "check {dataset} --write written",
    "`eval`": "eval {dataset} -m {small_cfg}",
    "`eval --report`": "eval {dataset} -m {small_cfg} --report report",
    "`anchors`": "anchors {dataset}",
    "`new`": "new {cfg} --data {dataset} -o new.cfg",
    "`train`, 5 steps": "train {trainable} {dataset} --iterations 5",
    "`prune`, 5 steps": "prune {small_cfg} {dataset} --iterations 5",
    "`detector test`": "detector test {data} {cfg} {weights} {image} -thresh {conf} -dont_show",
    "`detector map`": "detector map {data} {small_cfg}",
    "`doctor`": "doctor",
}
SCRIPTS = {
    "`serve`, to its first answer": SERVE,
    "Python: `load` and `detect`": "import darkparse; darkparse.load('{cfg}').detect('{image}', {conf})",
    "Python: `stream`": "import darkparse; list(map(id, darkparse.load('{small_cfg}').stream('{folder}')))",
    "Python: `dnn`": DNN,
    "Python: `binding`": BINDING,
}


def write_dataset(folder, count):
    """The 128 images over and over. A number after its end keeps each file from being a duplicate."""
    folder.mkdir()
    shutil.copy(COCO / "classes.names", folder)
    for number, labels in enumerate(islice(cycle(sorted((COCO / "labels").iterdir())), count)):
        shutil.copy(labels, folder / f"{number}.txt")
        (folder / f"{number}.jpg").write_bytes((COCO / f"images/{labels.stem}.jpg").read_bytes() + b"%d" % number)
    (folder.parent / "all.txt").write_text("".join(f"{path}\n" for path in folder.glob("*.jpg")))


def inputs(material, is_large):
    """The kernels were tuned on none of these networks, although the detectors have near relatives among those."""
    folder = material.folder / ("large" if is_large else "small")
    name, images = ("yolov3-spp", 2000) if is_large else ("yolo-lite-coco", 8)
    cfg, small_cfg = material.cfg(name), material.cfg("yolo-lite-coco")
    if not folder.exists():
        folder.mkdir()
        with Image.open(DATA / "images/kite.jpg") as image:
            image.resize((6000, 4000) if is_large else (768, 512)).save(folder / "image.jpg")
        size, frames = ("1920x1080", 600) if is_large else ("768x432", 30)
        ffmpeg = ["ffmpeg", "-v", "error", "-ss", "2", "-i", VIDEO, "-s", size, "-frames", str(frames)]
        subprocess.run([*ffmpeg, "-preset", "veryfast", folder / "video.mp4"], check=True)
        write_dataset(folder / "dataset", images)
        (folder / "coco.data").write_text(f"valid=all.txt\nnames={COCO / 'classes.names'}\n")
        new = ["new", material.cfg("yolov3-tiny") if is_large else small_cfg, "--data", folder / "dataset"]
        subprocess.run([sys.executable, "-m", "darkparse", *new, "-o", folder / "new.cfg"], check=True)
    return {
        "cfg": cfg,
        "weights": cfg.with_suffix(".weights"),
        "conf": material.conf(name),
        "small_cfg": small_cfg,
        "classifier": material.cfg("resnet101" if is_large else "tiny"),
        "trainable": folder / "new.cfg",
        "image": folder / "image.jpg",
        "video": folder / "video.mp4",
        "folder": material.images(images),
        "few": material.images(64 if is_large else 1),
        "samples": material.images(8),
        "data": folder / "coco.data",
        "dataset": folder / "dataset",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="only the rows that hold one of these")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--against", metavar="PYTHON", help="an interpreter with another release, timed in turn")
    add_keep_option(parser)
    options = parser.parse_args()
    rows = {name: ["-m", "darkparse", *shlex.split(line)] for name, line in COMMANDS.items()}
    rows |= {name: ["-c", script] for name, script in SCRIPTS.items()}
    pythons = {"this": sys.executable} | ({"other": options.against} if options.against else {})
    with open_material(options.keep) as material:
        sizes = [inputs(material, is_large) for is_large in (False, True)]
        print("| Work | Small | Large |\n|---|---|---|")
        for name, words in rows.items():
            if options.names and not any(wanted in name for wanted in options.names):
                continue
            cells = []
            for values in sizes:
                filled = [word.format(**values) for word in words]
                start = partial(words_for, "command", 0, cache=material.folder / "cache")
                contenders = {who: start(words=[python, *filled]) for who, python in pythons.items()}
                turns = race(contenders, options.rounds, optional={"other"}).values()
                figures = ([median(turn[unit] for turn in taken) for unit in ("ms", "MB")] for taken in turns)
                cells.append(" against ".join(f"{shown(ms / 1000)} s, {size:.0f} MB" for ms, size in figures))
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

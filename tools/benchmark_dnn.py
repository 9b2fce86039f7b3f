"""Time the same cv2.dnn calls on OpenCV 4 and through darkparse.dnn, in turns.

python -m tools.benchmark_dnn [--rounds N] [--threads N]
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from tools.benchmark.contender import best_call

WORK = [
    ("yolov2", (416, 416), 1, ("forward", "detect")),
    ("yolo-fastest-1.1", (320, 320), 1, ("forward", "detect", "read and forward")),
    ("yolo-fastest-1.1", (608, 352), 4, ("forward",)),
    ("yolo-lite-voc", (224, 224), 1, ("forward", "detect", "read and forward")),
    ("yolov4-tiny", (416, 416), 1, ("forward", "detect", "read and forward")),
    ("mnist-lenet", (28, 28), 1, ("read and forward",)),
]


def contender(drop_in, call, cfg, path, size, batch, threads):
    """This also runs in the peers' environment, which has no darkparse."""
    import cv2

    if drop_in:
        from darkparse import dnn

        dnn.install()
    cv2.setNumThreads(threads)
    weights = str(Path(cfg).with_suffix(".weights"))

    def read():
        net = cv2.dnn.readNet(cfg, weights)
        net.setPreferableTarget(cv2.dnn.DNN_TARGET_CPU)
        return net

    def forward(net):
        net.setInput(blob)
        net.forward(net.getUnconnectedOutLayersNames())

    net, image = read(), cv2.imread(path)
    if call == "detect":
        model = cv2.dnn_DetectionModel(net)
        model.setInputParams(1 / 255, size, swapRB=True)
        return best_call(lambda: model.detect(image, 0.5, 0.4))
    blob = cv2.dnn.blobFromImages([image] * batch, 1 / 255, size, swapRB=True)
    return best_call(lambda: forward(net if call == "forward" else read()))


def main():
    from darkparse.runtime.devices import available_threads
    from tools import peers
    from tools.benchmark.material import Material
    from tools.benchmark.race import race
    from tools.benchmark.report import report

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--threads", type=int, default=available_threads())
    options = parser.parse_args()
    print("| Work | darkparse.dnn | Peer | Gain (range) |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        models = Material(Path(folder))
        path = next(models.images(1).iterdir())
        for name, size, batch, calls in WORK:
            cfg = models.cfg(name)
            for call in calls:
                job = [call, str(cfg), str(path), size, batch, options.threads]
                contenders = {
                    label: [python, "-m", "tools.benchmark_dnn", "--contender", json.dumps([label != "OpenCV 4", *job])]
                    for label, python in {"darkparse": sys.executable, "OpenCV 4": peers.python()}.items()
                }
                work = f"{name} at {size[0]}x{size[1]}, {call}" + f" of {batch}" * (batch > 1)
                report(work, race(contenders, options.rounds))


if __name__ == "__main__":
    if sys.argv[1:2] != ["--contender"]:
        sys.exit(main())
    take_turn = contender(*json.loads(sys.argv[2]))
    print(json.dumps(take_turn()), flush=True)
    for _ in sys.stdin:
        print(json.dumps(take_turn()), flush=True)

"""Other programs load what training writes, and find the same boxes."""

import json
import subprocess

import numpy as np
import pytest

import darkparse
from darkparse.detection.nms import corners
from tests import libdarknet
from tests.training.small import HEAD, POOL, REGION, conv, net, write_squares
from tools import peers

pytestmark = pytest.mark.slow

CONF, IOU = 0.3, 0.4  # OpenCV's [region] layer suppresses at 0.4 by itself
PASSTHROUGH = "[route]\nlayers=2\n[reorg]\nstride=2\n[route]\nlayers=-1,4\n"
CFG = (
    net(64, 64, 8, learning_rate=0.003, burn_in=20, max_batches=250, policy="steps", steps=200, scales=0.1)
    + conv(16, stride=2) + POOL + conv(32, stride=2) + POOL + conv(32) + PASSTHROUGH + conv(32) + HEAD + REGION
)  # fmt: skip

OPENCV = """
import json, sys, cv2, numpy as np
net = cv2.dnn.readNetFromDarknet(*sys.argv[1:3])
for tensor in np.load(sys.argv[3]):
    net.setInput(tensor[None])
    rows, found = net.forward(), []
    for k, scores in enumerate(rows[:, 5:].T):
        boxes = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4]])
        kept = cv2.dnn.NMSBoxes(boxes.tolist(), scores.tolist(), *map(float, sys.argv[4:]))
        found += [[*rows[at, :4].tolist(), float(scores[at]), k] for at in kept]
    print(json.dumps(found))
"""


def in_darknet(files, model, tensors):
    settings = model.size, len(model.names), CONF, IOU
    return [libdarknet.ask(libdarknet.detections, files.cfg, files.weights, tensor, *settings) for tensor in tensors]


def in_opencv(files, model, tensors):
    np.save(given := files.folder / "tensors.npy", tensors)
    command = [peers.python(), "-c", OPENCV, files.cfg, files.weights, given, str(CONF), str(IOU)]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    return [np.array(json.loads(line)) for line in lines]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = write_squares(tmp_path_factory.mktemp("squares"))
    (folder / "toy.cfg").write_text(CFG)
    return darkparse.train(folder / "toy.cfg", folder, output=folder / "out").files, sorted(folder.glob("valid/*.png"))


@pytest.mark.parametrize("consumer", [pytest.param(in_darknet, marks=libdarknet.needs_darknet), in_opencv])
def test_the_same_boxes(trained, consumer):
    files, images = trained
    model = darkparse.load(files.onnx)
    tensors = np.stack([model.prepare(image)[0] for image in images])
    for image, rows in zip(images, consumer(files, model, tensors), strict=True):
        ours, rows = model.detect(image, CONF, IOU, clip=False), rows[np.argsort(-rows[:, 4])]
        assert len(ours) > 0 and rows[:, 5].tolist() == ours.class_id.tolist()
        np.testing.assert_allclose(rows[:, 4], ours.confidence, atol=1e-3)
        np.testing.assert_allclose(corners(rows[:, :4]) * 64, ours.xyxy, atol=0.05)

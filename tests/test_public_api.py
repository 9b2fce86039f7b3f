"""The names that users' programs rely on. Whoever changes one here owes the changelog a line."""

import inspect
import re
import subprocess
import sys
from operator import attrgetter

import pytest

import darkparse
import darkparse.datasets.reader
import darkparse.datasets.scoring
from darkparse import binding, dnn
from tools.conformance import ROOT

EXPORTS = """
    load convert evaluate cluster_anchors check_dataset new_cfg train prune
    Model Job Detections Box Prediction Frame Summary Scores ClassScores Accuracy ClassAccuracy
    Clusters Findings Trained Pruned Tracker ObjectCounter Event
    DarkparseError DarkparseWarning CfgError WeightsError ModelError SourceError DatasetError DeviceError OutputError
    UsageError
"""
MEMBERS = {
    "Model": "names size resize precision device threads detect classify stream forward at_size settle",
    "Detections": "xyxy confidence class_id names track_id columns data with_columns join suppress to_dict draw save",
    "Box": "xyxy confidence class_id name track_id",
    "Prediction": "class_id name confidence",
    "Frame": "source index time fps image width height live detections predictions draw",
    "Job": "run summary",
    "Summary": "pictures frames unreadable counts",
    "Scores": "map50 map50_95 map50_labelled match_iou threshold precision recall f1 tp fp fn mean_iou coco classes "
    "ms_per_image best_threshold confusion",
    "ClassScores": "name labels ap50 ap50_95 precision recall f1 tp fp fn mean_iou threshold",
    "Accuracy": "top1 top5 classes confusion",
    "ClassAccuracy": "name images top1",
    "Clusters": "anchors unit line mean_iou current_mean_iou faster_rcnn_mean_iou sweep",
    "Findings": "faults counts pictures classes unused_classes",
    "Trained": "files best",
    "Pruned": "files before after labelled speedup",
}
# Those before the star may be passed by position, so their order counts too.
PARAMETERS = {
    "load": "model weights * names data size resize device threads tune pixel_range precision",
    "Model.detect": "image conf iou * classes hier clip tile overlap",
    "Model.classify": "image top",
    "Model.stream": "source conf iou * classes hier clip tile overlap top every track on_error",
    "Model.forward": "batch",
    "Model.at_size": "size",
    "Model.settle": "pictures",
    "Detections.suppress": "iou * across_classes",
    "Detections.draw": "image * labels line_width blur pixel_range",
    "Detections.save": "path image * labels line_width blur pixel_range overwrite",
    "Frame.draw": "* labels line_width blur",
    "Job": "sources * conf iou hier classes tile overlap top every skip_still track lines zones roi events results "
    "format coco_ids error_lines output crops best_crop show preview "
    "labels line_width blur resume overwrite ray ray_device ray_threads",
    "Job.run": "model * on_frame on_error progress settle interruptions",
    "convert": "cfg weights output * names data size resize layout dynamic conf iou nms hier consumer precision "
    "calibrate pixel_range compile target threads overwrite show",
    "evaluate": "model dataset * split points conf iou hier tile overlap match_iou threshold darknet_counts report "
    "list_files overwrite timed progress",
    "check_dataset": "dataset cfg * size",
    "cluster_anchors": "dataset k cfg * size resize split seed sweep",
    "new_cfg": "base data output * weights names size iterations batch k overwrite",
    "train": "cfg dataset * weights names output iterations valid patience pixel_range freeze seed resume overwrite "
    "engine device threads",
    "prune": "cfg dataset * weights names speedup output iterations valid pixel_range seed resume overwrite device "
    "threads",
    "datasets.reader.read_dataset": "path",
    "datasets.scoring.score": "labels detections sizes * points coco match_iou threshold",
}
DROP_INS = {
    dnn: "install readNet readNetFromDarknet NMSBoxes Net Layer Model DetectionModel ClassificationModel",
    binding: "load_network load_net load_net_custom load_meta network_width network_height set_gpu free_network_ptr "
    "make_image copy_image_from_bytes load_image letterbox_image IMAGE free_image detect_image detect predict_image "
    "predict_image_letterbox get_network_boxes do_nms_sort remove_negatives decode_detection free_detections classify "
    "print_detections draw_boxes bbox2points class_colors",
}
PROGRAM = """\
import numpy as np
import darkparse

model = darkparse.load("codes", size="416x416").at_size(np.int64(320))
found = model.detect(b"", conf={"qr": 0.6}, classes=[np.int64(0)], tile=(600, 400))
with open("a.jpg", "rb") as file:
    names: list[str] = [box.name for box in model.detect(file, np.float32(0.5))]
darkparse.laod("codes")  # wrong
model.detect("a.jpg", confidence=0.5)  # wrong
found[found.confidence > 0.5].xywh  # wrong
next(iter(found)).label  # wrong
model.classify("a.jpg")[0].score  # wrong
next(model.stream(0, track=True)).detections.tracker_id  # wrong
darkparse.evaluate(model, "obj.data").mAP  # wrong
darkparse.cluster_anchors("obj.data").anchor  # wrong
darkparse.check_dataset("obj.data").fault  # wrong
darkparse.train("my.cfg", "obj.data").wieghts  # wrong
darkparse.Job("a.jpg").run(model).frmaes  # wrong
darkparse.convert("my.cfg").sufix  # wrong
"""


def test_exports():
    assert sorted(darkparse.__all__) == sorted(EXPORTS.split())
    assert all(callable(getattr(darkparse, name)) for name in darkparse.__all__)


@pytest.mark.parametrize("name", MEMBERS)
def test_members(name):
    owner = darkparse.load("codes") if name == "Model" else getattr(darkparse, name)  # some are set as it loads
    assert set(MEMBERS[name].split()) <= {*dir(owner), *inspect.get_annotations(getattr(darkparse, name))}


@pytest.mark.parametrize("module", DROP_INS, ids=attrgetter("__name__"))
def test_drop_ins(module):
    assert set(DROP_INS[module].split()) <= set(module.__all__) & set(vars(module))


@pytest.mark.parametrize("name", PARAMETERS)
def test_parameters(name):
    parameters = inspect.signature(attrgetter(name)(darkparse)).parameters.values()
    positional, _, by_name = PARAMETERS[name].partition("*")
    own = [one for one in parameters if one.name != "self"]
    assert [one.name for one in own if one.kind != one.KEYWORD_ONLY] == positional.split()
    assert {one.name for one in own if one.kind == one.KEYWORD_ONLY} == set(by_name.split())


@pytest.mark.slow
def test_a_type_checker_finds_each_misspelt_name_and_nothing_else(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", tmp_path / "program.py"]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    faulted = set(map(int, re.findall(r"program\.py:(\d+): error", report)))
    assert faulted == {number for number, line in enumerate(PROGRAM.splitlines(), 1) if "# wrong" in line}, report

"""The lines that AlexeyAB's Darknet prints. Scripts parse them, so even their spaces are kept."""

from __future__ import annotations

from typing import TYPE_CHECKING

from darkparse.darknet.layers.heads import GaussianYolo, Region, Yolo
from darkparse.darknet.network import Network
from darkparse.detection.results import Detections
from darkparse.messages import printable

if TYPE_CHECKING:
    from darkparse.datasets.scoring import Scores

PROMPT = "Enter Image Path: "

_LAYER_TYPES: dict[type, int] = {Region: 27, Yolo: 28, GaussianYolo: 29}
_PLACE = "\t(left_x: {:4.0f}   top_y: {:4.0f}   width: {:4.0f}   height: {:4.0f})"


def head_lines(network: Network) -> str:
    types = ((placed.index, _LAYER_TYPES.get(type(head))) for head, placed in network.heads)
    return "".join(f" Detection layer: {index} - type = {number} \n" for index, number in types if number)


def image_lines(name: str, seconds: float, found: Detections, places: bool) -> str:
    """Boxes run from left to right."""
    lines = [f"{printable(name)}: Predicted in {1000 * seconds:f} milli-seconds."]
    for (left, top, right, bottom), confidence, _, label in sorted(found, key=lambda box: box.xyxy[0]):
        place = _PLACE.format(left, top, right - left, bottom - top) if places else ""
        lines.append(f"{printable(label)}: {confidence:.0%}{place}")
    return "\n".join(lines) + "\n"


def map_lines(scores: Scores) -> str:
    classes = "".join(
        f"class_id = {number}, name = {printable(one.name)}, ap = {one.ap50 or 0:.2%}   \t "
        f"(TP = {one.tp}, FP = {one.fp}) \n"
        for number, one in enumerate(scores.classes)
    )
    above = f" for conf_thresh = {scores.threshold:.2f},"
    method = f"{scores.points} Recall-points" if scores.points else "Area-Under-Curve for each unique Recall"
    return (
        f"\n detections_count = {scores.detections}, unique_truth_count = {scores.labels}  \n{classes}\n"
        f"{above} precision = {scores.precision:.2f}, recall = {scores.recall:.2f}, F1-score = {scores.f1:.2f} \n"
        f"{above} TP = {scores.tp}, FP = {scores.fp}, FN = {scores.fn}, average IoU = {100 * scores.mean_iou:.2f} % \n"
        f"\n IoU threshold = {100 * scores.match_iou:2.0f} %, used {method} \n"
        f" mean average precision (mAP@{scores.match_iou:.2f}) = {scores.map50:f}, or {100 * scores.map50:.2f} % \n"
    )

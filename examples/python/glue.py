"""What an app adds around a file of the default layout, in NumPy: the resize before it, and NMS after it."""

import json

import numpy as np


def detect(run, metadata, rgb, conf=0.25, iou=0.45):
    """Rows of x1, y1, x2, y2, score and class for a uint8 RGB image. `run` maps the file's input to its output."""
    size, extent = np.array(json.loads(metadata["darkparse_size"])), np.array(rgb.shape[1::-1])
    scaled = size
    if metadata["darkparse_resize"] == "letterbox":
        scaled = np.clip(extent * size[::-1] // extent[::-1], 1, size)
    left, top = (size - scaled) // 2
    canvas = np.full((size[1], size[0], 3), 0.5, np.float32)
    canvas[top : top + scaled[1], left : left + scaled[0]] = resize(rgb, *scaled) / 255
    if metadata["channels"] == "1":
        canvas = canvas @ np.float32([[0.299], [0.587], [0.114]])

    output = run(np.ascontiguousarray(canvas.transpose(2, 0, 1)[None]))[0]  # [4 + classes, candidates]

    classes, candidates = np.nonzero(output[4:] > conf)
    centres = (output[0:2, candidates].T - (size - scaled) / 2) / scaled  # as fractions of the image
    halves = output[2:4, candidates].T / scaled / 2
    rows = np.column_stack([centres - halves, centres + halves, output[4 + classes, candidates], classes])
    rows = suppress(rows, iou, json.loads(metadata["darkparse_nms_exponent"]))
    rows[:, :4] = rows[:, :4].clip(0, 1) * np.tile(extent, 2)
    return rows


def resize(image, width, height):
    """Darknet's bilinear resize, between aligned corners. `cv2.resize` gives somewhat different boxes."""
    for length in (height, width):
        position = np.linspace(0, len(image) - 1, length, dtype=np.float32)
        weight = (position % 1)[:, None, None]
        image = image[np.floor(position).astype(int)] * (1 - weight) + image[np.ceil(position).astype(int)] * weight
        image = image.swapaxes(0, 1)
    return image


def suppress(rows, limit, exponent):
    """Per-class NMS. From YOLOv4 on, cfgs give an `exponent` that spares boxes whose centres lie apart."""
    kept, rows = [], rows[np.argsort(-rows[:, 4], kind="stable")]
    while len(rows):
        kept.append(rows[0])
        start, end = rows[:, 0:2], rows[:, 2:4]
        areas = (end - start).prod(1)
        shared = (np.minimum(end, end[0]) - np.maximum(start, start[0])).clip(0).prod(1)
        overlap = shared / (areas + areas[0] - shared)
        if exponent is not None:
            apart = np.square((start + end - start[0] - end[0]) / 2).sum(1)
            overlap -= (apart / np.square(np.maximum(end, end[0]) - np.minimum(start, start[0])).sum(1)) ** exponent
        rows = rows[1:][((overlap <= limit) | (rows[:, 5] != rows[0, 5]))[1:]]
    return np.array(kept).reshape(-1, 6)


def report(rows, metadata):
    names = json.loads(metadata["darkparse_names"])
    for *box, score, number in rows.tolist():
        print(json.dumps({"class_id": int(number), "name": names[int(number)], "confidence": score, "box": box}))

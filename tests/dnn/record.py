"""A plain OpenCV 4 script that saves what it sees: python record.py OUTPUT.npz IMAGE CFG..."""

import sys
from pathlib import Path

import cv2
import numpy as np

output, path, *cfgs = sys.argv[1:]
image, seen = cv2.imread(path), {}
for cfg in map(Path, cfgs):
    net = cv2.dnn.readNet(str(cfg.with_suffix(".weights")), str(cfg))
    names, heads = net.getLayerNames(), net.getUnconnectedOutLayersNames()
    own = {"names": names, "heads": heads, "ids": net.getUnconnectedOutLayers()}
    own["types"] = [net.getLayer(net.getLayerId(name)).type for name in names]
    if "lenet" in cfg.stem:
        net.setInput(cv2.dnn.blobFromImages([image[:, :, ::-1], image], 1 / 255, (28, 28)))
        own |= {f"layer {name}": net.forward(name) for name in names}
        classifier = cv2.dnn_ClassificationModel(net)
        classifier.setInputParams(1 / 255, (28, 28), (10, 20, 30), True, True)
        own["classified"] = classifier.classify(image)
    else:
        for size, batch in (((416, 416), [image]), ((352, 224), [image, image[:, ::-1], image[::2]])):
            net.setInput(cv2.dnn.blobFromImages(batch, 1 / 255, size, swapRB=True))
            own |= {f"rows {name} {size}": rows for name, rows in zip(heads, net.forward(heads), strict=True)}
        own["rows last"] = net.forward()
        own |= {f"layer {name}": net.forward(name) for name in (names[2], names[-2])}  # activated, and raw
        model = cv2.dnn.DetectionModel(net)
        model.setInputParams(size=(320, 320), scale=1 / 255, swapRB=True)
        for across, iou in ((False, 0), (False, 0.3), (True, 0.3)):
            model.setNmsAcrossClasses(across)
            found = model.detect(image, 0.3, iou)
            if cfg.parent.name == cfg.stem:  # generated weights give thousands of boxes of nearly equal score
                own |= {f"{key} {across} {iou}": part for key, part in zip(("id", "score", "box"), found, strict=True)}
        own["rows without NMS"] = model.predict(image)[-1]
    seen |= {f"{cfg.stem}: {key}": value for key, value in own.items()}
np.savez(output, **seen)

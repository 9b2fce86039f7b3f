"""A script for OpenCV 4's DetectionModel. On OpenCV 5:

python -m darkparse.dnn detection_model.py MODEL.cfg MODEL.weights IMAGE
"""

import sys

import cv2

cfg, weights, image = sys.argv[1:]
net = cv2.dnn.readNet(weights, cfg)
print(list(net.getUnconnectedOutLayersNames()))
model = cv2.dnn_DetectionModel(net)
model.setInputParams(size=(416, 416), scale=1 / 255, swapRB=True)

for class_id, score, box in zip(*model.detect(cv2.imread(image), 0.3, 0.4), strict=True):
    print(class_id, f"{score:.4f}", *box)

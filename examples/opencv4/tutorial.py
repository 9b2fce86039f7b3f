"""A script in the style of the OpenCV 4 tutorials. On OpenCV 5:

python -m darkparse.dnn tutorial.py MODEL.cfg MODEL.weights IMAGE
"""

import sys

import cv2
import numpy as np

cfg, weights, path = sys.argv[1:]
net = cv2.dnn.readNetFromDarknet(cfg, weights)
net.setPreferableBackend(cv2.dnn.DNN_BACKEND_OPENCV)
net.setPreferableTarget(cv2.dnn.DNN_TARGET_CPU)
layer_names = net.getLayerNames()
output_layers = [layer_names[i - 1] for i in net.getUnconnectedOutLayers()]
print(output_layers)

image = cv2.imread(path)
height, width = image.shape[:2]
net.setInput(cv2.dnn.blobFromImage(image, 1 / 255, (416, 416), swapRB=True, crop=False))

boxes, confidences, class_ids = [], [], []
for output in net.forward(output_layers):
    for row in output:
        class_id = np.argmax(row[5:])
        if row[5 + class_id] > 0.3:
            x, y, w, h = row[:4] * [width, height, width, height]
            boxes.append([int(x - w / 2), int(y - h / 2), int(w), int(h)])
            confidences.append(float(row[5 + class_id]))
            class_ids.append(class_id)

for i in cv2.dnn.NMSBoxes(boxes, confidences, 0.3, 0.4):
    print(class_ids[i], f"{confidences[i]:.4f}", *boxes[i])

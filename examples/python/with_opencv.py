"""python with_opencv.py MODEL.onnx IMAGE"""

import sys

import cv2
import onnx
from glue import detect, report

model, image = sys.argv[1:]
net = cv2.dnn.readNetFromONNX(model)
metadata = {entry.key: entry.value for entry in onnx.load(model).metadata_props}  # OpenCV does not show it


def run(images):
    net.setInput(images)
    return net.forward()


report(detect(run, metadata, cv2.imread(image)[:, :, ::-1]), metadata)

"""python with_onnxruntime.py MODEL.onnx IMAGE"""

import sys

import cv2
import onnxruntime
from glue import detect, report

model, image = sys.argv[1:]
session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
metadata = session.get_modelmeta().custom_metadata_map

rgb = cv2.imread(image)[:, :, ::-1]
report(detect(lambda images: session.run(None, {"images": images})[0], metadata, rgb), metadata)

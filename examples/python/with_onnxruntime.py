"""python with_onnxruntime.py MODEL.onnx PICTURE"""

import sys

import cv2
import onnxruntime
from glue import detect, report

model, picture = sys.argv[1:]
session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
metadata = session.get_modelmeta().custom_metadata_map

rgb = cv2.imread(picture)[:, :, ::-1]
report(detect(lambda images: session.run(None, {"images": images})[0], metadata, rgb), metadata)

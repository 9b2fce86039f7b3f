"""python with_openvino.py MODEL.onnx IMAGE"""

import sys

import cv2
import openvino
from glue import detect, report

model, image = sys.argv[1:]
core = openvino.Core()
network = core.read_model(model)
metadata = {key: value.astype(str) for key, value in network.get_rt_info("framework").astype(dict).items()}
compiled = core.compile_model(network, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})  # some CPUs default to bf16

report(detect(lambda images: compiled(images)[0], metadata, cv2.imread(image)[:, :, ::-1]), metadata)

"""For a file of the `raw` layout, after onnx2tf: python with_litert.py MODEL.tflite MODEL.onnx IMAGE"""

import json
import sys

import cv2
import onnx
from ai_edge_litert.interpreter import Interpreter
from glue import detect, report
from raw import decode

converted, model, image = sys.argv[1:]
metadata = {entry.key: entry.value for entry in onnx.load(model).metadata_props}  # onnx2tf does not carry it over
interpreter = Interpreter(converted)
interpreter.allocate_tensors()
outputs = {output["name"]: output["index"] for output in interpreter.get_output_details()}


def run(images):
    """onnx2tf has put the channels last."""
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], images.transpose(0, 2, 3, 1))
    interpreter.invoke()
    heads = [interpreter.get_tensor(outputs[name]) for name in json.loads(metadata["darkparse_heads"])]
    return decode([head[0].transpose(2, 0, 1) for head in heads], metadata)


report(detect(run, metadata, cv2.imread(image)[:, :, ::-1]), metadata)

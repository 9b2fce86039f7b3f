"""For a file of the `raw` layout, after pnnx: python with_ncnn.py MODEL.ncnn.param MODEL.onnx IMAGE"""

import sys

import cv2
import ncnn
import numpy as np
import onnx
from glue import detect, report
from raw import decode

converted, model, image = sys.argv[1:]
metadata = {entry.key: entry.value for entry in onnx.load(model).metadata_props}  # pnnx does not carry it over
net = ncnn.Net()
# By default ncnn works in 16 bits where it can, which is quicker and moves the boxes a little.
net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = net.opt.use_bf16_storage = False
net.load_param(converted)
net.load_model(converted.removesuffix(".param") + ".bin")


def run(images):
    with net.create_extractor() as extractor:
        extractor.input("in0", ncnn.Mat(images[0]).clone())
        heads = [np.array(extractor.extract(f"out{number}")[1]) for number in range(len(net.output_names()))]
    return decode(heads, metadata)


report(detect(run, metadata, cv2.imread(image)[:, :, ::-1]), metadata)

"""Each engine's forward pass, as a call without arguments. Each runs in an environment of its own.

They compute in float32, or with `lower` in what they choose by default. For darkparse that stands for int16.
"""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np


def darkparse(model, images, threads, lower=False):
    import darkparse

    network = darkparse.load(
        model, size=images.shape[:1:-1], device="cpu", threads=threads, precision="int16" if lower else None
    )
    return lambda: network.forward(images)


def onnxruntime(model, images, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, {"images": images})


def openvino(model, images, threads, lower=False, quantize=False):
    sys.modules["openvino_telemetry"] = None  # OpenVINO then does without it
    import openvino

    core = openvino.Core()
    (network := core.read_model(model)).reshape(list(images.shape))
    if quantize:
        import nncf

        network = nncf.quantize(network, nncf.Dataset([images]), subset_size=1)
    settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    settings |= {} if lower else {"INFERENCE_PRECISION_HINT": "f32"}
    settings["ENABLE_CPU_PINNING"] = False  # or copies of one thread each would all take the first core
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return lambda: list(request.infer(images, share_inputs=True, share_outputs=True).values())


def opencv_network(model, threads):
    import cv2

    cv2.setNumThreads(threads)
    return cv2.dnn.readNetFromDarknet(model, str(Path(model).with_suffix(".weights")))


def opencv(model, images, threads):
    network = opencv_network(model, threads)
    heads = network.getUnconnectedOutLayersNames()
    return lambda: network.setInput(images) or network.forward(heads)


def ncnn(model, images, threads, lower=False):
    import ncnn

    stem = Path(model).with_name(Path(model).stem.replace("-", "_"))
    if not Path(f"{stem}.ncnn.bin").exists():
        converter = Path(find_spec("pnnx").origin).with_name("pnnx")
        subprocess.run([converter, model, "fp16=0"], cwd=stem.parent, capture_output=True, check=True)
    network = ncnn.Net()
    network.opt.num_threads = threads
    if not lower:
        network.opt.use_fp16_packed = network.opt.use_fp16_storage = network.opt.use_fp16_arithmetic = False
        network.opt.use_bf16_storage = False
    if network.load_param(f"{stem}.ncnn.param") or network.load_model(f"{stem}.ncnn.bin"):
        sys.exit("ncnn cannot load the model")
    image, heads = ncnn.Mat(images[0]).clone(), network.output_names()

    def call():
        with network.create_extractor() as extractor:
            extractor.input("in0", image)
            return [np.asarray(extractor.extract(head)[1]) for head in heads]

    return call


def mnn(model, images, threads, lower=False):
    import _tools  # its `mnnconvert` command would also start a usage logger
    import MNN

    if not (converted := Path(model).with_suffix(".mnn")).exists():
        _tools.mnnconvert(["", "-f", "ONNX", "--modelFile", model, "--MNNModel", str(converted)])
    network = MNN.Interpreter(str(converted))
    session = network.createSession({"numThread": threads} | ({} if lower else {"precision": "high"}))
    network.resizeTensor(entry := network.getSessionInput(session), images.shape)
    network.resizeSession(session)

    def planes(array):
        return MNN.Tensor(array.shape, MNN.Halide_Type_Float, array, MNN.Tensor_DimensionType_Caffe)

    given = planes(images)
    heads = [
        (head, planes(np.zeros(head.getShape(), np.float32))) for head in network.getSessionOutputAll(session).values()
    ]

    def call():
        entry.copyFrom(given)
        network.runSession(session)
        for head, result in heads:
            head.copyToHostTensor(result)
        return [result.getNumpyData() for _, result in heads]

    return call


def litert(model, images, threads):
    """`model` is what onnx2tf made. It takes and gives channels-last."""
    from ai_edge_litert.interpreter import Interpreter

    network, given = Interpreter(model, num_threads=threads), np.ascontiguousarray(images.transpose(0, 2, 3, 1))
    network.allocate_tensors()
    entry, heads = network.get_input_details()[0]["index"], [head["index"] for head in network.get_output_details()]

    def call():
        network.set_tensor(entry, given)
        network.invoke()
        return [network.get_tensor(head) for head in heads]

    return call

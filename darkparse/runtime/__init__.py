"""From an ONNX graph to a fast session."""

import os

# Otherwise onnxruntime stores an identifier for the machine when it is imported, and reports usage to its makers.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

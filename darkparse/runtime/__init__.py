"""From an ONNX graph to a fast session."""

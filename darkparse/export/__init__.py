"""Converting a model to an ONNX file."""

"""Darknet's files: cfg text, typed layers, weights and class names. Knows neither ONNX nor OpenCV."""

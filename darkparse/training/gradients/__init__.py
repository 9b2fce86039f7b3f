"""Reverse-mode differentiation of a training graph into a second graph that plain onnxruntime can run."""

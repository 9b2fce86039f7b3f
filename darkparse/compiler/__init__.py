"""From an ONNX graph to machine code, for inference, training and export alike.

`lower` gives each node a kernel, `schedule` orders the calls and places their buffers, and `codegen` compiles them.
"""

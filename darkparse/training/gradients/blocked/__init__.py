"""The quick way on x86 CPUs: whole layers and their gradients in onnxruntime's blocked layout.

A blocked tensor claims the shape [N, C, H, W] and holds [N, C / block, H, W, block]. `rewrite` moves a training graph
to that layout, with nodes that exist only until the expansions here replace them.
"""

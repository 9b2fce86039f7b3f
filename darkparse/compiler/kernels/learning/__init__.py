"""What training needs beside the kernels of inference: batch norm, the gradients, and a runner for them all.

The gradient of a convolution's input is itself a convolution, and has no kernel here. Sums are never shared between
items: each item writes a `part` of its own, and one kernel adds the parts in order. So no result depends on timing.
"""

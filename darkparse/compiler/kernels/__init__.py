"""Fused layers as machine code, which Python writes for each layer's exact shape.

Start with kernel.py, which says what a kernel is, and elementwise.py, the shortest one.
"""

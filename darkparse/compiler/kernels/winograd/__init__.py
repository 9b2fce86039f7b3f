"""Winograd's convolution for 3x3 windows, which takes up to five times fewer multiplications.

The feature map is cut into tiles. Inputs and weights are both transformed to values at some points, where convolving
is one multiplication a point, and the sums over all channels are transformed back.
"""

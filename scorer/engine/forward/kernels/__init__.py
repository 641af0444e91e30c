"""Triton kernels for a GPU. Each has a plain twin, which start-up compares it with.

A pass's shape reaches them only through tables, so that a CUDA graph can replay any pass. A row of
zeros in a table stands for no work, and pads it to the graph's size.
"""

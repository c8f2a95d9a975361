"""Passes that run a model in narrower dtypes.

Start with `mixed_precision.py` for floats. `quantize_weights.py` makes quantised tensors, and
`fuse_quantized.py` turns the products that read them into products of integers.
"""

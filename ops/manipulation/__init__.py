"""Operators that create tensors or move their elements: reshape, slice, gather, scatter.

Each file holds one group of operators and can be read alone. `reshape.py` is the simplest.
"""

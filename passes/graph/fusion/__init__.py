"""Operator fusion, by the structure of kernels or by named patterns.

The default pipeline classifies kernels (`op_pattern.py`), groups their calls (`partition.py` and
`fuse_ops.py`), and merges each group into one kernel (`fuse_tir.py`). Read them in that order.
`fuse_by_pattern.py` and `merge_composites.py` group operators for external back ends.
"""

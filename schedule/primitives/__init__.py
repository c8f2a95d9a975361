"""The schedule primitives. Each checks legality, and returns the `Outline` of the new function.

Start with `loop_kinds.py`, which is the shortest, and then `split_fuse_reorder.py`.
"""

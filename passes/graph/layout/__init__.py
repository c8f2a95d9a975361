"""Passes that choose and change the memory layout of tensors, such as NCHW or NHWC.

Start with `convert_layout.py`, which propagates a layout through a graph. `choose_layouts.py` picks
the layouts for a target.
"""

"""Passes that lower graph operators to kernel calls, views and explicit devices.

Start with `legalize_ops.py`. Memory is made explicit later, by `weft.passes.memory`.
"""

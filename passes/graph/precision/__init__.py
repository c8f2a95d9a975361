"""Passes that run a model in narrower dtypes.

Start with `mixed_precision.py`.
"""

"""Passes that change how a model receives its weights, and that precompute work on them.

Start with `lift_params.py`.
"""

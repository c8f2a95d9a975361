"""Rewrites that use algebraic identities of matrix products, convolutions and normalisation.

Each file can be read alone. `decompose_norms.py` is the simplest.
"""

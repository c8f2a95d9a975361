"""Elementwise operators: arithmetic, comparisons, selection and casts.

Start with `bases.py`, which has the base classes that do the broadcasting. Most operators in the
other files are then a few lines each.
"""

"""Operators that sort or search, including those whose result size depends on the data.

Start with `sort.py`. `sort_loops.py` has the loops that the operators share.
"""

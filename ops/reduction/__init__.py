"""Operators that accumulate along axes.

`reduce.py` has sums, extrema and statistics, and `scan.py` has their cumulative forms.
"""

"""General simplification: canonical form, constant folding, CSE and dead-code elimination.

Each file holds one pass or a close pair. `common_subexpr.py` is a short one to start with.
"""

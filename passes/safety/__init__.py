"""Make users' kernels safe, by proving or checking everything that optimisations rely on.

Start with `pipeline.py`, which lists the passes. `bounds.py` finds the condition that each access
needs, `scopes.py` holds the facts known there, and `checks.py` writes the assertions. The passes
run before legalisation, so they never see the kernels generated for Weft's own operators.
"""

"""Make users' kernels safe: what an optimisation relies on is proved, or else checked.

`pipeline.py` lists the passes, and is the place to start. `bounds.py` finds what each access
needs, `scopes.py` holds what is known there, and `checks.py` writes the assertions. The passes
run before legalisation, so the kernels that Weft's own operators become never meet them.
"""

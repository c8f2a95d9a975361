"""Passes over Relax functions, grouped by family. `weft.passes` exports them.

The default pipeline mostly runs `simplify/`, `layout/`, `lowering/` and `fusion/`. Start with
`simplify/common_subexpr.py`, a short `BindingRewriter`. The files at this level are helpers that
several families share.
"""

"""Operators that are not tensor arithmetic: calls, shape values, output and device placement.

Start with `calls.py`. `allocation.py` has the base classes of the allocation operators in the
`builtin`, `memory` and `vm` namespaces.
"""

"""Passes that change function signatures and the calls between functions.

Start with `inline_functions.py`. `signatures.py` has the helpers that keep callers consistent when
a signature changes.
"""

"""Save and load an executable as one file. It holds data and machine code, and no Python.

Start with `layout.py`, which defines the format. `writing.py` and `reading.py` implement it.
"""

"""The machine code that every artifact carries beside its kernels, written as Python.

Each routine is one short function that emits LLVM IR, so users need no C compiler. Read
`language.py` first, and then any of the others:

| file | routines for |
|---|---|
| `context.py`, `allocator.py`, `pool.py` | what kernels call: memory and parallel loops |
| `values.py`, `memory.py`, `checks.py`, `arithmetic.py`, `calls.py` | a program in compiled mode |
| `from_python.py`, `to_python.py`, `python_calls.py` | the bridge between Python and that program |

`objects.py` says which routines each object file exports, and `externals.py` declares the
functions of the C library and of CPython that they call.
"""

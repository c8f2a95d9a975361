"""The virtual machine: one instruction set, and the two engines that run it.

Start with `bytecode.py`, the instruction set, and `machine.py`, the interface for users.
`interpreter.py` and `compiled.py` are the two engines.
"""

"""Generate the VM's bytecode from graph functions, and machine code from that bytecode.

Start with `program.py`. `functions.py` generates the bytecode of one function, and
`bytecode_to_llvm.py` compiles bytecode to machine code.
"""

"""Generate test inputs and compare results, for pass verification and for the tuner.

`arguments.py` generates the inputs, and `results.py` compares the outputs.
"""

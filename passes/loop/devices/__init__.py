"""The loop passes for accelerators, which lower thread bindings and split off device kernels.

Start with `launches.py`, which describes how launches and barriers look in the IR. `../pipeline.py`
gives the order of the passes.
"""

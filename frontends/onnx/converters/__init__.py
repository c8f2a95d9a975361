"""The converters: one function for each ONNX operator, named after it and grouped by family.

`../node.py` describes a converter's arguments and result. `elementwise.py` has the simplest ones.
"""

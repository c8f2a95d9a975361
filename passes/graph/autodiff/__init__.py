"""Reverse-mode automatic differentiation of Relax functions.

Start with `gradient.py`. The derivative of each operator is a method of its class in `weft.ops`.
"""

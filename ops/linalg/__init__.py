"""Linear algebra: matrix products, Einstein summation and the Fourier transform.

Start with `matmul.py`.
"""

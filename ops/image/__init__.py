"""`R.image`: operators that resample images.

Start with `resize.py`. `interpolation.py` has the formulas that it shares with `grid_sampling.py`.
"""

from ..registry import namespace_exports

FAMILIES = {"resize": "resize1d resize2d resize3d", "grid_sampling": "affine_grid grid_sample"}
"""The module of each family, with the operator names that it defines."""

__getattr__, __dir__ = namespace_exports("image")

"""The Relax operators, one class each. `ops.add(x, y)` builds the same call as `R.add(x, y)`.

Start with `base.py`, which has the base class, and then read an operator in `nn/activations.py`.
The operators of `R` are in `elementwise/`, `manipulation/`, `reduction/`, `search/`, `linalg/` and
`system/`. Each namespace, such as `R.nn` or `R.memory`, has a folder or a file of its own name.
`rules.py` has the helpers for struct-info inference, `legalization.py` lowers a call to a kernel,
and `registry.py` finds operators by name.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..runtime.lazy_imports import lazy_imports
from .registry import (
    NAMESPACES,
    find_operator,
    is_operator_name,
    operator_function,
    operator_names,
    register_operator,
)

if TYPE_CHECKING:
    from .attributes import DType
    from .base import TypedOperator

FAMILIES = {
    "elementwise.arithmetic": """add atan2 copysign divide ewise_fma floor_divide floor_mod hypot
        log_add_exp mod multiply nextafter power subtract""",
    "elementwise.cast": "astype wrap_param",
    "elementwise.logic": """bitwise_and bitwise_or bitwise_xor equal greater greater_equal
        left_shift less less_equal logical_and logical_or logical_xor not_equal right_shift""",
    "elementwise.select": "clip masked_fill maximum minimum tril triu where",
    "elementwise.unary": """abs acos acosh asin asinh atan atanh bitwise_not ceil cos cosh erf erfc
        exp floor isfinite isinf isnan lgamma log log10 log2 logical_not negative round rsqrt
        sigmoid sign sin sinh sqrt square tan tanh trunc""",
    "linalg.einsum": "einsum",
    "linalg.fft": "dft",
    "linalg.matmul": "linear matmul outer",
    "manipulation.concat_split": "concat split stack",
    "manipulation.create": """arange eye eye_like full full_like hamming_window meshgrid one_hot
        ones ones_like zeros zeros_like""",
    "manipulation.gather": "gather_elements gather_nd index_tensor take",
    "manipulation.layout_transform": "layout_transform",
    "manipulation.repeat": "broadcast_to flip repeat reverse_sequence tile",
    "manipulation.reshape": "expand_dims flatten permute_dims reshape squeeze",
    "manipulation.scatter": "index_put scatter_elements scatter_nd",
    "manipulation.slice": "dynamic_strided_slice slice_scatter strided_slice",
    "quantization": "dequantize quantization_scale quantize quantized_matmul",
    "reduction.reduce": """argmax argmin collapse_sum_like collapse_sum_to max mean min prod std sum
        variance""",
    "reduction.scan": "cummax cummin cumprod cumsum log_cumsum_exp multinomial_from_uniform",
    "search.sort": "argsort bucketize median sort topk",
    "search.unique_nonzero": "nonzero unique",
    "system.calls": """call_builtin_with_ctx call_dps_packed call_inplace_packed call_pure_packed
        call_py_func call_tir call_tir_inplace call_tir_with_grad invoke_closure invoke_pure_closure
        make_closure""",
    "system.omitted_constant": "omitted_constant",
    "system.shape_values": "shape_of shape_to_tensor size tensor_to_shape",
    "system.vm_builtins": "assert_op hint_on_device null_value print to_vdevice",
}
"""The module of each family, with the operator names that it defines."""

__all__ = [
    "DType",
    "TypedOperator",
    "find_operator",
    "is_operator_name",
    "operator_function",
    "operator_names",
    "register_operator",
]

_EXPORTS = {
    ".attributes": "DType",
    ".base": "TypedOperator",
}
_load_export, _export_names = lazy_imports(__name__, _EXPORTS)


def __getattr__(name: str) -> Any:
    if name in (*NAMESPACES, "topi"):
        return import_module(f".{name}", __name__)
    if name in __all__ or name.startswith("_"):
        return _load_export(name)
    return operator_function(name)


def __dir__() -> list[str]:
    return sorted({*_export_names(), "topi", *(n.partition(".")[0] for n in operator_names())})

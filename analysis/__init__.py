"""Analyses of both levels of the IR. None of them changes the IR.

For graphs, start with `variables.py` (uses and definitions) and `struct_info.py` (subtyping). For
kernels, start with `arith/` (integer arithmetic) and `dependence/` (memory accesses).
`well_formedness.py` is the verifier of both.
"""

from typing import TYPE_CHECKING

from ..runtime.lazy_imports import lazy_imports

if TYPE_CHECKING:
    from . import arith
    from .call_graph import detect_recursion, reachable_functions, referenced_functions
    from .calls import (
        check_call_tir,
        derive_call_ret_struct_info,
        function_struct_info,
        prim_func_struct_info,
    )
    from .compile_time_values import collect_non_negative_expressions, computable_at_compile_time
    from .erasure import erase_to_well_defined
    from .kernel_costs import calculate_allocated_bytes, estimate_tir_flops, find_anchor_block
    from .kernel_scopes import undefined_vars
    from .kernel_structure import (
        assert_pure_function,
        detect_buffer_access_lca,
        get_block_access_region,
        get_block_read_write_region,
        renew_defs,
        verify_ssa,
    )
    from .layout_suggestions import suggest_layout_transforms
    from .lint import find_mistakes
    from .memory import estimate_memory_usage, memory_usage
    from .out_of_bounds import check_bounds
    from .purity import contains_impure_call, find_impure_call, is_impure_call, is_pure_function
    from .regions import infer_block_regions, with_inferred_regions
    from .reshape import has_reshape_pattern
    from .struct_info import BaseCheckResult, is_base_of, struct_info_base_check, struct_info_lca
    from .symbolic_vars import (
        definable_tir_vars_in_struct_info,
        defined_symbolic_vars,
        free_symbolic_vars,
        tir_vars_in_struct_info,
    )
    from .variables import (
        UseDef,
        all_global_vars,
        all_vars,
        bound_vars,
        called_global_vars,
        free_vars,
        get_var2val,
        name_to_binding,
        post_order_visit,
        udchain,
        used_vars,
    )
    from .well_formedness import check_well_formed, well_formed

__all__ = [
    "BaseCheckResult",
    "UseDef",
    "all_global_vars",
    "all_vars",
    "arith",
    "assert_pure_function",
    "bound_vars",
    "calculate_allocated_bytes",
    "called_global_vars",
    "check_bounds",
    "check_call_tir",
    "check_well_formed",
    "collect_non_negative_expressions",
    "computable_at_compile_time",
    "contains_impure_call",
    "definable_tir_vars_in_struct_info",
    "defined_symbolic_vars",
    "derive_call_ret_struct_info",
    "detect_buffer_access_lca",
    "detect_recursion",
    "erase_to_well_defined",
    "estimate_memory_usage",
    "estimate_tir_flops",
    "find_anchor_block",
    "find_impure_call",
    "find_mistakes",
    "free_symbolic_vars",
    "free_vars",
    "function_struct_info",
    "get_block_access_region",
    "get_block_read_write_region",
    "get_var2val",
    "has_reshape_pattern",
    "infer_block_regions",
    "is_base_of",
    "is_impure_call",
    "is_pure_function",
    "memory_usage",
    "name_to_binding",
    "post_order_visit",
    "prim_func_struct_info",
    "reachable_functions",
    "referenced_functions",
    "renew_defs",
    "struct_info_base_check",
    "struct_info_lca",
    "suggest_layout_transforms",
    "tir_vars_in_struct_info",
    "udchain",
    "undefined_vars",
    "used_vars",
    "verify_ssa",
    "well_formed",
    "with_inferred_regions",
]

_EXPORTS = {
    ".": "arith",
    ".call_graph": "detect_recursion reachable_functions referenced_functions",
    ".calls": """check_call_tir derive_call_ret_struct_info function_struct_info
        prim_func_struct_info""",
    ".compile_time_values": "collect_non_negative_expressions computable_at_compile_time",
    ".erasure": "erase_to_well_defined",
    ".kernel_costs": "calculate_allocated_bytes estimate_tir_flops find_anchor_block",
    ".kernel_scopes": "undefined_vars",
    ".kernel_structure": """assert_pure_function detect_buffer_access_lca get_block_access_region
        get_block_read_write_region renew_defs verify_ssa""",
    ".layout_suggestions": "suggest_layout_transforms",
    ".lint": "find_mistakes",
    ".memory": "estimate_memory_usage memory_usage",
    ".out_of_bounds": "check_bounds",
    ".purity": "contains_impure_call find_impure_call is_impure_call is_pure_function",
    ".regions": "infer_block_regions with_inferred_regions",
    ".reshape": "has_reshape_pattern",
    ".struct_info": "BaseCheckResult is_base_of struct_info_base_check struct_info_lca",
    ".symbolic_vars": """definable_tir_vars_in_struct_info defined_symbolic_vars free_symbolic_vars
        tir_vars_in_struct_info""",
    ".variables": """UseDef all_global_vars all_vars bound_vars called_global_vars free_vars
        get_var2val name_to_binding post_order_visit udchain used_vars""",
    ".well_formedness": "check_well_formed well_formed",
}
__getattr__, __dir__ = lazy_imports(__name__, _EXPORTS)

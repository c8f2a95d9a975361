"""The dataflow pattern language: describe subgraphs, find them, and rewrite them.

Start with `language.py`, which has the pattern classes, and `constructors.py`, which has functions
such as `is_op`. `rewriting.py` replaces matches. `uses.py` and `graph.py` match several patterns at
once, and `text.py` parses patterns from text.
"""

from typing import TYPE_CHECKING

from ...runtime.lazy_imports import lazy_imports

if TYPE_CHECKING:
    from .block_rewrite import DataflowBlockRewrite
    from .constructors import (
        deny,
        has_attr,
        has_dtype,
        is_call_dps_packed,
        is_call_packed,
        is_call_tir,
        is_const,
        is_dfv,
        is_expr,
        is_gv,
        is_op,
        is_shape,
        is_tuple,
        is_tuple_get_item,
        is_var,
        make_fused_bias_activation_pattern,
        wildcard,
    )
    from .graph import PatternContext
    from .language import (
        AndPattern,
        AttrPattern,
        CallPattern,
        ConstantPattern,
        DataflowVarPattern,
        DataTypePattern,
        DFPattern,
        ExprPattern,
        ExternFuncPattern,
        FunctionPattern,
        GlobalVarPattern,
        NotPattern,
        OpPattern,
        OrPattern,
        PrimArrPattern,
        ShapePattern,
        StructInfoPattern,
        TupleGetItemPattern,
        TuplePattern,
        UnorderedTuplePattern,
        VarPattern,
        WildcardPattern,
    )
    from .match import Match
    from .rewriters import PatternMatchingRewriter
    from .rewriting import rewrite_bindings, rewrite_call
    from .text import PatternError, find_matches, parse_pattern
    from .uses import PatternSeq, SameShapeConstraint, dup

__all__ = [
    "AndPattern",
    "AttrPattern",
    "CallPattern",
    "ConstantPattern",
    "DFPattern",
    "DataTypePattern",
    "DataflowBlockRewrite",
    "DataflowVarPattern",
    "ExprPattern",
    "ExternFuncPattern",
    "FunctionPattern",
    "GlobalVarPattern",
    "Match",
    "NotPattern",
    "OpPattern",
    "OrPattern",
    "PatternContext",
    "PatternError",
    "PatternMatchingRewriter",
    "PatternSeq",
    "PrimArrPattern",
    "SameShapeConstraint",
    "ShapePattern",
    "StructInfoPattern",
    "TupleGetItemPattern",
    "TuplePattern",
    "UnorderedTuplePattern",
    "VarPattern",
    "WildcardPattern",
    "deny",
    "dup",
    "find_matches",
    "has_attr",
    "has_dtype",
    "is_call_dps_packed",
    "is_call_packed",
    "is_call_tir",
    "is_const",
    "is_dfv",
    "is_expr",
    "is_gv",
    "is_op",
    "is_shape",
    "is_tuple",
    "is_tuple_get_item",
    "is_var",
    "make_fused_bias_activation_pattern",
    "parse_pattern",
    "rewrite_bindings",
    "rewrite_call",
    "wildcard",
]

_EXPORTS = {
    ".block_rewrite": "DataflowBlockRewrite",
    ".constructors": """deny has_attr has_dtype is_call_dps_packed is_call_packed is_call_tir
        is_const is_dfv is_expr is_gv is_op is_shape is_tuple is_tuple_get_item is_var
        make_fused_bias_activation_pattern wildcard""",
    ".graph": "PatternContext",
    ".language": """AndPattern AttrPattern CallPattern ConstantPattern DataflowVarPattern
        DataTypePattern DFPattern ExprPattern ExternFuncPattern FunctionPattern GlobalVarPattern
        NotPattern OpPattern OrPattern PrimArrPattern ShapePattern StructInfoPattern
        TupleGetItemPattern TuplePattern UnorderedTuplePattern VarPattern WildcardPattern""",
    ".match": "Match",
    ".rewriters": "PatternMatchingRewriter",
    ".rewriting": "rewrite_bindings rewrite_call",
    ".text": "PatternError find_matches parse_pattern",
    ".uses": "PatternSeq SameShapeConstraint dup",
}
__getattr__, __dir__ = lazy_imports(__name__, _EXPORTS)

"""The IR of both levels: immutable nodes, with generic traversal, comparison and serialisation.

Start with `node.py`, which explains how a node declares its fields. `relax/` has the nodes of the
graph level and `tir/` those of the loop level. `traverse.py`, `structural.py` and `serialize.py`
work on any node.
"""

from . import relax, tir
from .attrs import ArrayData, Attrs
from .diagnostic import Diagnostic, DiagnosticError, IRError, KernelWarning, Note, ShapeError
from .dtype import DataType, dtype_info
from .function import BaseFunc
from .module import IRModule
from .node import Node, Role, Variable, field, node
from .relax import GlobalVar
from .serialize import load_json, save_json
from .span import Source, Span
from .structural import assert_structural_equal, structural_equal, structural_hash, structural_key
from .target import Target, VDevice, as_target
from .traverse import (
    children,
    find_all,
    map_children,
    may_hold,
    rewrite,
    rewrite_bottom_up,
    substitute,
    walk,
)

__all__ = [
    "ArrayData",
    "Attrs",
    "BaseFunc",
    "DataType",
    "Diagnostic",
    "DiagnosticError",
    "GlobalVar",
    "IRError",
    "IRModule",
    "KernelWarning",
    "Node",
    "Note",
    "Role",
    "ShapeError",
    "Source",
    "Span",
    "Target",
    "VDevice",
    "Variable",
    "as_target",
    "assert_structural_equal",
    "children",
    "dtype_info",
    "field",
    "find_all",
    "load_json",
    "map_children",
    "may_hold",
    "node",
    "relax",
    "rewrite",
    "rewrite_bottom_up",
    "save_json",
    "structural_equal",
    "structural_hash",
    "structural_key",
    "substitute",
    "tir",
    "walk",
]

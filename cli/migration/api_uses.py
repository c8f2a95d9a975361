"""Find the uses of `tvm.*`, outside scripts, that the other version of TVM lacks.

The classic dialect stands for TVM 0.23 here, and the current one for 0.26.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from .python_file import PythonFile


def _moved(old: str, new: str, names: str) -> dict[str, str]:
    """Entries for `names` under two packages, in which "old_name=new_name" renames."""
    pairs = (name.partition("=") for name in names.split())
    return {f"{old}.{name}": f"{new}.{renamed or name}" for name, _, renamed in pairs}


_RENAMED = {
    "tvm.tir": "tvm.tirx",
    **_moved("tvm", "tvm.s_tir", "dlight meta_schedule"),
    **_moved("tvm.tir", "tvm.tirx", "Block=SBlock BlockRealize=SBlockRealize LetStmt=Bind"),
    **_moved("tvm.tir", "tvm.tirx", "PrimExpr=Expr transform.Simplify=transform.StmtSimplify"),
    **_moved(
        "tvm.tir",
        "tvm.s_tir",
        "Schedule ScheduleError TensorIntrin schedule schedule.BlockRV=schedule.SBlockRV "
        "bijective_layout=sbijective_layout layout=slayout tensor_intrin",
    ),
    **_moved(
        "tvm.tir.transform",
        "tvm.s_tir.transform",
        "CompactBufferAllocation ConvertBlocksToOpaque DefaultGPUSchedule HoistIfThenElse "
        "LoopPartition LowerInitBlock LowerMatchBuffer LowerOpaqueBlock "
        "PlanAndUpdateBufferAllocationLocation",
    ),
    **_moved("tvm.contrib", "tvm.support", "cc clang ndk nvcc popen_pool rocm tar utils xcode"),
    **_moved("tvm.ir", "tvm_ffi", "structural_equal structural_hash"),
    **_moved(
        "tvm.relax",
        "tvm.relax",
        "FuncStructInfo=FuncType ObjectStructInfo=AnyType PrimValue=prim_value StructInfo=Type "
        "ShapeStructInfo=ShapeType TensorStructInfo=TensorType TupleStructInfo=TupleType "
        "analysis.definable_tir_vars_in_struct_info=analysis.definable_tir_vars_in_type "
        "analysis.derive_call_ret_struct_info=analysis.derive_call_ret_type "
        "analysis.struct_info_base_check=analysis.type_base_check "
        "analysis.struct_info_lca=analysis.type_lca "
        "analysis.tir_vars_in_struct_info=analysis.tir_vars_in_type "
        "transform.UpdateParamStructInfo=transform.UpdateParamType",
    ),
    "tvm.relax.PrimStructInfo": "tvm.ir.PrimType",
}
"""The name in 0.26 of each name or package of 0.23 that has moved."""

_REMOVED = (
    "tvm.ir.PrimExpr tvm.ir.RelaxExpr tvm.te.size_var tvm.testing.CompareBeforeAfter "
    "tvm.testing.exclude_targets tvm.testing.known_failing_targets tvm.testing.parameters "
    "tvm.testing.parametrize_targets tvm.testing.requires_cuda tvm.testing.requires_gpu "
    "tvm.testing.requires_llvm tvm.tir.Allocate tvm.tir.AllocateConst tvm.tir.BufferRealize "
    "tvm.tir.Call tvm.tir.SizeVar tvm.tir.generic tvm.tir.ir_builder tvm.tir.ret"
)
_ADDED = "tvm.s_tir tvm.testing.env tvm.tirx.AllocBuffer tvm.tirx.Return"

LACKING: dict[str, dict[str, str | None]] = {
    "current": {**_RENAMED, **dict.fromkeys(_REMOVED.split())},
    "classic": {
        **{new: old for old, new in _RENAMED.items() if new != "tvm.ir.PrimType"},
        **dict.fromkeys(_ADDED.split()),
    },
}
"""For each dialect, the names that its TVM version lacks, with their replacements."""


class Use(NamedTuple):
    """A name that the version lacks, where it is written, and its name there if it has one."""

    line: int
    name: str
    replacement: str | None


def lacking_uses(file: PythonFile, to: str) -> list[Use]:
    """Find the first use, outside scripts, of each name that the TVM version of `to` lacks."""
    in_scripts = {line for each in file.definitions() for line in file.line_range(each)}
    uses: dict[str, Use] = {}
    for line, name in sorted(_dotted_names(file.tree)):
        parts = name.split(".")
        prefixes = (".".join(parts[:count]) for count in range(len(parts), 0, -1))
        known = next((each for each in prefixes if each in LACKING[to]), None)
        if known is not None and line not in in_scripts:
            other = LACKING[to][known]
            uses.setdefault(name, Use(line, name, other and other + name.removeprefix(known)))
    return list(uses.values())


def _dotted_names(tree: ast.Module) -> Iterator[tuple[int, str]]:
    """Each name that is imported, or reached from an import by dots, in full and with its line."""
    meanings: dict[str, str] = {}
    for node in ast.walk(tree):
        for alias in node.names if isinstance(node, (ast.Import, ast.ImportFrom)) else ():
            if isinstance(node, ast.ImportFrom):
                full = meanings[alias.asname or alias.name] = f"{node.module}.{alias.name}"
            else:
                full, root = alias.name, alias.name.partition(".")[0]
                meanings[alias.asname or root] = full if alias.asname else root
            yield alias.lineno, full
    inner = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and id(node) not in inner:
            owner, parts = node, []
            while isinstance(owner, ast.Attribute):
                owner, parts = owner.value, [owner.attr, *parts]
            if isinstance(owner, ast.Name) and owner.id in meanings:
                yield node.lineno, ".".join([meanings[owner.id], *parts])

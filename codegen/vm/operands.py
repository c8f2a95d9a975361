"""The registers of one function, and the instructions that put its operands in them."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence

from ...ir import relax, tir
from ...ir.relax import Expr, StructInfo, Var
from ...runtime.vm import bytecode as bc
from ...runtime.vm.bytecode import Kind
from .assembler import Assembler
from .scalars import evaluate
from .shape_checks import (
    Facts,
    check_type,
    facts_of,
    make_tuple,
    record,
    sizes_of,
)
from .tables import Tables


def hint_for(info: StructInfo) -> bc.Hint:
    if isinstance(info, relax.TupleStructInfo):
        hints = tuple(map(hint_for, info.fields))
        return hints if any(hints) else ""
    return {relax.ShapeStructInfo: "shape", relax.PrimStructInfo: "scalar"}.get(type(info), "")


class Operands:
    """Gives each variable a register of its own, so that killing one leaves the others."""

    def __init__(self, tables: Tables) -> None:
        self.asm = Assembler(tables)
        self._tables = tables
        self._registers: dict[Var, bc.Value] = {}
        self._sizes: ChainMap[tir.Var, bc.Scalar] = ChainMap()
        self._borrowed = 0
        """The registers below this are the parameters, which belong to the caller."""

    def value(self, leaf: Expr) -> bc.Value:
        """The register that holds a leaf."""
        asm, tables = self.asm, self._tables
        match leaf:
            case Var() if leaf in self._registers:
                return self._registers[leaf]
            case Var():
                return self.pack(())
            case relax.Constant():
                sizes = [asm.immediate(size) for size in leaf.data.shape]
                return record(asm, tables.constant(leaf.data), Kind.TENSOR, sizes, leaf.data.dtype)
            case relax.Tuple():
                return self.pack(leaf.fields)
            case relax.ShapeExpr():
                return self.make_shape(self.sizes(leaf))
            case relax.PrimValue():
                return asm.make(bc.Box, self.scalar(leaf.value, wraps=True), leaf.value.dtype)
            case relax.StringImm() | relax.DataTypeImm():
                return tables.constant(leaf.value)
            case relax.ExternFunc():
                return tables.constant(bc.ExternalFunction(leaf.global_symbol))
            case relax.GlobalVar() if isinstance(tables.mod[leaf], relax.ExternFunc):
                return self.value(tables.mod[leaf])
            case relax.GlobalVar():
                return asm.make(bc.MakeClosure, tables.function(leaf), ())
            case _:
                raise asm.error("the function is not in normal form", "run Normalize first")

    def values(self, leaves: Sequence[Expr]) -> tuple[bc.Value, ...]:
        return tuple(map(self.value, leaves))

    def pack(self, fields: Sequence[Expr]) -> bc.Value:
        return make_tuple(self.asm, self.values(fields))

    def unpack(self, packed: Expr) -> tuple[bc.Value, ...]:
        if isinstance(packed, relax.Tuple):
            return self.values(packed.fields)
        return tuple(map(self._field, packed))

    def make_shape(self, sizes: tuple[bc.Scalar, ...]) -> bc.Value:
        return record(self.asm, self.asm.make(bc.MakeShape, sizes), Kind.SHAPE, sizes)

    def scalar(self, expr: tir.PrimExpr, wraps: bool = False) -> bc.Scalar:
        return evaluate(self.asm, expr, self._sizes, wraps)

    def sizes(self, shape: Expr) -> tuple[bc.Scalar, ...]:
        """The sizes of a leaf that is a shape of known length."""
        if isinstance(shape, relax.ShapeExpr):
            return tuple(map(self.scalar, shape.values))
        rank = getattr(shape.struct_info, "ndim", -1)
        if rank == -1:
            raise self.asm.error("this shape needs a known length", "give it one by R.match_cast")
        return sizes_of(self.asm, self.value(shape), Facts(Kind.SHAPE, rank), "the shape")

    def kill(self, leaf: Expr) -> None:
        register = self._registers.get(leaf, -1) if isinstance(leaf, Var) else -1
        if register >= self._borrowed:
            self.asm.emit(bc.Kill(bc.Value(register)))

    def _field(self, item: relax.TupleGetItem) -> bc.Value:
        asm, source, info = self.asm, item.tuple_value, item.tuple_value.struct_info
        if isinstance(source, relax.Tuple):
            return self.value(source[item.index])
        whole = self.value(source)
        if isinstance(info, relax.TupleStructInfo):
            check_type(asm, whole, Facts(Kind.TUPLE, len(info.fields)), "the indexed value")
        elif (known := facts_of(asm, whole)).kind is not Kind.TUPLE or known.length <= item.index:
            return self.call_host("vm.builtin.tuple_getitem", source, relax.PrimValue(item.index))
        out = asm.new_value()
        asm.emit(bc.GetField(out, whole, item.index))
        return out

    def call_value(
        self, callee: Expr, arguments: tuple[bc.Value, ...], result: StructInfo
    ) -> bc.Value:
        asm = self.asm
        if isinstance(callee, relax.ExternFunc):
            asm.subject = f"calling `{callee.global_symbol}`"
            if callee.global_symbol not in self._tables.offloaded:
                # A Python function need not write all of its outputs.
                clear = bc.ExternalFunction("vm.builtin.clear")
                for output in sorted(asm.unwritten.intersection(arguments)):
                    asm.make(bc.CallValue, asm.tables.constant(clear), (output,))
            register = asm.tables.constant(
                bc.ExternalFunction(callee.global_symbol, hint_for(result))
            )
        else:
            register = self.value(callee)
            check_type(asm, register, Facts(Kind.FUNCTION), "the value that is called")
        return asm.make(bc.CallValue, register, arguments)

    def call_host(self, name: str, *leaves: Expr) -> bc.Value:
        return self.call_value(relax.ExternFunc(name), self.values(leaves), relax.UNDEDUCED)

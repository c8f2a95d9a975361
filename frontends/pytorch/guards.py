"""Turn what `torch.export` assumed about the inputs into run-time checks.

Tracing follows one path through the model's Python code. Its guards, and the ranges of the sizes,
say for which inputs the model takes that path. For other inputs the graph may be wrong.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ... import ops
from ...analysis.arith import simplify
from ...ir import Diagnostic, find_all, relax, tir
from ...ir.relax import Expr
from . import internals
from .errors import TorchImportError
from .symbols import Symbols, is_symbolic, numbers_in, symbols_in


def guard_checks(
    original: Any, program: Any, inputs: Sequence[Any], symbols: Symbols
) -> list[Expr]:
    """An assertion for each condition on the inputs' sizes.

    Args:
        original: The exported program that the user gave.
        program: That program after its decomposition.
        inputs: The user's inputs, as they were traced.
        symbols: What their symbols stand for.
    """
    numbers = [each for each in numbers_in(inputs) if is_symbolic(each)]
    if not numbers:
        return []
    guards = internals.guards_beside(numbers[0])
    if not guards and (texts := internals.guards_as_text(original)):
        # A program from a file has only the text, until PyTorch traces it again.
        help = "save the program with its example inputs, and leave `run_ep_decomposition` on"
        message = f"the program's guard `{texts[0]}` cannot be checked"
        raise TorchImportError(Diagnostic(message, help=help))
    known = symbols_in(inputs)
    conditions = [
        *_ranges(program.range_constraints, numbers, inputs, symbols),
        # The other guards are about strides, which Weft's tensors lack.
        *[symbols.expression(each) for each in guards if each.free_symbols <= known],
    ]
    distinct = {repr(each): each for each in conditions if not tir.is_const(simplify(each), 1)}
    return [_assertion(each) for each in distinct.values()]


def _ranges(
    ranges: Mapping[Any, Any], numbers: Sequence[Any], inputs: Sequence[Any], symbols: Symbols
) -> Iterator[tir.PrimExpr]:
    plain = symbols_in([each for each in inputs if is_symbolic(each)])
    for expr in map(internals.expression_of, numbers):
        if expr not in ranges:
            continue
        size, least, most = symbols.expression(expr), ranges[expr].lower, ranges[expr].upper
        # A lower bound of 2 only says that tracing did not consider the sizes 0 and 1.
        if least > 2:
            yield size >= int(least)
        elif least >= 0 and expr in plain:
            yield size >= 0
        if most.is_Integer:
            yield size <= int(most)


def _assertion(condition: tir.PrimExpr) -> Expr:
    sizes = list(dict.fromkeys(find_all(condition, tir.Var)))
    values = " and ".join(f"{size.name} is {{}}" for size in sizes)
    message = f"the program was exported for {condition!r}, but {values}"
    return ops.assert_op(relax.PrimValue(condition), list(map(relax.PrimValue, sizes)), message)

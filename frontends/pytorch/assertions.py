"""Converters of run-time assertions, and of the operator that reads a number from a tensor."""

from __future__ import annotations

from typing import Any

from ... import ops
from ...ir import tir
from ...ir.relax import Expr
from .converter_context import Converters, Site, dtype_of
from .symbols import symbols_in

CONVERTERS = Converters(
    {
        # The struct info of each variable says what this one asserts.
        "_assert_tensor_metadata": lambda site, *_: None,
    }
)


@CONVERTERS.of("_assert_async")
def _assert_tensor(site: Site, condition: Expr, message: str = "") -> None:
    site.require(condition, message or "an assertion of the program is false")


@CONVERTERS.of("_assert_scalar")
def _assert_scalar(site: Site, condition: Any, message: str) -> None:
    # A symbol that no tensor and no number defines is an offset in PyTorch's storage.
    if site.symbols.are_defined(symbols_in(site.traced(0))):
        site.require(condition, message)


@CONVERTERS.of("sym_constrain_range", "sym_constrain_range_for_size")
def _assert_range(site: Site, number: Any, least: int | None = 0, most: int | None = None) -> None:
    bounds = [] if least is None else [number >= least]
    bounds += [] if most is None else [number <= most]
    for bound in bounds:
        site.require(bound, f"the program was exported for {tir.convert(bound)!r}")


@CONVERTERS.of("_local_scalar_dense", "item")
def _item(site: Site, x: Expr) -> None:
    traced = site.node.meta["val"]
    symbols = symbols_in(traced)
    if not site.symbols.are_defined(symbols):
        (symbol,) = symbols
        site.symbols.read(site.builder, symbol, x)
    else:
        # The program asserts the value, and PyTorch has put that in the place of its symbol.
        number = site.symbols.scalar(traced)
        holds = ops.equal(x, site.tensor(number, dtype_of(x)))
        site.require(holds, f"the program was exported for `{site.node.name}` == {number!r}")

"""The names that differ between the two printed dialects."""

from __future__ import annotations

from typing import NamedTuple


class Dialect(NamedTuple):
    """One generation of TVMScript."""

    name: str
    extended: bool
    """Whether Weft's own spellings may be used for what the dialect cannot express."""
    tir_namespace: str
    """The module that `T` stands for, and the prefix of the names of intrinsics and attributes."""
    block: str
    block_attr: str
    block_allocation: str
    """The function that allocates at the top of a function or a block."""
    allocation: str
    """The function that allocates anywhere else."""
    any_value: str
    output_keyword: str
    result_keyword: str
    constants_key: str


CLASSIC = Dialect(
    name="classic",
    extended=True,
    tir_namespace="tir",
    block="block",
    block_attr="block_attr",
    block_allocation="alloc_buffer",
    allocation="decl_buffer",
    any_value="Object",
    output_keyword="out_sinfo",
    result_keyword="sinfo_args",
    constants_key="relax.expr.Constant",
)

CURRENT = Dialect(
    name="current",
    extended=False,
    tir_namespace="tirx",
    block="sblock",
    block_attr="sblock_attr",
    block_allocation="sblock_alloc_buffer",
    allocation="alloc_buffer",
    any_value="Any",
    output_keyword="out_ty",
    result_keyword="ty_args",
    constants_key="ir.GenericConst",
)

DIALECTS = {dialect.name: dialect for dialect in (CLASSIC, CURRENT)}

SCRIPT_VERSION = 1
"""The number in a script's first line. It grows when an older Weft would misread a script."""

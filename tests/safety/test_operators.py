"""Weft's own operators get no added checks, so each must guard the indices that it reads."""

import re

import numpy as np
import pytest

import weft
from support.operator_table import all_cases
from weft.analysis import find_mistakes
from weft.passes import LegalizeOps


def takes_integers(case):
    _, inputs = next(iter(case.runs(case.dtypes[0])))
    return any(np.asarray(each).dtype.kind in "iu" for each in inputs)


@pytest.mark.slow
@pytest.mark.parametrize("case", [*filter(takes_integers, all_cases())], ids=lambda case: case.name)
def test_no_integer_operand_leads_an_operator_out_of_bounds(case):
    mod = LegalizeOps()(case.module(case.dtypes[0]))
    assert find_mistakes(mod) == []
    main, rng = weft.interpret(mod)["main"], np.random.default_rng(0)
    _, inputs = next(iter(case.runs(case.dtypes[0])))
    for position, usual in enumerate(inputs):
        if not isinstance(usual, np.ndarray) or usual.dtype.kind not in "iu" or not usual.size:
            continue
        limits = np.iinfo(usual.dtype)
        for value in (-1, -40, 7, 40, limits.min, limits.max, limits.max // 2 + 1):
            wild = usual.copy()
            wild.flat[rng.integers(wild.size)] = max(value, limits.min)
            try:
                main(*inputs[:position], wild, *inputs[position + 1 :])
            except weft.WeftError as error:
                assert not re.search(r"the (read|write) of `.*` is out of bounds", str(error))

"""The passes in `cases/` give the expected programs, the same numbers, and what TVM gives."""

from pathlib import Path

import pytest

from support.cases import cases_in, check_case, check_case_against_tvm

CASES = cases_in(Path(__file__).parent / "cases")


@pytest.mark.parametrize("case", CASES)
def test_case(case):
    check_case(case)


@pytest.mark.oracle
@pytest.mark.parametrize("case", CASES)
def test_case_against_tvm(case):
    check_case_against_tvm(case)

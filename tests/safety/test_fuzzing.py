"""The fuzzer tries indices out of range and arguments that overlap."""

import pytest

from weft.analysis.overlap import OverlapRule
from weft.testing.fuzz import check_program, random_program
from weft.testing.fuzz.checks import Subject, WrongResult


def test_random_kernels_with_hazards_agree_with_the_interpreter():
    seeds = range(6, 60, 7)
    assert [check_program(random_program(seed), seed) for seed in seeds] == [None] * len(seeds)


def test_the_fuzzer_notices_if_overlap_is_ignored(monkeypatch):
    with pytest.raises(WrongResult):
        for seed in range(6, 200, 7):
            subject = Subject(random_program(seed), seed)
            executable = subject.executable
            # Only the interpreter breaks the rule, since the checks of compiled code rely on it.
            with monkeypatch.context() as patch:
                patch.setattr("weft.analysis.overlap.overlap_rule", lambda *_: OverlapRule([], {}))
                subject.compare(executable)

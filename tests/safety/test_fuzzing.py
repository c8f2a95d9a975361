"""The fuzzer tries indices out of range and arguments that overlap."""

from weft.analysis.overlap import OverlapRule
from weft.testing.fuzz import check_program, random_program


def test_random_kernels_with_hazards_agree_with_the_interpreter():
    seeds = range(6, 60, 7)
    assert [check_program(random_program(seed), seed) for seed in seeds] == [None] * len(seeds)


def test_the_fuzzer_notices_if_overlap_is_ignored(monkeypatch):
    monkeypatch.setenv("WEFT_CACHE_DIR", "")
    monkeypatch.setattr("weft.analysis.overlap.overlap_rule", lambda *_: OverlapRule([], {}))
    failures = (check_program(random_program(s), s, ["bytecode"]) for s in range(6, 200, 7))
    assert next(filter(None, failures)).kind == "WrongResult"

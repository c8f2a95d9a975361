"""Cases of passes and schedules in text files, which run on Weft and on TVM.

A file holds programs, each followed by the cases that transform it:

    @@ a note on the program
    the functions of a module, or a whole module

    == the name of a case
    Python: statements that call `sch`, or else an expression that gives a pass
    -- config: the options of the pass context
    -- refused: a part of the error's message
    -- results change: why the numbers are not compared
    -- unlike TVM: why TVM's result differs
    -- expect
    the result

Every line that begins with `--` is optional. Graph passes have the defaults of `weft.compat`.
"""

import ast
import re
import textwrap
from functools import cache, partial
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

import weft
from weft import passes, testing
from weft.analysis import check_well_formed
from weft.compat import pass_steps
from weft.dsl import R, T
from weft.interpreter import run_prim_func
from weft.ir import assert_structural_equal, tir
from weft.passes.checking.results import as_numpy
from weft.passes.rewriter import nested_bindings, relax_functions
from weft.schedule import Schedule, TensorIntrin
from weft.schedule.testing import verify_trace_roundtrip


class Case(NamedTuple):
    name: str
    program: str
    code: str
    notes: dict

    @property
    def is_schedule(self):
        return "sch." in self.code

    @property
    def config(self):
        return ast.literal_eval(self.notes.get("config", "{}"))


def read_cases(path):
    cases = []
    for section in re.split(r"^@@.*\n", path.read_text(), flags=re.MULTILINE)[1:]:
        program, *parts = re.split(r"^== ", section, flags=re.MULTILINE)
        for part in parts:
            head, *notes = re.split(r"^-- ", part, flags=re.MULTILINE)
            name, _, code = head.partition("\n")
            pairs = (re.split(r": |\n", note, maxsplit=1) for note in notes)
            named = {key: value.strip() for key, value in pairs}
            cases.append(Case(f"{path.stem}: {name}", program, code.strip(), named))
    return cases


def cases_in(folder):
    cases = [case for path in sorted(folder.glob("*.txt")) for case in read_cases(path)]
    return [pytest.param(case, id=case.name) for case in cases]


@cache
def parse(text):
    if "@I.ir_module" not in text:
        text = "@I.ir_module\nclass Module:\n" + textwrap.indent(text, "    ")
    return weft.parse(text, dialect="classic")


class _Names(dict):
    """What a case's code can name: the given values, and the members of some packages."""

    def __init__(self, packages, **values):
        super().__init__(values)
        self.packages = packages

    def __missing__(self, name):
        for package in self.packages:
            if hasattr(package, name):
                return getattr(package, name)
        raise KeyError(name)

    __getattr__ = dict.__getitem__


def _run(case, mod, system):
    names = _Names(system.graph_passes, mod=mod, loop=_Names(system.loop_passes), **system.names)
    if case.is_schedule:
        sch = names["sch"] = system.Schedule(mod, seed=1)
        exec(case.code, dict(names))
        return sch
    with system.PassContext(config=system.config(case.config)):
        return eval(case.code, dict(names), names)(mod)


def run_on_weft(case):
    system = SimpleNamespace(
        graph_passes=[pass_steps, passes, passes.patterns],
        loop_passes=[passes.loop],
        names={"T": T, "R": R, "np": np, "IndexMap": tir.IndexMap, "TensorIntrin": TensorIntrin},
        Schedule=partial(Schedule, debug_mask="all"),
        PassContext=passes.PassContext,
        config=dict,
    )
    system.names["Sequential"] = passes.Sequential
    before = parse(case.program)
    result = _run(case, before, system)
    if case.is_schedule:
        verify_trace_roundtrip(result, before)
    return result.mod if case.is_schedule else result


def to_tvm(mod):
    import tvm

    return tvm.script.from_source(mod.script(dialect="current"))


def run_on_tvm(case, convert=to_tvm):
    """TVM's result, as Weft reads what it prints."""
    import tvm
    from tvm import relax, s_tir, tirx
    from tvm.script import relax as R
    from tvm.script import tirx as T

    known = tvm.transform.PassContext.list_configs()

    def config(options):
        spellings = {
            key: [key.replace("tir.", each) for each in ("tirx.", "s_tir.", "tirx.Stmt")]
            for key in options
        }
        return {next(filter(known.__contains__, spellings[k])): v for k, v in options.items()}

    renamed = SimpleNamespace(Simplify=tirx.transform.StmtSimplify)
    system = SimpleNamespace(
        graph_passes=[relax.transform, relax.dpl],
        loop_passes=[renamed, tirx.transform, s_tir.transform],
        names={"T": T, "R": R, "np": np, "IndexMap": tirx.IndexMap},
        Schedule=s_tir.Schedule,
        PassContext=tvm.transform.PassContext,
        config=config,
    )
    system.names.update(TensorIntrin=s_tir.TensorIntrin, Sequential=tvm.transform.Sequential)
    result = _run(case, convert(parse(case.program)), system)
    text = (result.mod if case.is_schedule else result).script(show_meta=True)
    return weft.parse(text, check_well_formed=False)


def _kernel_arguments(func, seed):
    """Random arguments, among which integers are small but not only 0 and 1."""
    rng = np.random.default_rng(seed)
    given = testing.random_arguments(func, seed=seed)
    return [
        np.asarray(rng.integers(0, 2 + 3 * seed, np.shape(each)), each.dtype)
        if each.dtype.kind in "iu"
        else each
        for each in given
    ]


def _results(mod, name, arguments):
    arguments = as_numpy(arguments)
    if not isinstance(mod[name], tir.PrimFunc):
        return as_numpy(weft.interpret(mod)[name](*arguments))
    pairs = zip(mod[name].params, arguments, strict=True)
    arguments = [each if isinstance(param, tir.Buffer) else each.item() for param, each in pairs]
    returned = run_prim_func(mod[name], *arguments, mod=mod)
    return (*arguments, 0 if returned is None else returned)


def assert_same_numbers(before, after, tolerance=None):
    """`main` gives what it gave, on each of some random inputs for which it gave anything."""
    is_kernel, compared = isinstance(before["main"], tir.PrimFunc), 0
    for seed in range(4 if is_kernel else 2):
        make = _kernel_arguments if is_kernel else testing.random_arguments
        arguments = make(before["main"], seed=seed)
        try:
            expected = _results(before, "main", arguments)
        except weft.WeftError:
            continue
        compared += 1
        actual = _results(after, "main", arguments)
        assert testing.find_difference(expected, actual, tolerance) is None
    assert compared


def check_case(case):
    """The result is well formed, round-trips, has spans, is as expected and means the same."""
    if "refused" in case.notes:
        with pytest.raises(weft.WeftError, match=re.escape(case.notes["refused"])):
            run_on_weft(case)
        return
    before, after = parse(case.program), run_on_weft(case)
    check_well_formed(after)
    assert_structural_equal(weft.parse(after.script()), after)
    for _, func in relax_functions(after):
        assert all(each.span or each.value.span for each in nested_bindings(func.body))
    if "expect" in case.notes:
        expected = case.notes["expect"]
        assert_structural_equal(after, before if expected == "no change" else parse(expected))
    if "results change" not in case.notes:
        assert_same_numbers(before, after, float(case.notes.get("tolerance", 0)) or None)


def check_case_against_tvm(case):
    """TVM gives the same module, or refuses too."""
    if "unlike TVM" in case.notes:
        pytest.skip(case.notes["unlike TVM"])
    if "refused" in case.notes:
        converted = to_tvm(parse(case.program))
        with pytest.raises((RuntimeError, ValueError)):
            run_on_tvm(case, lambda _: converted)
    else:
        assert_structural_equal(run_on_weft(case), run_on_tvm(case))

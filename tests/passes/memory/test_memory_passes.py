import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import weft
from support.passes import calls, check, module
from weft.ir import assert_structural_equal, relax, substitute
from weft.passes import LegalizeOps, memory
from weft.passes.memory.plan import BestFitAllocator

NEGATE = """
@T.prim_func(private=True)
def negate(a: T.handle, b: T.handle):
    n = T.int64()
    A = T.match_buffer(a, (n, 16), "float32")
    B = T.match_buffer(b, (n, 16), "float32")
    for i, j in T.grid(n, 16):
        B[i, j] = -A[i, j]
"""
ROWS = [np.arange(48, dtype="float32").reshape(3, 16)]


def function(*lines, pure=True):
    """A module whose `main` is `lines`, which may use `MAT` and `NEW` and are marked as lowered."""
    mark = ['R.func_attr({"relax.force_pure": True})'] * any("Module.negate(" in x for x in lines)
    body = "\n    ".join(
        ["def main(x: R.Tensor(('n', 16), 'float32')):", *mark, "n = T.int64()", *lines]
    )
    body = body.replace("NEW", 'R.builtin.alloc_tensor(R.shape([n, 16]), "float32", 0)')
    return module(
        NEGATE, f"@R.function(pure={pure})\n" + body.replace("MAT", 'R.Tensor((n, 16), "float32")')
    )


def planned(*lines, pure=True):
    before = memory.CallTIRRewrite()(LegalizeOps()(function(*lines, pure=pure)))
    return check(memory.StaticPlanBlockMemory(), before, arguments=ROWS)


def arena_bytes(mod, n):
    """The size of each arena of `main` when its first size is `n`."""
    size = mod["main"].params[0].struct_info.dims[0]
    values = [binding.value for binding in mod["main"].body.bindings]
    arenas = [
        v
        for v in values
        if isinstance(v, relax.Call) and getattr(v.op, "name", "") == "memory.alloc_storage"
    ]
    return [int(weft.analysis.arith.simplify(substitute(a.args[0][0], {size: n}))) for a in arenas]


def test_call_tir_becomes_an_allocation_and_a_call():
    before = function(
        "with R.dataflow():",
        "    y = R.call_tir(Module.negate, (x,), out_sinfo=MAT)",
        "    R.output(y)",
        "return y",
    )
    expected = function("y = NEW", "_ = Module.negate(x, y)", "return y")
    check(memory.CallTIRRewrite(), before, expected, ROWS)


def test_tensors_that_never_meet_share_an_offset():
    before = function(
        "a = NEW", "_ = Module.negate(x, a)",
        "b = NEW", "_ = Module.negate(a, b)",
        "c = NEW", "_ = Module.negate(b, c)",
        "y = NEW", "_ = Module.negate(c, y)",
        "return y",
    )  # fmt: skip
    at = 'R.memory.alloc_tensor(arena, R.prim_value({}), R.shape([n, 16]), "float32")'.format
    expected = function(
        'arena = R.memory.alloc_storage(R.shape([n * 128]), 0, "global", "uint8")',
        f"a = {at(0)}", "_ = Module.negate(x, a)",
        f"b = {at('n * 64')}", "_ = Module.negate(a, b)",
        f"c = {at(0)}", "_ = Module.negate(b, c)",
        "y = NEW", "_ = Module.negate(c, y)",
        "return y",
    )  # fmt: skip
    check(memory.StaticPlanBlockMemory(), before, expected, ROWS)


def test_a_long_chain_needs_two_places():
    mod = planned("y = R.negative(x)", *["y = R.negative(y)"] * 30, "return y")
    assert arena_bytes(mod, 5) == [2 * 5 * 64]


@pytest.mark.parametrize(
    ("holder", "use"),
    [
        ("held = R.memory.view(a, R.shape([n, 16]))", "held"),
        ("held = (x, a)", "held[1]"),
        ("held = R.match_cast(a, MAT)", "held"),
        ("if R.prim_value(n > 0):\n        held = a\n    else:\n        held = x", "held"),
    ],
)
def test_an_alias_keeps_a_tensor_alive(holder, use):
    mod = planned(
        "a = R.negative(x)",
        holder,
        "b = R.multiply(x, x)",
        "c = R.add(b, b)",
        f"return R.add({use}, c)",
    )
    assert arena_bytes(mod, 1) == [3 * 64]


@pytest.mark.parametrize(
    "line",
    [
        "y = R.memory.view(a, R.shape([16]))",
        "y = (x, (a,))",
        'y = R.call_pure_packed("vm.builtin.copy", a, sinfo_args=MAT)',
    ],
)
def test_what_may_leave_the_function_is_not_planned(line):
    mod = memory.CallTIRRewrite()(
        function("a = R.call_tir(Module.negate, (x,), out_sinfo=MAT)", line, "return y")
    )
    check(memory.StaticPlanBlockMemory(), mod, mod, ROWS)


def test_an_arena_follows_the_cast_that_defines_its_size():
    mod = planned(
        "m = T.int64()",
        "a = R.negative(x)",
        'b = R.match_cast(a, R.Tensor((m, 16), "float32"))',
        "return R.negative(R.negative(b))",
    )
    assert calls(mod).count("memory.alloc_storage") == 2


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 20)), max_size=40))
def test_stretches_in_use_never_overlap(steps):
    packer, held = BestFitAllocator(), []
    for size, victim in steps:
        held.append((packer.take(size), size))
        cells = [cell for start, size in held for cell in range(start, start + size)]
        assert len(set(cells)) == len(cells) and max(cells, default=-1) < packer.length
        if victim < len(held):
            packer.give_back(*held.pop(victim))
    for each in held:
        packer.give_back(*each)
    assert packer.take(packer.length) == 0


def test_a_value_is_killed_after_its_last_use():
    steps = "a = NEW", "_ = Module.negate(x, a)", "y = NEW", "_ = Module.negate(a, y)"
    expected = function(*steps, "_ = R.memory.kill_tensor(a)", "return y")
    check(memory.KillAfterLastUse(), function(*steps, "return y"), expected, ROWS)


def test_a_use_in_a_branch_delays_the_kill():
    steps = "a = NEW", "_ = Module.negate(x, a)"
    choice = "if R.prim_value(n > 1):", "    y = a", "else:", "    y = x"
    expected = function(*steps, *choice, "_ = R.memory.kill_tensor(a)", "return y")
    check(memory.KillAfterLastUse(), function(*steps, *choice, "return y"), expected, ROWS)


def test_promises_become_casts():
    call = 'R.call_packed("vm.builtin.copy", x, sinfo_args=R.Tensor(ndim=2))'
    before = function(f"y = {call}", "z: MAT = y", "return z", pure=False)
    expected = function(
        f"raw = {call}",
        "y = R.match_cast(raw, R.Tensor(ndim=2))",
        "z = R.match_cast(y, MAT)",
        "return z",
        pure=False,
    )
    check(memory.VMShapeLower(), before, expected, ROWS)


def test_memory_operators_become_the_vms():
    def lines(level, storage, kill):
        yield f"s = R.{level}.alloc_storage(R.shape([n * 64]), 0, {storage})"
        yield f'y = R.{level}.alloc_tensor(s, 0, R.shape([n, 16]), "float32")'
        yield from ("_ = Module.negate(x, y)", f"_ = R.{kill}(s)", "return y")

    before = function(*lines("memory", '"global", "float32"', "memory.kill_storage"))
    expected = function(*lines("vm", '"uint8"', "vm.kill_object"))
    check(memory.VMBuiltinLower(), before, expected, ROWS)


def test_global_symbols_are_attached():
    before = function("return x")
    expected = weft.parse(before.script().replace("(private=True)", ""))
    assert before["negate"].is_private and not expected["negate"].is_private
    check(memory.AttachGlobalSymbol(), before, expected, ROWS)


def test_the_passes_leave_their_own_result_alone():
    mod = LegalizeOps()(
        function(
            "a = R.exp(R.negative(x))",
            'b = R.call_pure_packed("vm.builtin.copy", a, sinfo_args=MAT)',
            "return R.add(b, x)",
        )
    )
    for each in memory.memory_passes():
        mod = check(each, mod, arguments=ROWS)
    assert_structural_equal(weft.passes.Sequential(memory.memory_passes())(mod), mod)

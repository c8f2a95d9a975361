import os
import signal
import time
from random import Random

import numpy as np
import pytest

from support.command_line import weft
from weft import interpret, parse
from weft.analysis.arith import mark_wrapping
from weft.analysis.call_graph import referenced_functions
from weft.builder import BlockBuilder
from weft.ir import find_all, relax, rewrite_bottom_up, structural_equal, tir, walk
from weft.ir.node import set_field
from weft.ops import find_operator
from weft.passes.loop.rewriting import short_circuits
from weft.runtime import VirtualMachine
from weft.testing.fuzz import campaign, check_program, checks, random_program
from weft.testing.fuzz.data import DTYPES
from weft.testing.fuzz.layers import random_layer
from weft.testing.fuzz.pool import NoOperand, Pool, Tensor
from weft.testing.fuzz.programs import Program
from weft.testing.fuzz.structure_steps import repetition
from weft.testing.fuzz.worker import Worker, WorkerLost


def test_a_seed_stands_for_one_program():
    first, again, other = (random_program(seed) for seed in (3, 3, 4))
    assert structural_equal(first.module, again.module)
    assert not structural_equal(first.module, other.module)
    np.testing.assert_equal(first.calls, again.calls)


def test_programs_cover_the_language():
    modules = [random_program(seed).module for seed in range(120)]
    kinds = {type(node) for node in walk(modules)}
    assert kinds >= {
        relax.If,
        relax.MatchCast,
        relax.TupleGetItem,
        relax.DataflowBlock,
        relax.ExternFunc,
    }
    assert kinds >= {tir.Block, tir.DeclBuffer, tir.Bind, tir.IfThenElse, tir.Let, tir.FloorDiv}
    assert {each.dtype for each in find_all(modules, relax.TensorStructInfo)} == set(DTYPES)


def test_programs_overflow_count_down_and_outgrow_a_tile():
    programs = [random_program(seed) for seed in range(80)]
    kernels = find_all([each.module for each in programs], tir.PrimFunc)
    assert sum(mark_wrapping(each) is not each for each in kernels) > len(kernels) // 5
    assert not all(loop.counts_up for loop in find_all(kernels, tir.For))
    assert any(map(short_circuits, find_all(kernels, tir.Logical)))
    inputs = [x for seed in range(20) for x in random_layer(Random(seed))[1][0]]
    large = [x for x in inputs if max(x.shape) > 192]
    assert any(np.isinf(x).any() for x in large)


def test_programs_recurse_and_take_scalars():
    programs = [random_program(seed) for seed in range(80)]
    functions = [each for program in programs for each in program.module.items()]
    recursive = {type(func) for name, func in functions if name in referenced_functions(func)}
    assert recursive == {relax.Function, tir.PrimFunc}
    local = find_all([func for _, func in functions], relax.VarBinding)
    assert any(each.var in find_all(each.value, relax.Var) for each in local)
    scalars = [x for program in programs for x in program.calls[0] if isinstance(x, np.generic)]
    assert {each.dtype.name for each in scalars} >= {"float32", "int64", "bool"}


def test_a_call_with_effects_is_not_repeated_in_a_dataflow_block():
    builder, info = BlockBuilder(), relax.TensorStructInfo((2,), "float32")
    with builder.scope():
        builder.begin_binding_block()
        made = builder.emit(relax.Call(relax.ExternFunc("noisy"), [], [info]))
        pool = Pool(Random(0), builder, [Tensor(made)])
        repetition(pool)
        assert len(builder.end_block().bindings) == 2
        builder.begin_dataflow_block()
        with pytest.raises(NoOperand):
            repetition(pool)


@pytest.mark.parametrize("neighbour", [2.0, 1e30, np.inf, np.nan])
def test_an_error_bound_holds_whatever_else_is_in_the_tensor(neighbour):
    subject = checks.Subject(random_program(0)._replace(tolerances=(1e-3,)), 0)
    exact, near, far = ((np.float32([each, neighbour]),) for each in (1.0, 1.0005, 1.002))
    assert subject._result_difference(exact, near) is None
    assert "1 of 2 elements differ" in subject._result_difference(exact, far)


def test_a_pass_that_changes_its_input_is_found(monkeypatch):
    def rename_a_parameter(module):
        set_field(module["main"].params[0], "name_hint", "changed")
        return module

    monkeypatch.setattr(checks, "make_pass", lambda _: rename_a_parameter)
    assert "changed its input" in check_program(random_program(0), 0, ["passes"]).report


def test_each_mode_of_the_vm_is_run(monkeypatch):
    modes = []

    def machine(executable):
        modes.append(executable.exec_mode)
        return VirtualMachine(executable)

    monkeypatch.setattr(checks, "VirtualMachine", machine)
    assert check_program(random_program(0), 0) is None
    assert modes == ["bytecode", "compiled"]


def test_the_command_finds_nothing(tmp_path):
    outcome = weft("fuzz", "--count", 8, "--json", "-o", tmp_path)
    assert (outcome.code, outcome.json["programs"], outcome.json["findings"]) == (0, 8, [])


def miscompile(module, **options):
    """Compile with each maximum turned into a minimum."""
    maximum, minimum = find_operator("maximum"), find_operator("minimum")
    return REAL_COMPILE(
        rewrite_bottom_up(module, lambda n: minimum() if type(n) is maximum else n), **options
    )


REAL_COMPILE = checks.compile


def test_a_planted_miscompile_is_found_reduced_and_saved(monkeypatch, tmp_path):
    monkeypatch.setattr(checks, "compile", miscompile)
    monkeypatch.setattr(
        campaign.Worker, "call", lambda _, function, *arguments: function(*arguments)
    )
    seed = next(
        seed
        for seed in range(1, 200)
        if "R.maximum" in (program := random_program(seed)).module.script()
        and len(program.module.script()) < 2500
        and "WrongResult" in (check_program(program, seed, ["bytecode"]) or ())
    )
    outcome = weft(
        "fuzz", "--seed", seed, "--count", 1, "--checks", "bytecode", "--json", "-o", tmp_path
    )
    (finding,) = outcome.json["findings"]
    assert (outcome.code, finding["kind"]) == (1, "WrongResult")
    reduced = weft("print", finding["script"]).out
    assert "R.maximum" in reduced
    assert reduced.count(" = R.") <= 2
    assert weft("run", finding["script"], tmp_path / f"seed{seed}_call0.safetensors").code == 0


def test_reducing_a_wrong_result_leaves_no_memory_unwritten(monkeypatch):
    module = parse("""
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def kernel(A: T.Buffer((3, 3)), B: T.Buffer((3, 3))):
        for i, j in T.grid(3, 3):
            B[i, j] = A[i, j] + A[j, i]

    @R.function
    def main(x: R.Tensor((3, 3), "float32")):
        return R.call_tir(Module.kernel, (x,), R.Tensor((3, 3), "float32"))
""")
    failure = checks.Failure("bytecode", "WrongResult", "")

    def fails_with_a_kernel(worker, program, seed, names):
        return failure if find_all(program.module["main"], relax.Call) else None

    monkeypatch.setattr(campaign, "_check", fails_with_a_kernel)
    finding = campaign.Finding(failure, Program(module, [(np.ones((3, 3), "float32"),)], None))
    reduced = campaign._reduced(None, finding, 0, 60).program.module
    assert not find_all(reduced, tir.Add)
    assert not np.isnan(interpret(reduced)["main"](np.ones((3, 3), "float32"))).any()


def test_a_crash_or_a_hang_costs_only_the_worker(tmp_path):
    worker = Worker(str(tmp_path), timeout=60)
    with pytest.raises(WorkerLost, match="SIGKILL"):
        worker.call(os.kill, worker.call(os.getpid), signal.SIGKILL)
    assert worker.call(abs, -2) == 2
    worker.close()
    with pytest.raises(WorkerLost, match="no answer"):
        Worker(str(tmp_path), timeout=0.1).call(time.sleep, 60)

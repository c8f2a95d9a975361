"""Run PyTorch's own operator samples, its OpInfo database, through Weft's two routes.

    PYTHONPATH=tests nice python -m support.opinfo results.jsonl --samples 4

An operator's samples are compiled together, as one function, and apart only if that fails. The work
is done in forked processes, so a crash or a hang costs only one case. Results are appended to the
file, and a second run does only what the file lacks.

| verdict | meaning |
|---|---|
| native | Weft computed eager's result, or raised where eager does |
| mixed | the result is eager's, but PyTorch ran some of the function (`torch.compile` only) |
| refused | the importer named what it lacks (`torch.export` only) |
| excluded | PyTorch fails without Weft too, in `aot_eager` or in the exported program |
| wrong, crashed | a fault of Weft's |
"""

import argparse
import gc
import json
import logging
import multiprocessing
import random
import re
import resource
import sys
import time
import warnings
from collections import Counter, defaultdict
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.testing._internal import common_methods_invocations as database
from torch.utils import _pytree as pytree

import weft
from weft.frontends.pytorch.converter_context import as_array
from weft.frontends.pytorch.errors import TorchImportError
from weft.frontends.pytorch.segments import FAILURE, logger
from weft.frontends.torch_backend import backend

SHAPES = ("static", "dynamic", "errors")
DTYPES = ("float32", "bfloat16", "int64")
VERDICTS = ("native", "mixed", "refused", "excluded", "wrong", "crashed")
PASSES, FAULTS = ("native", "mixed"), ("wrong", "crashed")
TOLERANCES = {torch.float64: 1e-7, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}
UNSET_ELEMENTS = re.compile(r"(new_)?empty(_like|_strided|_permuted)?|resize_(as_)?")
TIED_POSITIONS = ("topk", "kthvalue", "median", "nanmedian", "mode")
"""Of equal elements, these may give the position of any."""
BATCH = 12
SECONDS_FOR_EACH_BATCH = 300
CASES_FOR_EACH_PROCESS = 100


class Slot(NamedTuple):
    position: int


def _filled(value, tensors):
    """TorchDynamo traces this several times as fast as it does `tree_unflatten`."""
    if isinstance(value, Slot):
        return tensors[value.position]
    if type(value) in (list, tuple):
        return type(value)([_filled(each, tensors) for each in value])
    if type(value) is dict:
        return {key: _filled(each, tensors) for key, each in value.items()}
    return value


class Samples(torch.nn.Module):
    """Calls an operator on several samples, whose tensors are the arguments."""

    def __init__(self, op, samples):
        super().__init__()
        originals = []

        def slot(tensor):
            originals.append(tensor)
            return Slot(len(originals) - 1)

        calls = [([each.input, *each.args], each.kwargs) for each in samples]
        self.op = op.get_op()
        self.calls = pytree.tree_map_only(
            torch.Tensor, slot, calls, lambda x: type(x) is torch.Size
        )
        self.inputs = lambda: tuple(map(_copy, originals))

    def forward(self, *tensors):
        return [self.op(*args, **kwargs) for args, kwargs in _filled(self.calls, tensors)]


def _copy(x):
    """With the same strides."""
    if x.layout != torch.strided or x.is_conj() or x.is_neg():
        return x.detach().clone()
    return x.new_empty(0).set_(x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride())


def _run(function, inputs):
    """The results, and the inputs afterwards."""
    torch.manual_seed(0)
    return function(*inputs), inputs


# Comparison


def _layout(x):
    return [step for size, step in zip(x.shape, x.stride(), strict=True) if size > 1]


def _owner(x, others):
    """The first of `others` whose memory `x` shares."""
    shared = (torch._C._is_alias_of(x, each) for each in others)
    return next((at for at, is_shared in enumerate(shared) if is_shared), None)


def _forms(outcome):
    """The strides of each tensor and what it aliases, which only `torch.compile` must keep."""
    leaves = pytree.tree_leaves(outcome[::-1])
    tensors = [x for x in leaves if isinstance(x, torch.Tensor) and x.layout == torch.strided]
    return [(_layout(x), _owner(x, tensors)) for x in tensors if x.numel()]


def _assert_close(actual, expected, exact):
    """A float may also be four times as far from the float64 result, `exact()`, as eager's."""
    if not (isinstance(expected, torch.Tensor) and expected.is_floating_point()):
        return torch.testing.assert_close(actual, expected, equal_nan=True)
    tolerance = TOLERANCES.get(expected.dtype, 2e-5)
    try:
        torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance, equal_nan=True)
    except AssertionError:
        truth = exact()
        if truth is None or (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            raise
        allowed = 4 * (expected - truth).nan_to_num(0, 0, 0).abs().max().item() + tolerance
        if not torch.allclose(actual.double(), truth.double(), tolerance, allowed, equal_nan=True):
            raise


def _compare(op, module, actual, expected):
    def exact(position):
        wide = [x.double() if x.is_floating_point() else x for x in module.inputs()]
        try:
            return pytree.tree_leaves(_run(module, wide))[position]
        except Exception:
            return None

    leaves = [pytree.tree_leaves(each) for each in (actual, expected)]
    tied = _tied_positions(op, module, expected[0], leaves[0])
    for position, (a, b) in enumerate(zip(*leaves, strict=True)):
        if isinstance(b, torch.Tensor) and (UNSET_ELEMENTS.fullmatch(op.name) or position in tied):
            assert (a.shape, a.dtype) == (b.shape, b.dtype)
        else:
            _assert_close(a, b, lambda position=position: exact(position))


def _tied_positions(op, module, results, actual):
    """The places among the leaves of those indices that select the values that eager found."""
    if op.name not in TIED_POSITIONS:
        return []
    tied, position = [], 0
    for (args, kwargs), result in zip(_filled(module.calls, module.inputs()), results, strict=True):
        position += len(pytree.tree_leaves(result))
        if isinstance(result, tuple) and args[0].ndim:
            later = args[2:] if op.name in ("topk", "kthvalue") else args[1:]
            axis, indices = kwargs.get("dim", later[0] if later else -1), actual[position - 1]
            kept = indices if indices.ndim == args[0].ndim else indices.unsqueeze(axis)
            selected = args[0].gather(axis, kept).reshape(indices.shape)
            torch.testing.assert_close(selected, result[0], equal_nan=True)
            assert kept.sort(axis)[0].diff(dim=axis).all(), "an element is selected twice"
            tied.append(position - 1)
    return tied


# The routes. Each prepares a function with Weft, and one with PyTorch alone.


class Compiled:
    def __init__(self, module, is_dynamic):
        self.module, self.is_dynamic, self.graphs = module, is_dynamic, 0

    def _compile(self, chosen):
        torch.compiler.reset()
        return torch.compile(self.module, backend=chosen, dynamic=self.is_dynamic)

    def with_weft(self):
        def counting(*args):
            self.graphs += 1
            return backend(*args)

        return self._compile(counting)

    def without_weft(self):
        return self._compile("aot_eager")


class Exported:
    graphs = 1

    def __init__(self, module, is_dynamic):
        self.module, self.is_dynamic = module, is_dynamic

    def _program(self):
        inputs = self.module.inputs()
        dims = tuple([torch.export.Dim.AUTO] * x.ndim for x in inputs)
        shapes = (dims,) if self.is_dynamic and inputs else None
        return torch.export.export(self.module, inputs, dynamic_shapes=shapes)

    def with_weft(self):
        mod = weft.frontends.from_exported_program(self._program())
        main = weft.VirtualMachine(weft.compile(mod))["main"]

        def function(*inputs):
            arrays = [as_array(x).copy() for x in inputs]
            results = list(map(_as_torch, main(*arrays)))
            for tensor, array in zip(inputs, arrays, strict=True):
                if as_array(tensor).tobytes() != array.tobytes():
                    tensor.copy_(_as_torch(array))
            return results

        return function

    def without_weft(self):
        return self._program().run_decompositions({}).module()


def _as_torch(value):
    if not isinstance(value, (weft.runtime.Tensor, np.ndarray)):
        return value
    array = np.asarray(value)
    tensor = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name))
    as_array(tensor)[...] = array
    return tensor


class Log(logging.Handler):
    def __init__(self):
        super().__init__(logging.WARNING)
        self.records = []

    def emit(self, record):
        self.records.append(record)


def _summary(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"


def _spoils_all_outputs(error):
    """Whether every sample has an unsupported node, so that none needs a trial of its own."""
    spoiled = set(getattr(error, "nodes", ()))
    if not spoiled:
        return False
    *nodes, output = next(iter(spoiled)).graph.nodes
    for node in nodes:
        spoiled.update([node] if spoiled.intersection(node.all_input_nodes) else [])
    return spoiled.issuperset(output.args[0])


def _attempt(op, route, prepare, expects_error):
    """The verdict on one way of running the samples, with a reason."""
    module, log = route.module, Log()
    logger.handlers, logger.propagate = [log], False
    try:
        actual = _run(prepare(), module.inputs())
    except Exception as error:
        actual = error
    if failures := [each.getMessage() for each in log.records if each.msg == FAILURE]:
        return "crashed", failures[0]
    if isinstance(actual, TorchImportError) and not expects_error:
        return "refused" if _spoils_all_outputs(actual) else "partly refused", _summary(actual)
    if expects_error:
        return ("native", "") if isinstance(actual, Exception) else ("wrong", "nothing is raised")
    if isinstance(actual, Exception):
        return "crashed", _summary(actual)
    try:
        expected = _run(module, module.inputs())
        _compare(op, module, actual, expected)
        if isinstance(route, Compiled) and _forms(actual) != _forms(expected):
            baseline = _forms(_run(route.without_weft(), module.inputs()))
            assert _forms(actual) == baseline, f"strides or aliases {_forms(actual)} != {baseline}"
    except Exception as error:
        return "wrong", _summary(error)
    if log.records or not route.graphs:
        return "mixed", log.records[0].getMessage() if log.records else "TorchDynamo made no graph"
    return "native", ""


ROUTES = {"compile": Compiled, "export": Exported}


def judge(op, samples, route_name, shapes):
    """A verdict and a reason for each sample."""
    way, expects_error = (route_name, shapes), shapes == "errors"
    route = ROUTES[route_name](Samples(op, samples), shapes == "dynamic")
    verdict, reason = _attempt(op, route, route.with_weft, expects_error)
    if verdict in (*PASSES, "refused"):
        return [(verdict, reason)] * len(samples)
    if len(samples) > 1:
        half = len(samples) // 2
        apart = [v for part in (samples[:half], samples[half:]) for v in judge(op, part, *way)]
        # Otherwise the samples fail only together, which is a fault too.
        if any(each not in PASSES for each, _ in apart):
            return apart
    if verdict == "partly refused" and "PyTorch cannot decompose" not in reason:
        return [("refused", reason)] * len(samples)
    baseline, why = _attempt(op, route, route.without_weft, expects_error)
    outcome = ("excluded", why) if baseline in FAULTS else (verdict.removeprefix("partly "), reason)
    return [outcome] * len(samples)


# The campaign


class Case(NamedTuple):
    """One line of the file. Its shapes are "static", "dynamic", or "errors" for error inputs."""

    name: str
    route: str
    shapes: str


OPERATORS = {op.full_name: op for op in database.op_db}


def _fails_in_eager(op, sample):
    try:
        module = Samples(op, [sample])
        module(*module.inputs())
    except Exception:
        return True
    return False


def samples_of(op, inputs, count, seed):
    """At most `count` samples of a dtype or of "errors", each after those and its number."""
    torch.manual_seed(seed)
    if inputs == "errors":
        every = [each.sample_input for each in op.error_inputs("cpu")]
    elif getattr(torch, inputs) in op.supported_dtypes("cpu"):
        every = op.sample_inputs("cpu", getattr(torch, inputs))
    else:
        every = []
    numbered = [(inputs, number, sample) for number, sample in enumerate(every)]
    random.Random(f"{seed} {op.full_name} {inputs}").shuffle(numbered)
    usable = (each for each in numbered if _fails_in_eager(op, each[2]) == (inputs == "errors"))
    return sorted(islice(usable, count))


def run_case(case, arguments):
    op, is_errors = OPERATORS[case.name], case.shapes == "errors"
    count = None if is_errors else arguments.samples
    kinds, size = (["errors"], 1) if is_errors else (DTYPES, BATCH)
    chosen = [each for kind in kinds for each in samples_of(op, kind, count, arguments.seed)]
    results = []
    for start in range(0, len(chosen), size):
        limit = int(time.process_time()) + SECONDS_FOR_EACH_BATCH
        resource.setrlimit(resource.RLIMIT_CPU, (limit, resource.RLIM_INFINITY))
        batch = chosen[start : start + size]
        verdicts = judge(op, [each[2] for each in batch], case.route, case.shapes)
        results += [(*each[:2], *verdict) for each, verdict in zip(batch, verdicts, strict=True)]
    return results


def _record(path, case, results):
    with path.open("a") as file:
        file.write(json.dumps({"case": case, "results": results}) + "\n")


def _recorded(path):
    lines = map(json.loads, path.read_text().splitlines() if path.exists() else ())
    return {Case(*line["case"]): line["results"] for line in lines}


def _pending(arguments):
    cases = [
        Case(name, route, shapes)
        for shapes, route, name in product(arguments.shapes, arguments.routes, OPERATORS)
        if re.fullmatch(arguments.operators, name)
        and (shapes != "errors" or OPERATORS[name].error_inputs_func)
    ]
    if arguments.draw:
        cases = random.Random(arguments.seed).sample(cases, arguments.draw)
    recorded, (part, parts) = _recorded(arguments.file), arguments.part
    return [
        case
        for case in cases[part::parts]
        if case not in recorded or any(each[2] in arguments.again for each in recorded[case])
    ]


def run_campaign(arguments):
    pending, context = _pending(arguments), multiprocessing.get_context("fork")
    done = context.Value("i")
    # What the first compilation imports and caches is then inherited by every process.
    first = OPERATORS["softmax"]
    for route in arguments.routes:
        judge(first, [samples_of(first, "float32", 1, 0)[0][2]], route, "dynamic")
    gc.freeze()

    def work():
        for case in pending[done.value :][:CASES_FOR_EACH_PROCESS]:
            _record(arguments.file, case, run_case(case, arguments))
            done.value += 1

    while done.value < len(pending):
        process = context.Process(target=work, daemon=True)
        process.start()
        process.join()
        if process.exitcode:
            failure = ("any", None, "crashed", f"the process ended with status {process.exitcode}")
            _record(arguments.file, pending[done.value], [failure])
            done.value += 1


def report(path):
    """Print the faults and a table of the counts. Gives the number of faults."""
    counts, operators = defaultdict(Counter), defaultdict(lambda: defaultdict(set))
    for case, results in sorted(_recorded(path).items()):
        for inputs, number, verdict, reason in results:
            row = case.route, case.shapes, inputs
            counts[row][verdict] += 1
            operators[row][case.name].add(verdict)
            if verdict in FAULTS:
                print(f"{verdict}: {case.name}, {', '.join(row)}, sample {number}: {reason}")
    print(f"| route | shapes | inputs | {' | '.join(VERDICTS)} | operators | all native |")
    for row, count in sorted(counts.items()):
        judged = [each - {"excluded"} for each in operators[row].values() if each != {"excluded"}]
        cells = [*row, *(count[each] for each in VERDICTS), len(judged), judged.count({"native"})]
        print(f"| {' | '.join(map(str, cells))} |")
    return sum(count[each] for count in counts.values() for each in FAULTS)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("file", type=Path, help="where results are kept")
    add("--operators", default=".*", help="a regular expression for their names")
    add("--routes", nargs="+", choices=ROUTES, default=list(ROUTES))
    add("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    add("--samples", type=int, help="the most to draw for each operator and dtype")
    add("--draw", type=int, help="run only so many cases, drawn at random")
    add("--seed", type=int, default=0)
    add("--again", nargs="+", choices=VERDICTS, default=(), help="redo the cases that have these")
    add("--part", nargs=2, type=int, default=(0, 1), metavar=("I", "N"), help="for N runs at once")
    add("--report", action="store_true", help="run nothing")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch._logging.set_logs(all=logging.CRITICAL)
    torch.set_num_threads(1)
    # This wrapper of the random operators seeds the generator, which cannot be traced.
    database.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)
    if not arguments.report:
        run_campaign(arguments)
    return min(report(arguments.file), 1)


if __name__ == "__main__":
    sys.exit(main())

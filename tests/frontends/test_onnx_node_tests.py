"""The node tests that ship with `onnx`. Run with `-m slow -s` to see the counts."""

import collections
import warnings

import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner
from onnx.reference import ReferenceEvaluator

import weft
from weft.frontends import onnx_backend

pytestmark = pytest.mark.slow

RANDOM = {"Bernoulli", "Dropout", "RandomUniformLike"}


def arrays(values):
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]


def agree(case, run, other=None):
    """Whether `run` gives the expected outputs, or those of `other`, at the case's tolerance."""
    for inputs, outputs in case.data_sets:
        results = run(arrays(inputs))
        expected = other(arrays(inputs)) if other else arrays(outputs)
        try:
            Runner.assert_similar_outputs(expected, results, case.rtol, case.atol)
        except AssertionError:
            return False
    return True


def converted(values, old, new):
    return [x.astype(new) if getattr(x, "dtype", None) == old else x for x in values]


def outcome(case):
    try:
        run = onnx_backend.prepare(case.model, exec_mode="bytecode").run
        if agree(case, run):
            return "passed"
    except weft.WeftError as error:
        return "refused" if isinstance(error, weft.ir.DiagnosticError) else "failed"
    if RANDOM & {node.op_type for node in case.model.graph.node}:
        return "expects the reference's random numbers"
    names = [each.name for each in case.model.graph.input]

    def reference(inputs):
        return ReferenceEvaluator(case.model).run(None, dict(zip(names, inputs, strict=True)))

    def exact_reference(inputs):
        return converted(reference(converted(inputs, "float32", "float64")), "float64", "float32")

    if not agree(case, reference):
        return "beyond the reference too"
    if not agree(case, exact_reference) and agree(case, run, exact_reference):
        return "expects the reference's rounding error"
    return "failed"


def test_node_cases_pass_or_are_refused():
    outcomes = collections.defaultdict(list)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")
        for case in cases:
            outcomes[outcome(case)].append(case.name)
    print(f"onnx {onnx.__version__}:", {kind: len(names) for kind, names in outcomes.items()})
    assert not outcomes["failed"]
    assert len(outcomes["passed"]) >= 0.9 * len(cases)

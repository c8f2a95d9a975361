"""The rows of `R.nn` and its kin mean in TVM what they mean here, and read back from its print."""

import pytest

import weft
from support import nn_cases, vision_cases
from support.operator_table import assert_same

pytestmark = pytest.mark.oracle

REASONS = {
    "TVM lacks the operator or the attribute": """max_pool1d_backward avg_pool1d_backward
        max_pool3d_backward avg_pool3d_backward resize1d resize2d-scales paged_attention
        paged_attention-lse""",
    "TVM cannot compile it": """attention-window-and-blind-rows attention_var_len conv2d-blocked
        conv3d_transpose-NDHWC instance_norm pixel_shuffle resize3d take_backward""",
    "TVM differs from PyTorch": "attention-grouped-causal",
    "TVM ignores `center`": "layer_norm-permuted",
    "TVM ignores a limit that is given at run time": """all_class_non_max_suppression-onnx
        all_class_non_max_suppression-tensorflow""",
}
DEPARTURES = {name: reason for reason, names in REASONS.items() for name in names.split()}


@pytest.mark.parametrize("case", nn_cases.CASES + vision_cases.CASES, ids=lambda case: case.name)
def test_same_result(case):
    tvm = pytest.importorskip("tvm")
    if case.name in DEPARTURES:
        pytest.skip(DEPARTURES[case.name])
    sizes, inputs = next(case.runs(case.dtypes[0]))
    theirs = tvm.script.from_source(case.module(case.dtypes[0], sizes).script(dialect="current"))
    ours = weft.interpret(weft.parse(theirs.script()))["main"](*inputs)
    vm = tvm.relax.VirtualMachine(tvm.compile(theirs, "llvm"), tvm.cpu())
    result = vm["main"](*map(tvm.runtime.tensor, inputs))
    expected = result.numpy() if hasattr(result, "numpy") else [each.numpy() for each in result]
    assert_same(ours, expected, 5 * case.tolerance)

"""What TVM prints, at every stage of its compilation, is read by Weft and survives printing."""

import pytest

import weft
from support.scripts import CALLS, module_of
from support.tvm_programs import MODELS, stages
from weft.ir import assert_structural_equal

pytestmark = pytest.mark.oracle

CUDA = {"kind": "cuda", "arch": "sm_80", "max_shared_memory_per_block": 49152, "host": "llvm"}
# A part of each call that TVM cannot legalise, with the words of TVM's error.
NOT_LEGALISED = {
    "window_size=": "sliding-window attention is not supported",
    "R.nn.attention_var_len(": "attention_var_len op is not supported",
    "R.nn.pixel_shuffle(": "no attribute 'pixel_shuffle'",
    "R.concat((g, g), axis=None)": "Cannot convert from type `None`",
}


def read(text, is_checked=True):
    parsed = weft.parse(text, check_well_formed=is_checked)
    again = weft.parse(parsed.script(), check_well_formed=is_checked)
    assert_structural_equal(again, parsed, map_free_vars=not is_checked)


@pytest.mark.parametrize("call", CALLS)
def test_an_operator_and_its_legalised_form(call):
    import tvm

    module = tvm.script.from_source(module_of(call))
    read(module.script(show_meta=True))
    legalize = tvm.relax.transform.LegalizeOps()
    refusal = next((words for part, words in NOT_LEGALISED.items() if part in call), None)
    if refusal is None:
        read(legalize(module).script(show_meta=True))
    else:
        with pytest.raises(Exception, match=refusal):
            legalize(module)


@pytest.mark.parametrize("target", ["llvm", CUDA], ids=["llvm", "cuda"])
@pytest.mark.parametrize("model", MODELS)
def test_every_stage_of_a_compilation(model, target):
    printed = stages(MODELS[model], target)
    assert len(printed) > 20
    for text in printed.values():
        try:
            read(text)
        except weft.dsl.ParseError as error:
            # Some of TVM's stages for devices are ill formed: they use variables out of scope.
            assert target == CUDA
            for fault in error.diagnostics:
                assert "is not defined here" in fault.message or "outer loop" in fault.message
            read(text, is_checked=False)

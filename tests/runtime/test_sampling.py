import numpy as np
import pytest

from weft import runtime

PROBABILITIES = np.array([[0.1, 0.0, 0.6, 0.3]], "float32")


def call(name, *args):
    return runtime.get_global_func(f"vm.builtin.{name}")(*args)


@pytest.mark.parametrize(
    ("top_p", "shares"), [(1.0, [9, 0, 54, 27]), (0.8, [0, 0, 60, 30]), (0.0, [0, 0, 90, 0])]
)
def test_tokens_are_drawn_in_proportion_from_the_nucleus(top_p, shares):
    samples, logits = (np.arange(90) + 0.5) / 90, np.log(PROBABILITIES + 1e-30) * 2
    for name, given in (("prob", [PROBABILITIES]), ("logits", [logits, 2.0])):
        scores, *rest = given
        tokens = [
            call(f"sample_top_p_from_{name}", runtime.tensor(scores), *rest, top_p, each)
            for each in samples
        ]
        assert np.bincount(tokens, minlength=4).tolist() == shares


def test_each_row_is_drawn_from_and_an_impossible_token_never_is():
    rows = runtime.tensor(np.array([[0, 0.5, 0.5, 0]] * 3, "float32"))
    samples = runtime.tensor(np.array([[0], [0.7], [1]], "float32"))
    assert call("multinomial_from_uniform", rows, samples).numpy().tolist() == [[1], [2], [2]]


def test_logits_are_changed_in_place():
    logits = runtime.tensor(np.array([[2, -1, 4]], "float32"))
    call("apply_repetition_penalty", logits, runtime.tensor(np.array([0, 1], "int32")), 2.0)
    assert logits.numpy().tolist() == [[1, -2, 4]]
    call("apply_softmax_with_temperature", logits, 0.5)
    weights = np.exp([[2, -4, 8]])
    np.testing.assert_allclose(logits.numpy(), weights / weights.sum(), rtol=1e-6)
    with pytest.raises(runtime.WeftError, match="from 0 to 2"):
        call("apply_repetition_penalty", logits, runtime.tensor(np.array([-1])), 2.0)

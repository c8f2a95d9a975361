import numpy as np
import pytest

import weft
from weft.ir import assert_structural_equal, relax
from weft.training import SGD, Adam, MomentumSGD

PARAMS = [
    relax.Var("w", relax.TensorStructInfo((3, 2), "float32")),
    relax.Var("b", relax.TensorStructInfo((2,), "float32")),
]


@pytest.mark.parametrize(
    ("optimizer", "twin", "options"),
    [
        (SGD, "SGD", {"weight_decay": 0.1}),
        (MomentumSGD, "SGD", {"momentum": 0.9}),
        (MomentumSGD, "SGD", {"momentum": 0.8, "nesterov": True, "weight_decay": 0.1}),
        (Adam, "Adam", {"betas": (0.8, 0.99), "eps": 1e-3, "weight_decay": 0.1}),
    ],
)
def test_steps_are_those_of_pytorch(optimizer, twin, options):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)

    def random():
        return [rng.standard_normal(shape, "float32") for shape in ((3, 2), (2,))]

    params = random()
    expected = [torch.tensor(each) for each in params]
    reference = getattr(torch.optim, twin)(expected, lr=0.05, **options)
    ours = optimizer(0.05, **options).init(PARAMS)
    step, state = weft.interpret(ours.get_function()), ours.state
    for _ in range(5):
        gradients = random()
        params, state = step(params, gradients, state)
        for tensor, gradient in zip(expected, gradients, strict=True):
            tensor.grad = torch.tensor(gradient)
        reference.step()
    assert state[0] == 5
    for actual, tensor in zip(params, expected, strict=True):
        np.testing.assert_allclose(actual, tensor.numpy(), atol=1e-6)


def test_the_update_round_trips():
    mod = weft.IRModule({"step": Adam(0.1).init(PARAMS).get_function()})
    assert_structural_equal(weft.parse(mod.script()), mod)


def test_parameters_are_checked():
    with pytest.raises(weft.WeftError, match="with `init`"):
        SGD(0.1).get_function()
    with pytest.raises(weft.WeftError, match="`n` must be a float tensor"):
        Adam(0.1).init(relax.Var("n", relax.TensorStructInfo((2,), "int32")))

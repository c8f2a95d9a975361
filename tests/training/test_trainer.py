import numpy as np
import pytest

import weft
from weft.dsl import I, R
from weft.ir import assert_structural_equal
from weft.training import SGD, Adam, AppendLoss, SetupTrainer, Trainer, TrainingError, loss

SCORES = R.Tensor(("n", 4), "float32")


@I.ir_module
class Normalised:
    I.module_attrs({"param_num": 3, "state_num": 2})

    @R.function
    def backbone(
        x: R.Tensor(("n", 3), "float32"),
        w: R.Tensor((3, 4), "float32"),
        gamma: R.Tensor((4,), "float32"),
        beta: R.Tensor((4,), "float32"),
        mean: R.Tensor((4,), "float32"),
        variance: R.Tensor((4,), "float32"),
    ):
        with R.dataflow():
            normed = R.nn.batch_norm(R.matmul(x, w), gamma, beta, mean, variance, axis=1)
            y, new_mean, new_variance = normed[0], normed[1], normed[2]
            R.output(y, new_mean, new_variance)
        return y, new_mean, new_variance


def info(array):
    return R.Tensor(array.shape, array.dtype.name)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("shape", [(5, 4), (2, 4, 3)])
def test_losses_are_those_of_pytorch(reduction, shape):
    torch = pytest.importorskip("torch")
    functional, rng = torch.nn.functional, np.random.default_rng(0)
    x, y = rng.standard_normal((2, *shape), "float32")
    labels, weights = rng.integers(0, 4, shape[:1] + shape[2:]), rng.random(4, "float32")
    one_hot = np.moveaxis(np.eye(4, dtype="int64")[labels], -1, 1)

    def ours(criterion, *arrays):
        return weft.interpret(criterion(*map(info, arrays)))(*arrays)

    def theirs(function, *arrays, **options):
        return function(*map(torch.tensor, arrays), **{"reduction": reduction, **options})

    ignoring = theirs(functional.cross_entropy, x, labels, weights, ignore_index=1)
    pairs = [
        (ours(loss.L1Loss(reduction), x, y), theirs(functional.l1_loss, x, y)),
        (ours(loss.MSELoss(reduction), x, y), theirs(functional.mse_loss, x, y)),
        (ours(loss.CrossEntropyLoss(reduction, 1), x, labels, weights), ignoring),
        (ours(loss.CategoricalCrossEntropyLoss(reduction, 1), x, one_hot, weights), ignoring),
        (
            ours(loss.CategoricalCrossEntropyLoss("sum"), x, one_hot, weights),
            theirs(functional.cross_entropy, x, labels, weights, reduction="sum"),
        ),
    ]
    for actual, expected in pairs:
        np.testing.assert_allclose(actual, expected.numpy(), rtol=1e-5, atol=1e-6)


def test_the_loss_joins_the_models_dataflow_block():
    @I.ir_module
    class Before:
        @R.function
        def main(x: R.Tensor(("m", 4), "float32"), count: R.Tensor((), "int64")):
            with R.dataflow():
                y = R.exp(x)
                calls = count + 1
                R.output(y, calls)
            return y, calls

    @R.function
    def main_loss(
        x: R.Tensor(("m", 4), "float32"),
        count: R.Tensor((), "int64"),
        targets: R.Tensor(("m", 4), "float32"),
    ):
        with R.dataflow():
            y = R.exp(x)
            calls = count + 1
            total = R.sum(R.abs(y - targets))
            R.output(calls, total)
        return total, calls

    rows = weft.ir.tir.Var("rows", "int64")
    scores = R.Tensor((rows, 4), "float32")
    after = AppendLoss("main", loss.L1Loss("sum")(scores, scores))(Before)
    assert_structural_equal(after["main_loss"], main_loss)
    weft.analysis.check_well_formed(after)


def test_training_follows_pytorch():
    torch = pytest.importorskip("torch")
    labels_info = R.Tensor(("n",), "int64")
    mod = SetupTrainer(loss.CrossEntropyLoss(), Adam(0.05), [SCORES, labels_info])(Normalised)
    assert_structural_equal(weft.parse(mod.script(show_meta=True)), mod)
    trainer = Trainer(mod, weft.VirtualMachine(weft.compile(mod)))
    trainer.xavier_uniform_init_params(seed=0)
    trainer.load_params({"gamma": np.ones(4, "float32")})
    params = [torch.tensor(p.numpy(), requires_grad=True) for p in trainer.export_params().values()]
    assert 0.5 < params[0].abs().max() <= (6 / 7) ** 0.5
    reference, mean = torch.optim.Adam(params, lr=0.05), torch.zeros(4)
    rng = np.random.default_rng(0)
    for batch in (8, 5, 16):
        x, labels = rng.standard_normal((batch, 3), "float32"), rng.integers(0, 4, batch)
        hidden = torch.tensor(x) @ params[0]
        scores = torch.nn.functional.batch_norm(hidden, mean, torch.ones(4), *params[1:], True)
        expected = torch.nn.functional.cross_entropy(scores, torch.tensor(labels))
        reference.zero_grad()
        expected.backward()
        reference.step()
        assert float(trainer.update(x, labels)) == pytest.approx(expected.item(), rel=1e-4)
    w, gamma, beta = (each.numpy() for each in trainer.export_params().values())
    moving_mean, variance = (each.numpy() for each in trainer.export_states().values())
    np.testing.assert_allclose(w, params[0].detach(), atol=1e-4)
    np.testing.assert_allclose(moving_mean, mean, atol=1e-5)
    inferred = (x @ w - moving_mean) / np.sqrt(variance + 1e-5) * gamma + beta
    np.testing.assert_allclose(trainer.predict(x).numpy(), inferred, atol=1e-4)


def test_mistakes_are_named():
    def set_up(mod=Normalised, criterion=None, scores=SCORES):
        return SetupTrainer(criterion or loss.MSELoss(), SGD(0.1), [scores, scores])(mod)

    with pytest.raises(TrainingError, match="param_num"):
        set_up(Normalised.without_attr("state_num"))
    with pytest.raises(TrainingError, match=r"1 prediction\(s\) and 1 state\(s\), not 3"):
        set_up(Normalised.with_attr("state_num", 1))
    with pytest.raises(TrainingError, match="a loss is a scalar"):
        set_up(criterion=loss.MSELoss("none"))
    with pytest.raises(TrainingError, match="but the model gives"):
        set_up(scores=R.Tensor(("n", 5), "float32"))
    mod = set_up()
    trainer = Trainer(mod, weft.interpret(mod), zero_init_param_state=False)
    with pytest.raises(TrainingError, match="`w` has no value"):
        trainer.predict(np.ones((2, 3), "float32"))
    with pytest.raises(TrainingError, match="did you mean `gamma`"):
        trainer.load_params({"gama": np.ones(4, "float32")})
    with pytest.raises(TrainingError, match="there are 2 states, not 0"):
        trainer.load_states([])

"""What an exported program promises beside its values: guards, checks, updates and precision."""

import io

import numpy as np
import pytest

import weft
from weft.ir import assert_structural_equal

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.export import Dim  # noqa: E402
from torch.nn import functional as F  # noqa: E402

from weft.frontends.pytorch import from_exported_program  # noqa: E402


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, y=None):
        return self.function(x) if y is None else self.function(x, y)


def export(function, *inputs, dims=None):
    return torch.export.export(Function(function), inputs, dynamic_shapes=dims)


def compiled(mod):
    return weft.VirtualMachine(weft.compile(mod))


def main_of(program, build=weft.interpret):
    mod = from_exported_program(program)
    assert_structural_equal(weft.parse(mod.script()), mod)
    return build(mod)["main"]


def assert_same(results, expected, **tolerances):
    actual = [torch.tensor(np.asarray(each)) for each in results]
    torch.testing.assert_close(actual, list(expected), equal_nan=True, **tolerances)


def reloaded(program):
    file = io.BytesIO()
    torch.export.save(program, file)
    return torch.export.load(file)


def branching(x, y):
    return x + 1 if x.shape[0] % 2 == 0 and y.shape[0] > x.shape[0] + 3 else x - 1


@pytest.mark.parametrize("store", [lambda program: program, reloaded], ids=["live", "loaded"])
def test_a_guard_becomes_a_check_that_names_it(store):
    x, y = torch.ones(4), torch.ones(12)
    main = main_of(store(export(branching, x, y, dims=[[Dim.AUTO]] * 2)), compiled)
    assert_same(main(torch.ones(6), y), [torch.full([6], 2.0)])
    with pytest.raises(weft.WeftError, match="exported for x_size0 % 2 == 0, but x_size0 is 3"):
        main(torch.ones(3), y)
    with pytest.raises(weft.WeftError, match="but y_size0 is 7 and x_size0 is 4"):
        main(x, torch.ones(7))


def test_a_loaded_guard_that_pytorch_does_not_restore_is_not_dropped():
    program = reloaded(export(branching, torch.ones(4), torch.ones(12), dims=[[Dim.AUTO]] * 2))
    with pytest.raises(weft.WeftError, match=r"guard .* % 2.* cannot be checked"):
        from_exported_program(program, run_ep_decomposition=False)


def test_run_time_assertions_name_their_conditions():
    def function(x, k):
        torch._assert_async((x > 0).all(), "x is not {positive}")
        count = k.item()
        torch._check(count >= 2)
        return x.new_ones(count)

    main = main_of(export(function, torch.ones(2), torch.tensor(3)), compiled)
    assert_same(main(torch.ones(2), torch.tensor(4)), [torch.ones(4)])
    with pytest.raises(weft.WeftError, match=r"x is not \{positive}"):
        main(torch.tensor([1.0, 0.0]), torch.tensor(4))
    for count in (1, -3):
        with pytest.raises(weft.WeftError, match="u0 >= 2"):
            main(torch.ones(2), torch.tensor(count))


@pytest.mark.parametrize("build", [weft.interpret, compiled])
def test_bounds_and_numbers_that_are_read_from_data(build):
    def function(x, k):
        at, chosen = k.item(), x[x > 2]
        slices = x[at:], x[:at], x[1:at:2], x[: (x > 2).sum()], chosen[1:], chosen[:-2]
        return *slices, x[at % 3], x * x.mean().item() + at // 2

    main = main_of(export(function, torch.arange(6.0), torch.tensor(1)), build)
    for at, x in [(2, torch.arange(6.0)), (-2, -torch.arange(6.0)), (9, torch.full([6], 3.0))]:
        assert_same(main(x.numpy(), np.array(at)), function(x, torch.tensor(at)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: F.embedding(i, x),
        lambda x, i: x.gather(1, i[None]),
        lambda x, i: x.index_select(0, i),
        lambda x, i: x.scatter(1, i[None], 3.0),
        lambda x, i: x.index_add(1, i, x),
        lambda x, i: x.index_copy(0, i, x),
        lambda x, i: x.repeat_interleave(i, 0),
        lambda x, i: x.masked_scatter(i <= 0, x[0]),
        lambda x, i: F.one_hot(i, 2),
        lambda x, i: F.cross_entropy(x, i),
        lambda x, i: F.binary_cross_entropy(x[0], i.float()),
    ],
)
def test_data_that_pytorch_refuses_is_refused(function):
    x, good, bad = torch.rand(2, 2), torch.tensor([1, 0]), torch.tensor([0, -1])
    main = main_of(export(function, x, good))
    assert_same(main(x.numpy(), good.numpy()), [function(x, good)])
    with pytest.raises((IndexError, RuntimeError)):
        function(x, bad)
    with pytest.raises(weft.WeftError):
        main(x.numpy(), bad.numpy())


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(3)
        self.register_buffer("last", torch.zeros(3))

    def forward(self, x, y):
        before, old_x = self.last.clone(), x.clone()
        self.last.copy_(x[0])
        x.copy_(y)
        y.copy_(old_x)
        return self.norm(x), before, old_x.flatten()


@pytest.mark.parametrize("build", [weft.interpret, compiled])
def test_inputs_and_buffers_are_updated_in_place(build):
    model, shapes = Stateful(), [{0: Dim("batch", min=2)}] * 2
    program = torch.export.export(
        model, (torch.ones(4, 3), torch.ones(4, 3)), {}, dynamic_shapes=shapes
    )
    mod = from_exported_program(program)
    assert_structural_equal(weft.parse(mod.script()), mod)
    main, buffers = (
        build(mod)["main"],
        [each.numpy().copy() for each in mod["main"].attrs["buffers"]],
    )
    for batch in (2, 5):
        inputs = torch.randn(batch, 3), torch.randn(batch, 3)
        arrays = [each.numpy().copy() for each in inputs]
        assert_same(main(*arrays, *buffers), [each.detach() for each in model(*inputs)])
        assert_same([*arrays, *buffers], [*inputs, *model.buffers()])


def half_layers(x):
    big, tiny = torch.full((1, 2, 64), 40.0).half(), x * 0.01
    image, ones = torch.full((1, 64, 1, 1), 40.0).half(), torch.ones(2).half()
    return [
        F.rms_norm(tiny, (2,)),
        torch.baddbmm(big[:, :, :2], big, big.mT * x[0], alpha=1 / 8),
        torch.addbmm(x, big, big.mT, alpha=1 / 8),
        F.linear(big[0] * x[0], big[0], ones * -60000),
        F.conv2d(image * x[0], image, ones[:1] * -60000),
        (x * 300).var(0) / 4,
        (x * 300).std(0),
        F.layer_norm(tiny, (2,), torch.full([2], 1e5), torch.tensor([-9e4, 9e4])),
        (x * 9000).round(decimals=2),
        F.avg_pool2d(image.reshape(1, 8, 8) * x[0] * 1000, 8, divisor_override=100),
    ]


def test_half_precision_layers_round_once():
    x = torch.tensor([1.0, -1.0]).half()
    results = main_of(export(half_layers, x))(x.numpy())
    assert results[0].astype(float).round(2).tolist() == [1, -1] and results[1].max() == 12840
    assert_same(results, half_layers(x), atol=0, rtol=2e-3)


def formulas(x):
    unary = (
        *(torch.erfc, torch.lgamma, torch.log1p, torch.expm1, torch.log2, torch.log10, torch.exp2),
        *(torch.signbit, torch.sinc, torch.logit, torch.reciprocal, torch.special.log_ndtr),
        *(torch.digamma, torch.erfinv, torch.special.ndtri, torch.special.erfcx),
        *(F.elu, F.softplus, F.logsigmoid, F.mish, F.selu, lambda x: x.round(decimals=-1)),
    )
    binary = (torch.hypot, torch.copysign, torch.logaddexp, torch.fmax, torch.xlogy)
    scans = (*x.cummax(0), *x.flip(0).cummin(0), x.logcumsumexp(0))
    complex_size = torch.complex(x, x).abs()
    return *[f(x) for f in unary], *[f(x, x[:, None]) for f in binary], *scans, complex_size


def test_formulas_at_their_edges():
    sizes = torch.tensor([0, 1e-30, 1e-8, 0.3, 1, 2, 6, 8, 30, 1000, 1e30, torch.inf])
    x = torch.cat([sizes, -sizes, torch.tensor([torch.nan])])
    results = main_of(export(formulas, x), compiled)(x)
    assert_same(results, formulas(x), atol=1e-37, rtol=2e-6)

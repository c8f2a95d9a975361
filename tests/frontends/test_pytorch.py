"""Imported programs against PyTorch itself. Exporting is slow, so each holds many operators."""

import numpy as np
import pytest

import weft
from weft.analysis import check_well_formed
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

    def forward(self, x):
        return self.function(x)


def export(function, x, dims=None):
    model = function if isinstance(function, nn.Module) else Function(function)
    return torch.export.export(model.eval(), (x,), dynamic_shapes=dims and (dims,))


def assert_same(results, expected, tolerance=2e-5):
    expected = torch.utils._pytree.tree_leaves(expected)
    assert len(results) == len(expected)
    for position, (result, tensor) in enumerate(zip(results, expected, strict=True)):
        actual = torch.tensor(np.asarray(result))
        torch.testing.assert_close(
            actual,
            tensor.detach(),
            atol=tolerance,
            rtol=tolerance,
            equal_nan=True,
            msg=f"output {position}: {{}}".format,
        )


def compiled(mod):
    return weft.VirtualMachine(weft.compile(mod))


def random(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def pointwise(x):
    whole, tiny = (x * 4).to(torch.int32), x * 1e-9
    return [
        *[
            f(x)
            for f in (
                torch.abs,
                torch.neg,
                torch.round,
                torch.sign,
                torch.erf,
                torch.exp2,
                torch.reciprocal,
            )
        ],
        *[
            f(x)
            for f in (
                F.elu,
                F.hardswish,
                F.mish,
                F.leaky_relu,
                F.softplus,
                F.relu6,
                F.gelu,
                F.logsigmoid,
            )
        ],
        *[f(x.abs()) for f in (torch.log2, torch.log10, torch.rsqrt)],
        *[
            torch.log1p(tiny) * 1e9,
            torch.expm1(tiny) * 1e9,
            torch.log1p(x.abs() * 1e30),
            torch.expm1(x),
        ],
        *[whole / 3, whole // 3, whole % 3, whole.fmod(3), whole.div(3, rounding_mode="trunc")],
        *[
            whole + 0.5,
            whole > 0.5,
            whole == x,
            whole & 5,
            whole << 1,
            whole.sin(),
            2**x,
            x**3,
            x.abs() ** 1.5,
        ],
        *[
            1 - x,
            x.add(whole, alpha=2),
            x.clamp(min=0.1),
            x.clamp(-x.abs() / 2, x.abs()),
            x / x.shape[0],
        ],
        *[
            (x > 0) | (whole < -2),
            ~(x > 0),
            x.logical_and(whole),
            (x > 0) + (x > 1),
            (x.log()).isnan(),
        ],
        *[
            torch.where(x > 0, x, 0),
            x.masked_fill(x < 0, float("-inf")),
            x.half().double(),
            x.log().nan_to_num(),
        ],
    ]


def shaping(x):
    n = x.shape[0]
    changed = x.clone()
    changed[:, 1] = 5
    changed[:, 2:4] *= x[:, :2]
    return [
        *[
            x.view(-1),
            x.T,
            x[:, None].expand(-1, 2, -1),
            x[None].squeeze(0),
            x.repeat(2, 1, 2),
            x.repeat(1, n),
        ],
        *[
            x[1:],
            x[:, -2:],
            x[:, 1::2],
            x[-1],
            x[:, 9:],
            x[: n - 1],
            x.flip(0, 1),
            x.roll(2, 1),
            changed,
        ],
        *[
            *x.chunk(2, 1),
            *x.split([1, 5], 1),
            torch.cat([x, x.int(), torch.empty(0)]),
            torch.stack([x, x], -1),
        ],
        *[
            F.pad(x, (1, -2, 2, 0), value=3),
            F.pad(x, (n, 1)),
            F.pad(x, (2, 1), "reflect"),
            F.pad(x, (1, 1), "circular"),
        ],
        *[
            x.tril(1),
            x.unfold(1, 3, 2),
            x[:2].diagonal(1),
            torch.eye(n),
            x.new_ones(n, 2),
            torch.full_like(x, 2),
        ],
        *[
            torch.arange(n),
            torch.arange(0.5, 2, 0.25),
            torch.linspace(0, 1, 5),
            x.repeat_interleave(2, 1),
        ],
    ]


def indexing(x):
    order, cube = x.argsort(1), x.reshape(-1, 2, 3)[:, :, :, None] * torch.arange(4)
    rows, columns = torch.tensor([[0], [-1]]), torch.tensor([2, 0, 1])
    written, masked = cube.clone(), x.clone()
    written[:, rows, columns] = cube[:, :, :, :1] + 1
    masked[x > 0] = 7
    return [
        *[
            x.gather(1, order),
            x.index_select(1, columns),
            F.embedding(order, x.T),
            F.one_hot(order, 6),
        ],
        *[cube[:, rows, columns], cube[:, rows, :, columns], x[:, columns], written, masked],
        *[
            x.scatter(1, order[:, :2], x),
            x.scatter(1, order[:, :2], 3),
            x.scatter_add(1, order // 2, x),
        ],
        *[x.scatter_reduce(1, order // 2, x, how, include_self=False) for how in ("amax", "mean")],
        *[
            x.index_add(1, columns, x[:, :3]),
            x.masked_scatter(x > 0, -x),
            x[x > 0],
            (x > 0).nonzero(),
        ],
    ]


def reductions(x):
    return [
        *[
            x.sum(),
            x.mean(0),
            x.prod(1, True),
            x.amax((0, 1)),
            x.max(),
            x.argmin(),
            *x.min(1),
            (x > 0).sum(1),
        ],
        *[x.var(1), x.std(0, correction=0), x.norm(), x.norm(1, 1), x.norm(3, 0), x.logsumexp(1)],
        *[
            (x > 1).any(1),
            (x > -1).all(),
            x.cumsum(0),
            (x > 0).cumsum(1),
            *x.topk(2),
            *x.sort(0, True),
        ],
        *[
            x @ x.T,
            x @ x[0],
            torch.einsum("ij,kj->ki", x, x),
            torch.addmm(x[0], x.T, x, beta=2, alpha=3),
        ],
        *[
            x.softmax(0),
            x.log_softmax(1),
            F.normalize(x),
            F.cross_entropy(x, x.argmin(1)),
            F.mse_loss(x, -x),
        ],
    ]


def rarities(x):
    # PyTorch traces several of these only for a constant size.
    x = x[:2]
    counts, spectrum = (
        (x[0] > 0).long() + 1,
        torch.stft(x, 4, 2, window=torch.hann_window(4), return_complex=True),
    )
    turned = torch.view_as_complex(x.reshape(-1, 3, 2)) * torch.polar(
        torch.ones(3), torch.arange(3.0)
    )
    return [
        *[x.hypot(x[0]), x.copysign(-x[0]), x.signbit(), x.log().fmax(x), x.round(decimals=1)],
        *[
            x.view(torch.int32),
            *x.kthvalue(2),
            x.masked_select(x[0] > 0),
            *counts.unique(return_counts=True),
        ],
        *[torch.searchsorted(x.sort()[0], -x), x.repeat_interleave(counts, 1), x.sum().softmax(0)],
        torch.searchsorted(x.round(), x.T.reshape(2, 6).round(), right=True, sorter=x.argsort()),
        F.embedding_bag(x[0].argsort(), x.T, torch.tensor([0, 2, 2]), mode="mean", padding_idx=1),
        *[
            spectrum.abs(),
            torch.view_as_real(turned[:, 1:] / (turned[:, :2].conj() + 1j)),
            turned.imag,
        ],
        *[torch.fft.irfft(torch.fft.rfft(x) * 2j, 6), torch.fft.fft2(x, norm="ortho").real],
    ]


def images(x):
    weight, grid = x[:1].sum(0)[:, None, :3, :3], x[:, :2, :3, :4].permute(0, 2, 3, 1)
    return [
        *[
            F.conv2d(x, weight, x[0, :, 0, 0], 2, 1, groups=4),
            F.conv_transpose2d(x, weight, None, 2, 1, 1),
        ],
        *[*F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True), F.max_pool1d(x[0], 2)],
        *[
            F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
            F.avg_pool2d(x[0], 2, divisor_override=3),
        ],
        *[F.adaptive_avg_pool2d(x, (3, 2)), F.adaptive_avg_pool1d(x[0], 1), F.pixel_shuffle(x, 2)],
        *[
            F.interpolate(x, scale_factor=1.7, mode=mode)
            for mode in ("nearest", "nearest-exact", "bilinear")
        ],
        *[F.interpolate(x, (5, 11), mode="bicubic", align_corners=True), F.unfold(x, 2)],
        *[
            F.grid_sample(x, grid, align_corners=False),
            F.layer_norm(x, (7, 8)),
            F.rms_norm(x, (8,)),
        ],
        *[F.group_norm(x, 2, x[0, :, 0, 0]), F.instance_norm(x), F.prelu(x, x[0, :, 0, 0])],
        *F.adaptive_max_pool2d(x, (3, 5), return_indices=True),
        F.interpolate(x, (3, 5), mode="bicubic", antialias=True),
        F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], is_causal=True, enable_gqa=True),
        F.scaled_dot_product_attention(x[0], x[0], x[0], x[0, 0, :, :7] > 0.5, scale=0.3),
    ]


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (pointwise, [6]),
        (shaping, [6]),
        (indexing, [6]),
        (reductions, [6]),
        (rarities, [6]),
        (images, [4, 7, 8]),
    ],
)
@pytest.mark.parametrize("build", [weft.interpret, pytest.param(compiled, marks=pytest.mark.slow)])
def test_operators_at_a_size_that_was_not_traced(function, shape, build):
    mod = from_exported_program(export(function, random(5, *shape), {0: Dim.DYNAMIC}))
    check_well_formed(mod)
    x = random(4, *shape)
    assert_same(build(mod)["main"](x.numpy()), function(x))


def mixed_dtypes(x):
    half, edges, counts = x.half(), torch.tensor([-1, 0, 1]), (x.abs() * 2).to(torch.uint8)
    return [
        *[torch.searchsorted(edges, x), torch.bucketize(x, edges), x.log().sign()],
        *[(half / 1e5) * 1e5, torch.linalg.vector_norm(half * 300, dim=1)],
        F.batch_norm(half * 1000, torch.zeros(6), torch.full((6,), 1e6)),
        *[counts.any(1), counts.all(1), (x > 0).any(dim=()), torch.erfc(x + 2).log()],
        *[*x.sum().sort(), *x.sum().topk(1), x.sum().index_select(0, torch.tensor([0]))],
    ]


def test_operands_of_mixed_dtypes_and_without_axes():
    x = random(4, 6)
    results = weft.interpret(from_exported_program(export(mixed_dtypes, x)))["main"](x.numpy())
    assert_same(results, mixed_dtypes(x), tolerance=2e-3)


def small_network():
    torch.manual_seed(0)
    norm = nn.BatchNorm2d(4)
    norm.running_mean.normal_()
    layers = [nn.Conv2d(3, 4, 3), norm, nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(2), nn.Linear(9, 8)]
    encoder = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    return nn.Sequential(*layers, encoder).eval()


networks = pytest.mark.parametrize(
    "make", [lambda: small_network()[:4], pytest.param(small_network, marks=pytest.mark.slow)]
)


@networks
def test_a_network_keeps_its_names_round_trips_and_compiles(make):
    model = make()
    mod = from_exported_program(export(model, random(2, 3, 8, 8), {0: Dim("batch", max=16)}))
    assert 'R.Tensor(("batch", 3, 8, 8)' in mod.script() and "p_0_weight" in mod.script()
    assert_structural_equal(weft.parse(mod.script()), mod)
    main = compiled(mod)["main"]
    for batch in (1, 5):
        assert_same(main(random(batch, 3, 8, 8)), model(random(batch, 3, 8, 8)))
    with pytest.raises(weft.WeftError, match="exported for batch <= 16, but batch is 17"):
        main(random(17, 3, 8, 8))


def test_weights_as_inputs_and_a_derived_size():
    model, x = nn.Linear(3, 2).bfloat16(), random(6, 3).bfloat16()
    program = export(model, x, {0: 2 * Dim("pairs")})
    mod = from_exported_program(program, keep_params_as_input=True, unwrap_unit_return_tuple=True)
    assert mod["main"].attrs["num_input"] == 1
    weights = [each.numpy() for each in mod["main"].attrs["params"]]
    result = weft.interpret(mod)["main"](x[:4].float().numpy().astype("bfloat16"), *weights)
    assert_same([result.astype("float32")], model(x[:4]).float(), 2e-2)


def test_branches_and_sizes_read_from_data():
    def function(x):
        count = (x > 0).sum().item()
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, [x]), torch.ones(count)

    main = weft.interpret(from_exported_program(export(function, random(4))))["main"]
    for x in (random(4), -random(4)):
        assert_same(main(x.numpy()), function(x))


def test_every_missing_operator_is_listed_and_can_be_supplied():
    def function(x):
        return torch.special.airy_ai(x) + torch.i0(x) + torch.i0(-x)

    program = export(function, random(3))
    with pytest.raises(weft.WeftError, match="2 unsupported") as raised:
        from_exported_program(program)
    assert "aten.i0.default, at node `i0`, `i0_1`" in str(raised.value)
    assert "return self.function(x)" in str(raised.value)
    custom = {"special_airy_ai": lambda site, x: x * 2, "i0.default": lambda site, x: x}
    main = weft.interpret(from_exported_program(program, custom_convert_map=custom))["main"]
    assert_same(main(random(3).numpy()), random(3) * 2)


def test_what_is_no_exported_program_is_refused():
    with pytest.raises(weft.WeftError, match="expected an ExportedProgram, not Linear"):
        from_exported_program(nn.Linear(1, 1))

"""`torch.compile(backend="weft")` against eager mode: values, layouts, effects and errors."""

import copy
import gc
import logging
import weakref

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402

from weft.frontends.pytorch import segments, weights  # noqa: E402
from weft.frontends.torch_backend import backend  # noqa: E402


@pytest.fixture(autouse=True)
def log(caplog):
    """The back end's lines. A test fails if it leaves one unread, so none passes by fall-back."""
    torch.compiler.reset()
    torch.manual_seed(0)
    lines = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: lines.append(record.getMessage())
    segments.logger.addHandler(handler)
    yield lines
    segments.logger.removeHandler(handler)
    assert lines == []


def fast(function, **options):
    return torch.compile(function, backend=backend, **options)


def form(tensors):
    """The layout of each tensor, and the first of them that has the same storage."""
    storages = [x.untyped_storage().data_ptr() for x in tensors]
    layouts = [(x.shape, x.stride(), x.storage_offset()) for x in tensors]
    return layouts, [storages.index(each) for each in storages]


def assert_like_eager(compiled, function, *examples):
    outcomes = []
    for each in (compiled, function):
        torch.manual_seed(0)
        inputs = copy.deepcopy(examples)
        outcomes.append([*(x for x in inputs if isinstance(x, torch.Tensor)), *each(*inputs)])
    torch.testing.assert_close(*outcomes)
    assert form(outcomes[0]) == form(outcomes[1])


def views(x):
    y = x.T * 2
    return x[x.shape[0] // 2 :], *x.chunk(2, -1), y, y[1], y[:, 1:].T, y.sum(0).expand(2, -1), x + 0


def test_views_have_eagers_strides_and_aliases_at_every_size():
    compiled = fast(views)
    for rows in (4, 6, 7):
        assert_like_eager(compiled, views, torch.randn(rows, 6))


def test_a_view_across_a_graph_break_writes_its_base():
    def function(x):
        y = x + 1
        tail = y[y.shape[0] // 2 :]
        torch._dynamo.graph_break()
        tail.mul_(3)
        return y, tail

    compiled = fast(function)
    for size in (4, 6):
        assert_like_eager(compiled, function, torch.randn(size))


def test_results_are_new_tensors_that_may_be_written_and_resized():
    def function(x):
        return x.clone(), x.clone(), torch.ones(3)

    compiled, x = fast(function), torch.zeros(3)
    for result in compiled(x):
        result.resize_(9).fill_(7)
    assert_like_eager(compiled, function, x)
    assert x.resize_(9)[:3].tolist() == [0, 0, 0]


def test_literals_and_writes_in_place(log):
    def function(x, z):
        y = x * torch.tensor(2.0)
        y[0] = 0
        old = z.clone()
        x.fill_diagonal_(5)
        z[:, 1] += x[:, 0]
        return y, y[:, [0, 2]], old, *torch._foreach_mul([x, z], 2), x.T.as_strided((2,), (2,), 1)

    inputs = torch.randn(3, 3), torch.randn(3, 6)[:, ::2]
    assert_like_eager(fast(function, fullgraph=True), function, *inputs)
    assert log.pop() == "PyTorch runs these unsupported operators: aten.as_strided_scatter.default"


def test_a_cache_is_updated_without_copying_it_back():
    def function(cache, log, at, x):
        cache.index_copy_(0, at, x * 2)
        log[at] = x
        x.zero_()
        return (cache.sum(0),)

    inputs = torch.randn(9, 2), torch.randn(9, 2), torch.tensor([4, 2]), torch.randn(2, 2)
    compiled = fast(function, fullgraph=True)
    assert_like_eager(compiled, function, *inputs)
    with torch.profiler.profile() as profile:
        compiled(*inputs)
    assert "aten::index_copy_" in {event.name for event in profile.events()}


def test_channels_last_stays_so():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU()).requires_grad_(False)
    x = torch.randn(2, 3, 5, 5).to(memory_format=torch.channels_last)
    assert_like_eager(lambda x: [fast(model)(x)], lambda x: [model(x)], x)


def test_numbers_that_change_and_turn_negative():
    def function(x, count, factor):
        return F.pad(x, (0, 1)) * factor + max(count, -2) // 2, x.roll(count, 0)

    compiled = fast(function, fullgraph=True)
    for count in (2, 3, -5, -1):
        assert_like_eager(compiled, function, torch.randn(7, 2), count, count / 2)


def test_pytorch_runs_what_weft_lacks_and_one_line_names_it(log):
    def function(x):
        y = torch.linalg.inv(x.exp() + torch.eye(3) * 9).T
        return (F.dropout(y.sin(), 0.5) + torch.rand(3), torch.fft.fft(y).abs().cos())

    assert_like_eager(fast(function, fullgraph=True), function, torch.randn(3, 3))
    line = log.pop()
    assert all(name in line for name in ("aten.linalg_inv_ex", "aten.rand", "aten._fft_r2c"))
    assert "aten.sin" not in line


def test_sizes_that_depend_on_data(log):
    def function(x, k):
        chosen = x[x > 0] * 2
        return chosen[1:] + 1, x.neg() * k.item()

    compiled = fast(function, fullgraph=True)
    for sign in (1, -1):
        assert_like_eager(compiled, function, torch.rand(5) * sign, torch.tensor(sign))
    assert log.pop() == "PyTorch runs these unsupported operators: aten.index.Tensor"


def test_other_devices_are_left_to_pytorch(log):
    y, z = fast(lambda x: (x.to("meta") * 2, x * 2))(torch.ones(2))
    assert y.is_meta and z.tolist() == [2, 2]
    assert "aten.mul" in log.pop()


def test_an_assertion_on_a_tensor_raises():
    # This is text because pytest rewrites the `assert` statements of a test.
    scope = {}
    exec("def function(x):\n assert (x > 0).all(), 'not {positive}'\n return x * 2", scope)
    compiled = fast(scope["function"], fullgraph=True)
    assert compiled(torch.ones(2)).tolist() == [2, 2]
    with pytest.raises(RuntimeError, match=r"not \{positive}"):
        compiled(torch.tensor([1.0, -1.0]))


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x, i: F.embedding(i, x), IndexError),
        (lambda x, i: x.gather(1, i[None]), RuntimeError),
        (lambda x, i: F.cross_entropy(x, i), IndexError),
        (lambda x, i: x.index_add(0, i, x), (IndexError, RuntimeError)),
        (lambda x, i: 6 // (i + 1), RuntimeError),
    ],
)
def test_bad_data_raises_pytorchs_own_exception(function, error):
    compiled, x, good = fast(function, fullgraph=True), torch.rand(2, 2), torch.tensor([1, 0])
    torch.testing.assert_close(compiled(x, good), function(x, good))
    with pytest.raises(error) as raised:
        compiled(x, torch.tensor([0, -1]))
    assert type(raised.value).__module__ == "builtins"


@pytest.mark.parametrize(
    ("function", "refused"),
    [
        (lambda x, i: x.index_add(0, i, x[0]), "aten.index_add.default"),
        (lambda x, i: torch.bucketize(x, x), "aten.bucketize.Tensor"),
        (lambda x, i: x.index_reduce(0, i, x[:, :1], "amax"), None),
        (lambda x, i: torch.searchsorted(x[0], x, sorter=i - 1), None),
        (lambda x, i: i**-1, None),
    ],
)
def test_operands_that_only_tracing_accepts_raise(function, refused, log):
    with pytest.raises(RuntimeError):
        fast(function, fullgraph=True)(torch.rand(2, 2), torch.tensor([1, 0]))
    assert refused is None or log.pop().endswith(refused)


def test_a_custom_operator_that_writes_is_named(log):
    @torch.library.custom_op("tests::double", mutates_args=["out"])
    def double(x: torch.Tensor, out: torch.Tensor) -> None:
        out.copy_(x * 2)

    def function(x):
        out = torch.empty_like(x)
        double(x.sin(), out)
        return (out.cos(),)

    assert_like_eager(fast(function, fullgraph=True), function, torch.randn(4))
    assert log.pop() == "PyTorch runs these unsupported operators: tests.double.default"


def test_a_fault_in_the_compiler_is_logged_and_the_model_still_runs(log, monkeypatch):
    def broken(*args, **options):
        raise KeyError("a fault")

    monkeypatch.setattr(segments, "compile", broken)
    assert fast(lambda x: x + 1)(torch.ones(1)).item() == 2
    assert log.pop() == "Weft failed, so PyTorch runs a part of a graph: 'a fault'"


def test_modes_and_options_are_accepted(log):
    for keywords in ({"mode": "max-autotune"}, {"options": {"epilogue_fusion": True}}):
        assert fast(lambda x: x + 1, **keywords)(torch.ones(1)).item() == 2
    assert log.pop() == "Weft ignores the option(s) epilogue_fusion"


def test_gradients_at_changing_sizes():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2))
    compiled = fast(model, dynamic=True, fullgraph=True)
    for batch in (2, 3):
        x = torch.randn(batch, 3, 8, 8)
        results = compiled(x), model(x)
        torch.testing.assert_close(*results)
        gradients = [torch.autograd.grad(y.sin().sum(), model[0].weight) for y in results]
        torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


class Layer(nn.Linear):
    def __init__(self):
        super().__init__(24, 40)
        self.requires_grad_(False)

    def forward(self, x):
        return super().forward(x).relu()


@pytest.fixture
def packings(monkeypatch):
    """Grows by one for each packing."""
    calls, pack = [], weights.PackedWeights._packed
    monkeypatch.setattr(
        weights.PackedWeights, "_packed", lambda *args: calls.append(None) or pack(*args)
    )
    return calls


def test_weights_are_packed_once_and_again_after_any_change(packings):
    model, x = Layer(), torch.randn(32, 24)
    compiled, shared = fast(model), model.weight.numpy()
    changes = [
        lambda: None,
        lambda: model.weight.mul_(2),
        lambda: model.weight.data[3, 5].add_(1),
        lambda: shared.__setitem__([0, 1], shared[[1, 0]]),
        lambda: model.bias.data.zero_(),
        lambda: model.load_state_dict(Layer().state_dict()),
        lambda: setattr(model.weight, "data", torch.randn(40, 24)),
    ]
    for count, change in enumerate(changes, 1):
        change()
        for _ in range(2):
            torch.testing.assert_close(compiled(x), model(x))
        assert len(packings) == count


def test_instances_share_a_graph_but_not_their_packed_weights(packings):
    models, x = [Layer(), Layer()], torch.randn(32, 24)
    for model in models * 2:
        torch.testing.assert_close(fast(model)(x), model(x))
    assert len(packings) == 2
    storage = weakref.ref(model.bias.untyped_storage())
    del model, models
    gc.collect()
    assert storage() is None


def test_a_single_row_is_multiplied_with_the_original_unless_frozen(packings):
    model, x = Layer(), torch.randn(1, 24)
    torch.testing.assert_close(fast(model)(x), model(x))
    assert not packings
    frozen = fast(model, options={"freezing": True})
    for count in (1, 2):
        model.weight.neg_()
        for _ in range(2):
            torch.testing.assert_close(frozen(x), model(x))
        assert len(packings) == count


@pytest.mark.parametrize("start", [0, 1])
def test_the_checksum_sees_every_element_and_their_order(start):
    x = torch.randn(9001).half()[start:]
    seen = {weights.checksum(x)}
    for at in (0, 2, 3, 4, 4095, 4100, 8190, 8999):
        x[at] = -x[at]
        seen.add(weights.checksum(x))
    x[8:16] = x[8:16].roll(4)
    assert len(seen | {weights.checksum(x)}) == 10

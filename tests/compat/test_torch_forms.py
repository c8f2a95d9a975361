"""PyTorch's models have TVM's form through `weft.compat`, and PyTorch's values."""

import numpy as np
import pytest

import weft
from weft.dsl import R

torch = pytest.importorskip("torch")
F = torch.nn.functional


class Many(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.linear = torch.nn.Conv2d(3, 4, 3), torch.nn.Linear(4, 5)

    def forward(self, x):
        y = F.adaptive_avg_pool2d(F.hardswish(self.convolution(x)), 1).squeeze(3).squeeze(-1)
        first, rest = torch.split(self.linear(y), [2, 3], -1)
        return (
            torch.addmm(first[:, :1], rest, torch.ones_like(rest).t()).clamp(min=0.1) ** 1.5,
            F.selu(x[-1, 1::2, :-1]) + torch.full_like(x[0, :1, 1:], 2.5),
            torch.clamp(x, 1, 0) + F.relu6(x * 9) + F.hardsigmoid(x) + torch.zeros_like(x),
            x.long().clamp(0, 1)[..., 7:] + torch.arange(3, 3, dtype=torch.int32),
            torch.arange(1, 9, 3, dtype=torch.int32),
        )


@pytest.mark.parametrize("is_traced", [False, True])
def test_the_values_are_pytorchs(tvm, is_traced):
    torch.manual_seed(0)
    model, x, frontend = Many().eval(), torch.randn(2, 3, 5, 5), tvm.relax.frontend.torch
    if is_traced:
        mod = frontend.from_fx(torch.fx.symbolic_trace(model), [(x.shape, "float32")])
    else:
        mod = frontend.from_exported_program(torch.export.export(model, (x,)))
    for found, expected in zip(weft.interpret(mod)["main"](x.numpy()), model(x), strict=True):
        np.testing.assert_allclose(found, expected.detach().numpy(), atol=1e-5, strict=True)


def test_a_layer_has_tvms_form(tvm):
    @R.function
    def main(x: R.Tensor((2, 3), "float32"), w: R.Tensor((4, 3), "float32")):
        with R.dataflow():
            product = R.matmul(x, R.permute_dims(w, axes=[1, 0]), out_dtype="float32")
            clipped = R.clip(product, 0, 6)
            result = (clipped,)
            R.output(result)
        return result

    model = torch.nn.Sequential(torch.nn.Linear(3, 4, bias=False), torch.nn.Hardtanh(0, 6))
    program = torch.export.export(model, (torch.randn(2, 3),))
    mod = tvm.relax.frontend.torch.from_exported_program(program)
    expected = main.bind_params({"w": model[0].weight.detach().numpy()})
    tvm.ir.assert_structural_equal(mod["main"], expected)

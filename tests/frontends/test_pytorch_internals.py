"""A failure here means that PyTorch has changed a private name that `internals.py` relies on."""

import ast
import inspect
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from weft.frontends.pytorch import internals  # noqa: E402

aten = torch.ops.aten


class Example(torch.nn.Linear):
    def forward(self, x, y):
        return super().forward(x) if y.shape[0] % 2 == 0 else x


@pytest.fixture(scope="module")
def program():
    shapes = [{0: torch.export.Dim("batch")}, {0: torch.export.Dim.AUTO}]
    inputs = torch.ones(3, 2), torch.ones(4)
    return torch.export.export(Example(2, 2), inputs, dynamic_shapes=shapes)


def traced(program, name="x"):
    return next(node for node in program.graph.nodes if node.name == name).meta["val"]


def weight_positions(_):
    seen = []

    def backend(module, inputs):
        return internals.with_aot_autograd(module, inputs, lambda g, at: seen.append(at) or g)

    with torch.no_grad():
        torch.compile(Example(2, 2), backend=backend)(torch.ones(3, 2), torch.ones(4))
    return len(seen[0]) == 2


def has_elements_inside_tracing(program):
    with traced(program).fake_mode, internals.real_tensors():
        return torch.ones(1).numpy().tolist() == [1]


def tells_literals(program):
    with traced(program).fake_mode:
        literal = torch.tensor(2.0)
    return [*map(internals.has_known_elements, (literal, traced(program)))] == [True, False]


HOLDS = {
    "is_operator": lambda _: internals.is_operator(aten.t.default) > internals.is_operator(len),
    "parameters_of": lambda _: internals.parameters_of(aten.add.Tensor)[2] == ("alpha", 1),
    "writes_an_argument": lambda _: internals.writes_an_argument(aten.add_.Tensor),
    "reads_elements": lambda _: not internals.reads_elements(aten.sym_size.int),
    "is_composite": lambda _: internals.is_composite(aten.linear.default),
    "core_decompositions": lambda _: aten.hardswish.default in internals.core_decompositions(),
    "decompositions_of": lambda _: aten.dist.default in internals.decompositions_of([aten.dist]),
    "trace": lambda program: "aten.sin" in internals.trace(torch.sin, [traced(program)]).code,
    "has_known_elements": tells_literals,
    "real_tensors": has_elements_inside_tracing,
    "with_aot_autograd": weight_positions,
    "version_of": lambda _: internals.version_of(torch.ones(1).add_(1)) == 1,
    "expression_of": lambda program: internals.expression_of(len_of(program)).is_Symbol,
    "example_of": lambda program: internals.example_of(len_of(program)) == 3,
    "may_be_negative": lambda program: internals.may_be_negative(5 - len_of(program)),
    "dim_name_of": lambda program: internals.dim_name_of(len_of(program)) == "batch",
    "guards_beside": lambda program: "Mod" in str(internals.guards_beside(len_of(program))),
    "guards_as_text": lambda program: "% 2" in str(internals.guards_as_text(program)),
}


def len_of(program):
    return traced(program).shape[0]


@pytest.mark.parametrize("name", HOLDS)
def test_pytorch_still_has_what_this_function_uses(name, program):
    assert HOLDS[name](program), f"`internals.{name}` needs updating for {torch.__version__}"


def test_every_function_is_checked():
    own = inspect.getmembers(internals, lambda x: inspect.getmodule(x) is internals)
    assert {name for name, _ in own if not name.startswith("_")} == set(HOLDS)


def test_no_other_file_uses_a_private_name():
    folder = Path(internals.__file__).parent
    uses = [
        f"{path.name}:{node.lineno}: {ast.unparse(node)}"
        for path in [*folder.glob("*.py"), folder.parent / "torch_backend.py"]
        for node in ast.walk(ast.parse(path.read_text()))
        if path.name != "internals.py" and isinstance(node, ast.Attribute)
        if node.attr.startswith("_") and not node.attr.endswith("__") and node.attr != "_replace"
        if ast.unparse(node.value) != "self"
    ]
    assert uses == []

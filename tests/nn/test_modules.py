"""The tree of a model: containers, conversion, mutators and weights."""

import json

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from weft import nn


class Model(nn.Module):
    def __init__(self):
        self.dtype = "float32"
        self.scale = nn.Parameter((2,))
        self.cache = nn.KVCache(1, [1])
        self.layers = nn.ModuleList([nn.ModuleList([nn.Linear(3, 2)]), nn.ReLU()])
        self.heads = nn.ModuleDict({"a": nn.Linear(2, 1, bias=False, out_dtype="float32")})
        self.tables = nn.ParameterDict({"codes": nn.Parameter(("n",), "uint8")})


def arrays():
    shapes = {"scale": 2, "layers.0.0.weight": (2, 3), "layers.0.0.bias": 2}
    floats = {name: np.full(shape, 1.5, "float32") for name, shape in shapes.items()}
    return floats | {"heads.a.weight": np.ones((1, 2)), "tables.codes": np.ones(5, "uint8")}


def test_parameters_are_named_by_their_paths_in_order():
    assert list(Model().state_dict()) == list(arrays())
    assert next(iter(Model().state_dict(prefix="model."))) == "model.scale"


def test_containers_behave_as_lists_and_dictionaries():
    layers, relu = nn.ModuleList(), nn.ReLU()
    layers += [relu, nn.Linear(1, 1)]
    del layers[0]
    assert list(layers.state_dict()) == ["0.weight", "0.bias"] and relu not in layers
    named = nn.ModuleDict({"a": relu})
    named.update(b=layers)
    assert named.pop("a") is relu and list(named.state_dict()) == ["b.0.weight", "b.0.bias"]
    assert len({layers, named, nn.ModuleList()}) == 3
    with pytest.raises(TypeError, match=r"as an nn\.Parameter, not as ReLU"):
        nn.ParameterList([relu])


def test_to_converts_float_parameters_with_their_values():
    model = Model()
    model.load_state_dict(arrays())
    model.to("float16")
    assert [each.dtype for each in model.parameters()] == ["float16"] * 4 + ["uint8"]
    assert model.dtype == model.cache.dtype == model.scale.data.dtype == "float16"
    assert model.scale.data.numpy().tolist() == [1.5, 1.5]


def test_the_default_dtype_is_that_of_new_parameters():
    nn.set_default_dtype("bfloat16")
    try:
        assert nn.Linear(1, 1).bias.dtype == "bfloat16"
    finally:
        nn.set_default_dtype("float32")


def test_a_mutator_sees_each_part_under_its_path_and_replaces_it():
    seen = []

    class Widen(nn.Mutator):
        def visit_module(self, name, node):
            seen.append(name)
            return nn.GELU() if isinstance(node, nn.ReLU) else self.visit(name, node)

        def visit_param(self, name, node):
            return nn.Parameter(node.shape, "float64") if name.endswith("weight") else node

        def visit_effect(self, name, node):
            seen.append(name)
            return node

    model = Widen().visit("m", Model())
    assert seen == ["m.cache", "m.layers.0.0", "m.layers.1", "m.heads.a"]
    assert type(model.layers[1]) is nn.GELU
    assert [name for name, p in model.named_parameters() if p.dtype == "float64"] == [
        "layers.0.0.weight",
        "heads.a.weight",
    ]


def test_one_error_lists_every_weight_that_does_not_fit_and_nothing_is_loaded():
    model, given = Model(), arrays()
    del given["scale"], given["heads.a.weight"]
    given |= {"extra": np.ones(1), "layers.0.0.weight": np.ones((3, 2), "float32")}
    given["tables.codes"] = np.ones(5, "float32")
    with pytest.raises(nn.WeightsError) as caught:
        model.load_state_dict(given)
    assert str(caught.value).splitlines()[1:] == [
        "  missing: `scale`, float32 of shape (2,)",
        "  missing: `heads.a.weight`, float32 of shape (1, 2)",
        "  surplus: `extra`",
        "  misshapen: `layers.0.0.weight` is float32 of shape (3, 2), "
        "but the model has float32 of shape (2, 3)",
        "  wrong dtype: `tables.codes` is float32 of shape (5,), "
        "but the model has uint8 of shape (n,)",
    ]
    assert all(each.data is None for each in model.parameters())
    with pytest.raises(nn.WeightsError, match="no value: `scale`, `layers"):
        nn.values_of(model.named_parameters())


def test_loose_loading_reports_the_names_and_a_prefix_is_pointed_out():
    given = {f"model.{name}": array for name, array in arrays().items()}
    assert Model().load_state_dict(given, strict=False) == (list(arrays()), list(given))
    with pytest.raises(nn.WeightsError, match=r"the weights have the prefix `model\.`"):
        Model().load_state_dict(given)


def test_weights_come_from_another_model_or_from_pytorch():
    torch = pytest.importorskip("torch")
    reference, first, second = torch.nn.Linear(3, 2), nn.Linear(3, 2), nn.Linear(3, 2)
    first.load_state_dict(dict(reference.named_parameters()))
    second.load_state_dict(first.state_dict())
    np.testing.assert_array_equal(second.weight.data, reference.weight.detach())


def test_a_tied_weight_needs_one_of_its_names():
    model = nn.ModuleDict({"embed": nn.Embedding(2, 3), "head": nn.Linear(3, 2, bias=False)})
    model["head"].weight, table = model["embed"].weight, np.ones((2, 3), "float32")
    assert model.load_state_dict({"embed.weight": table}) == ([], [])
    with pytest.raises(nn.WeightsError, match="differ, but are one parameter"):
        model.load_state_dict({"embed.weight": table, "head.weight": table * 2})


def test_a_value_that_the_parameters_dtype_cannot_hold_is_refused():
    with pytest.raises(nn.WeightsError, match="too large: `weight`"):
        nn.Embedding(1, 1, "float16").load_state_dict({"weight": np.full((1, 1), 1e6)})


@pytest.fixture
def folder(tmp_path):
    given = arrays()
    save_file({"scale": given.pop("scale").astype(ml_dtypes.bfloat16)}, tmp_path / "a.safetensors")
    save_file(given, tmp_path / "b.safetensors")
    return tmp_path


def test_safetensors_load_from_files_folders_and_indexes(folder):
    def load(checkpoint):
        model = Model()
        model.load_safetensors(checkpoint)
        for name, array in arrays().items():
            np.testing.assert_array_equal(model.state_dict()[name].data, array)

    load(folder)
    load([folder / "a.safetensors", str(folder / "b.safetensors")])
    save_file(arrays(), folder / "all.safetensors")
    load(folder / "all.safetensors")
    with pytest.raises(nn.WeightsError, match="`scale` is in both"):
        load(folder)
    index = {"weight_map": dict.fromkeys(arrays(), "b.safetensors") | {"scale": "a.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index), "utf-8-sig")
    load(folder)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("absent.safetensors", None, "No such file"),
        ("empty.safetensors", b"", "cannot read .* as safetensors"),
        ("pointer.safetensors", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("pytorch_model.bin", b"PK\x03\x04" + bytes(40), "as safetensors"),
        ("m.safetensors.index.json", b"{", "cannot read the index"),
        ("m.safetensors.index.json", b'{"weight_map": {"x": "../x"}}', "files beside it"),
        ("", None, "holds no .safetensors file"),
    ],
)
def test_a_bad_checkpoint_is_explained(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(nn.WeightsError, match=message):
        Model().load_safetensors(tmp_path / name)

"""Each version of each operator from opset 6 on, on drawn uses, against ONNX Runtime."""

import inspect

import onnx
import pytest
from onnx import defs

import weft
from support import onnx_cases, onnx_contributed_cases
from support.onnx_draws import Draw, Sample
from support.onnx_models import compiled, model_of
from weft.frontends import from_onnx
from weft.frontends.onnx import operators

runtime_schemas = pytest.importorskip("onnxruntime.capi.onnxruntime_pybind11_state")

NEWEST = min(defs.onnx_opset_version(), operators.CHECKED_OPSET)
STANDARD = {
    f"{schema.name}-{schema.since_version}": schema
    for name in sorted({each.name for each in defs.get_all_schemas_with_history()})
    for opset in range(6, NEWEST + 1)
    if defs.has(name, opset)
    for schema in [defs.get_schema(name, opset)]
}
CONTRIBUTED = {
    f"{each.domain}.{each.name}".lstrip("."): each
    for each in runtime_schemas.get_all_operator_schema()
    if each.since_version == 1 and not (each.domain == "" and defs.has(each.name, 6))
}
DRAWN = {
    **{
        key: (s, onnx_cases.CASES[s.name])
        for key, s in STANDARD.items()
        if s.name in onnx_cases.CASES
    },
    **{
        key: (s, onnx_contributed_cases.CASES[s.domain, s.name])
        for key, s in CONTRIBUTED.items()
        if (s.domain, s.name) in onnx_contributed_cases.CASES
    },
}
TESTED_ELSEWHERE = {
    "test_onnx_random": """Bernoulli Dropout Multinomial RandomNormal RandomNormalLike RandomUniform
        RandomUniformLike""",
    "test_onnx and the node tests": """CausalConvWithState ConcatFromSequence Constant ConvInteger
        DequantizeLinear DynamicQuantizeLinear GroupedMatMul If LinearAttention Loop MatMulInteger
        Optional OptionalGetElement OptionalHasElement Pack QLinearConv QLinearMatMul QuantizeLinear
        Scan SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength
        SequenceMap SplitToSequence Unpack""",
}
REFUSED = """DequantizePacked Det ImageDecoder RegexFullMatch StringConcat StringNormalizer
    StringSplit TfIdfVectorizer"""


def definition_of(schema):
    node = onnx.helper.make_node(schema.name, [], [], domain=schema.domain)
    return operators.definition_of(node, {schema.domain: max(schema.since_version, 6)})


def check(key, seeds, build):
    schema, make = DRAWN[key]
    for seed in seeds:
        half = seed % 3 == 2
        sample = Sample(make, Draw(schema, seed, half))
        sample.check(build, sample.expected(), half)


@pytest.mark.parametrize("key", DRAWN)
def test_drawn_uses_agree_with_the_peer(key):
    check(key, range(3), weft.interpret)


@pytest.mark.slow
@pytest.mark.parametrize("key", DRAWN)
def test_many_drawn_uses_agree_also_when_compiled(key):
    check(key, range(3, 60), weft.interpret)
    check(key, range(3), compiled)


def test_every_operator_is_tested_or_refused():
    elsewhere = " ".join(TESTED_ELSEWHERE.values()).split()
    for key, schema in STANDARD.items():
        assert (definition_of(schema) is None) == (schema.name in REFUSED.split()), key
        assert key in DRAWN or schema.name in (*elsewhere, *REFUSED.split()), key


def test_draws_use_every_input_and_attribute_of_each_version():
    missed = {}
    for key, (schema, make) in DRAWN.items():
        if key not in STANDARD:
            continue
        unused = {*schema.attributes, *range(len(schema.inputs))}
        if "broadcast" in unused:
            unused.discard("axis")  # See test_onnx_definitions.
        for seed in range(200):
            (node,) = Sample(make, Draw(schema, seed)).model()[0].graph.node
            unused -= {each.name for each in node.attribute}
            unused -= {position for position, name in enumerate(node.input) if name}
            if not unused:
                break
        if unused:
            missed[key] = unused
    assert not missed


def test_contributed_converters_have_the_defaults_of_their_schemas():
    checked = 0
    for key, schema in CONTRIBUTED.items():
        if (definition := definition_of(schema)) is None or definition.schema:
            continue
        for name, parameter in inspect.signature(definition.converter).parameters.items():
            if parameter.kind is not parameter.KEYWORD_ONLY or name not in schema.attributes:
                continue
            default = onnx.AttributeProto.FromString(schema.attributes[name]._default_value)
            if default.type:
                value = onnx.helper.get_attribute_value(default)
                value = (
                    value.decode() if isinstance(value, bytes) else pytest.approx(value, 1e-6, 0)
                )
                assert parameter.default == value, (key, name)
                checked += 1
    assert checked > 40


def test_operator_that_a_later_opset_redefines_is_refused(monkeypatch):
    monkeypatch.setattr(operators, "CHECKED_OPSET", 12)
    monkeypatch.setattr(operators, "_definition", operators._definition.__wrapped__)
    text = "g(float[2, 3] x) => (y) {{ y = {}(x) }}"
    from_onnx(model_of(text.format("Neg"), 13))  # Opset 13 only gave it another dtype.
    with pytest.raises(weft.WeftError, match="opset 13 changes Hardmax"):
        from_onnx(model_of(text.format("Hardmax"), 13))

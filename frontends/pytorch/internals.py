"""Wrappers of all the private PyTorch names that Weft uses.

These have no public equivalent, and a new release of PyTorch may change them. If one does,
`tests/frontends/test_pytorch_internals.py` says which function here needs updating.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from ...runtime.extras import import_extra

torch = import_extra("torch", "torch")


def _module(name: str) -> Any:
    return import_extra(f"torch.{name}", "torch")


# Operators


def is_operator(target: Any) -> bool:
    """Whether the target of a node is one overload of an operator, such as `aten.add.Tensor`."""
    return isinstance(target, torch._ops.OpOverload)


def parameters_of(operator: Any) -> list[tuple[str, Any]]:
    """The name and the default value of each parameter, in order."""
    return [(each.name, each.default_value) for each in operator._schema.arguments]


def writes_an_argument(operator: Any) -> bool:
    return operator._schema.is_mutable


def reads_elements(target: Any) -> bool:
    """Whether a call that gives a number reads a tensor's elements, and not only its sizes."""
    return is_operator(target) and not target.name().startswith("aten::sym_")


def is_composite(operator: Any) -> bool:
    """Whether PyTorch itself implements the operator with calls of other operators."""
    return operator._can_decompose()


def core_decompositions() -> dict[Any, Callable[..., Any]]:
    """The rules that reach PyTorch's core operators from the other primitive ones."""
    return _module("_decomp")._core_aten_decompositions_post_autograd()


def decompositions_of(operators: Sequence[Any]) -> dict[Any, Callable[..., Any]]:
    return _module("_decomp").get_decompositions(operators)


# Tracing


def trace(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """The graph module of what `function` does to operands that were traced before."""
    fake_mode = _module("_guards").detect_fake_mode(operands)
    with ExitStack() as stack:
        stack.enter_context(_module("_dispatch.python").enable_python_dispatcher())
        stack.enter_context(fake_mode or _module("_subclasses").FakeTensorMode())
        if fake_mode and fake_mode.shape_env:
            stack.enter_context(fake_mode.shape_env.ignore_fresh_unbacked_symbols())
        return _module("fx.experimental.proxy_tensor").make_fx(function)(*operands)


def has_known_elements(traced: Any) -> bool:
    """Whether tracing can read a tensor, as it can one that the program wrote as a literal."""
    return getattr(traced, "constant", None) is not None


@contextmanager
def real_tensors() -> Iterator[None]:
    """Let tensors have elements, which they lack while `torch.compile` calls a back end."""
    with _module("_subclasses.fake_tensor").unset_fake_temporarily():
        yield


def with_aot_autograd(
    module: Any, inputs: Sequence[Any], compile_forward: Callable[[Any, list[int]], Any]
) -> Callable[..., Any]:
    """Compile a graph of TorchDynamo's by way of graphs of ATen operators.

    Args:
        module: The graph module that a back end is given.
        inputs: Its example inputs.
        compile_forward: Makes a function from a forward graph and the positions of its weights.
            A graph has weights only if it needs no gradients. PyTorch runs the backward graphs.
    """
    tools = import_extra("functorch.compile", "torch")

    def for_inference(graph: Any, _: Any) -> Any:
        weights = torch._guards.TracingContext.get().fw_metadata.static_input_indices
        return tools.make_boxed_func(compile_forward(graph, list(weights)))

    return _module("_dynamo.backends.common").aot_autograd(
        inference_compiler=for_inference,
        fw_compiler=lambda graph, _: tools.make_boxed_func(compile_forward(graph, [])),
        bw_compiler=lambda graph, _: tools.make_boxed_func(graph.forward),
        partition_fn=tools.min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )(module, inputs)


def version_of(tensor: Any) -> int:
    """A count of the writes to a tensor that autograd saw. It sees none in inference mode."""
    return 0 if tensor.is_inference() else tensor._version


# Symbolic numbers


def expression_of(number: Any) -> Any:
    """The SymPy expression of a `torch.SymInt`, `torch.SymFloat` or `torch.SymBool`."""
    return number.node.expr


def example_of(number: Any) -> Any:
    """The value that a number had while it was traced; None if it depends on data."""
    return number if isinstance(number, (int, float)) else number.node.hint


def may_be_negative(number: Any) -> bool:
    return bool(number.node.shape_env.bound_sympy(number.node.expr).lower < 0)


def dim_name_of(number: Any) -> str | None:
    """The name of the `torch.export.Dim` that a symbol stands for."""
    environment = number.node.shape_env
    for source in environment.var_to_sources.get(number.node.expr, ()):
        # `name` is a method in some versions of PyTorch.
        key = source.name() if callable(source.name) else source.name
        if (name := environment.source_name_to_debug_name.get(key, "")).isidentifier():
            return name
    return None


def guards_beside(number: Any) -> list[Any]:
    """All that tracing has assumed about `number` and its fellow symbols, in SymPy."""
    environment = number.node.shape_env
    return [environment.replace(guard.expr) for guard in environment.guards]


def guards_as_text(program: Any) -> list[str]:
    """The guards of an exported program, in the form in which it saves them."""
    return getattr(program, "_guards_code", [])

"""TVM's several ways to compile, which all end in `weft.compile`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from .. import codegen, ops, passes, runtime
from ..ir import IRError, IRModule, Target, relax
from ..passes import loop
from .executable import BuiltModule
from .importer import schedules_by_default
from .libraries import with_libraries
from .nodes.operators import registered_legalizations
from .target import target_or_current


def build(
    inputs: Any,
    args: Any = None,
    target: Any = None,
    target_host: Any = None,
    *,
    name: str | None = None,
    pipeline: Any = None,
) -> runtime.Executable:
    """`tvm.build`. Later releases dropped `args`, so the target may come second."""
    if isinstance(args, (str, Target, Mapping)) and target is None:
        args, target = None, args
    if args is not None:
        raise IRError("Weft has no TE schedules: build the result of te.create_prim_func(args)")
    if name is not None and not isinstance(inputs, IRModule):
        inputs = inputs.with_attr("global_symbol", name)
    return compile(inputs, target_or_current(target, target_host), tir_pipeline=pipeline)


def compile(
    mod: Any,
    target: Any = None,
    *,
    relax_pipeline: Any = "default",
    tir_pipeline: Any = "default",
    **options: Any,
) -> runtime.Executable:
    """`tvm.compile`. A pipeline that is given runs first; Weft's own then does what is left."""
    mod = with_libraries(mod)
    for pipeline in (relax_pipeline, _own_legalizations(), tir_pipeline):
        if callable(pipeline):
            mod = pipeline(mod if isinstance(mod, IRModule) else IRModule.from_expr(mod))
    target = target_or_current(target)
    schedule = options.setdefault("schedule", schedules_by_default())
    return BuiltModule(codegen.compile(mod, target, **options), mod, target, schedule)


def _own_legalizations() -> passes.Pass | None:
    """A pass for the operators whose legalisation a program has registered, if there are any."""
    rules = registered_legalizations()
    others = set(ops.operator_names()).difference(rules)
    return passes.LegalizeOps(rules, others) if rules else None


def build_graph(
    mod: Any,
    target: Any = None,
    params: Mapping[Any, Any] | None = None,
    pipeline: Any = None,
    exec_mode: str = "bytecode",
    *,
    relax_pipeline: Any = None,
    tir_pipeline: Any = None,
    system_lib: bool | None = None,
) -> runtime.Executable:
    """`relax.build`."""
    mod = with_libraries(mod, system_lib)
    if params:
        mod = passes.BindParams("main", params)(mod)
    graph_pipeline = relax_pipeline or pipeline
    return compile(
        mod, target, relax_pipeline=graph_pipeline, tir_pipeline=tir_pipeline, exec_mode=exec_mode
    )


def lower(inp: Any, args: Any = None, name: str = "main", simple_mode: bool = False) -> IRModule:
    """`tvm.lower`. There are no argument checks for `simple_mode` to leave out."""
    if args is not None:
        raise IRError("Weft has no TE schedules: lower the result of te.create_prim_func(args)")
    return loop.lower(inp, name, target_or_current())


def get_default_pipeline(target: Any) -> passes.Pass:
    return passes.get_pipeline("default_build", target=target_or_current(target))


def get_pipeline(name: str = "zero", **options: Any) -> passes.Pass:
    """The pipeline `name`: one of Weft's, or the tuner's."""
    if name == "static_shape_tuning":
        from ..tune import static_shape_tuning_pipeline

        target = target_or_current(options.pop("target", None))
        return static_shape_tuning_pipeline(target=target, **options)
    if "target" in options:
        options["target"] = target_or_current(options["target"])
    return passes.get_pipeline(name, **options)


def default_build_pipeline() -> passes.Pass:
    return get_default_pipeline(None)


def zero_pipeline(*, enable_warning: bool = False) -> passes.Pass:
    return passes.get_pipeline("zero")


def _partition_for(backend: str) -> Callable[..., IRModule]:
    def partition(mod: IRModule, bind_constants: bool = False) -> IRModule:
        """Move what the library has patterns for into functions for `RunCodegen`."""
        from ..codegen.external import partition_for

        return partition_for(mod, backend, bind_constants=bind_constants)

    return partition


partition_for_cudnn, partition_for_cutlass = _partition_for("cudnn"), _partition_for("cutlass")
partition_for_tensorrt = _partition_for("tensorrt")


def PrintIR(header: str = "", show_meta_data: bool = False) -> passes.Pass:
    """A pass that prints the module."""

    def print_module(mod: IRModule, context: Any) -> IRModule:
        print(f"PrintIR({header}):\n{mod.script()}")
        return mod

    return passes.module_pass(print_module, opt_level=0, name="PrintIR")


def remove_all_unused(func: relax.Function) -> relax.Function:
    """`func` without the bindings that nothing needs."""
    return passes.DeadCodeElimination(["main"])(IRModule({"main": func}))["main"]

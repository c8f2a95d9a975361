"""Run modules that have Python methods beside their kernels and graph functions.

All three kinds of function can call each other, and exchange PyTorch tensors.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from functools import cached_property, partial
from types import MethodType
from typing import Any

import numpy as np

from .. import codegen, runtime
from ..analysis import prim_func_struct_info
from ..analysis.arith import simplify
from ..analysis.symbolic_vars import match_symbolic_vars
from ..dsl.ir import PythonMethod
from ..interpreter import interpret
from ..ir import Diagnostic, IRError, IRModule, relax, rewrite, substitute, tir
from ..ir.diagnostic import did_you_mean
from ..ir.target import TargetLike, as_target
from ..ops.base import describe
from ..ops.system.calls import CallPyFunc
from ..runtime.extras import import_extra
from ..runtime.values import as_value, is_array

_RUNNING: ContextVar[BasePyModule] = ContextVar("weft_python_module")
_DISPATCHER = "weft.call_python_function"


class PythonModuleError(IRError, ValueError):
    """A module with Python functions was asked for something that it does not have."""


def _unknown(kind: str, name: str, known: Sequence[str]) -> PythonModuleError:
    help = did_you_mean(name, known) or f"there are: {', '.join(known) or 'none'}"
    return PythonModuleError(Diagnostic(f"the {kind} `{name}` is not found", help=help))


def to_torch(value: Any) -> Any:
    """`value` with each tensor in it as PyTorch's. Memory is shared unless it is read-only."""
    torch = import_extra("torch", "torch")
    if type(value) in (tuple, list):
        return type(value)(map(to_torch, value))
    if isinstance(value, torch.Tensor) or not is_array(value):
        return value
    array = np.asarray(value)
    return torch.from_dlpack(as_value(array if array.flags.writeable else array.copy()))


def from_torch(value: Any) -> Any:
    """`value` with each tensor in it as Weft's. Gradients do not flow through the result."""
    if type(value) in (tuple, list):
        return type(value)(map(from_torch, value))
    if not is_array(value):
        return value
    return as_value(value.detach() if hasattr(value, "detach") else value)


class ModuleWithPython:
    """An `IRModule`, whose members it shares, with Python functions beside it.

    Calling it gives a `BasePyModule`, and takes the same `device` and `target`.
    """

    def __init__(
        self,
        ir_module: IRModule,
        pyfuncs: Mapping[str, Callable[..., Any]],
        cls: type[BasePyModule] | None = None,
    ) -> None:
        self.ir_module = ir_module
        self.pyfuncs = dict(pyfuncs)
        self._class = cls or BasePyModule
        self.__name__ = self._class.__name__

    def __call__(self, *args: Any, **keywords: Any) -> BasePyModule:
        return self._class(self, *args, **keywords)

    def __getitem__(self, name: str) -> Any:
        return self.ir_module[name]

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "ir_module"), name)


class BasePyModule:
    """The base of an `@I.ir_module` class with `@I.pyfunc` methods.

    Each function of the module is a method of the instance. They take and give PyTorch's tensors,
    and are compiled when the first of them is called.

    Args:
        ir_mod: The module. A decorated subclass supplies it.
        device: Where the functions run.
        target: What they are compiled for; by default the device's kind.
    """

    def __init__(
        self,
        ir_mod: IRModule | ModuleWithPython,
        device: runtime.Device | str = "cpu",
        target: TargetLike | None = None,
    ) -> None:
        source = ir_mod if isinstance(ir_mod, ModuleWithPython) else ModuleWithPython(ir_mod, {})
        self.ir_mod = source.ir_module
        self.device = runtime.device(device)
        self.target = as_target(target or {"cpu": "llvm"}.get(self.device.kind, self.device.kind))
        self.pyfuncs: dict[str, Callable[..., Any]] = {}
        self.extern_funcs: dict[str, Callable[..., Any]] = {}
        self.tir_func_names = [n for n, f in self.ir_mod.items() if isinstance(f, tir.PrimFunc)]
        self.relax_func_names = [n for n, f in self.ir_mod.items() if isinstance(f, relax.Function)]
        self.compiled_tir_funcs = {n: partial(self._run_kernel, n) for n in self.tir_func_names}
        self._graphs = {name: partial(self._run_graph, name) for name in self.relax_func_names}
        vars(self).update(self.compiled_tir_funcs | self._graphs)
        for name, function in source.pyfuncs.items():
            self.add_python_function(name, function)

    @classmethod
    def __from_script__(cls, mod: IRModule) -> ModuleWithPython:
        """What `@I.ir_module` makes of a subclass."""
        members = vars(cls).items()
        methods = {name: each.method for name, each in members if isinstance(each, PythonMethod)}
        return ModuleWithPython(mod, methods, cls)

    def __getattr__(self, name: str) -> Any:
        try:
            return getattr(object.__getattribute__(self, "ir_mod"), name)
        except AttributeError:
            owner = type(self).__name__
            raise AttributeError(f"{owner!r} object has no attribute {name!r}") from None

    def _public(self, names: Iterable[str]) -> dict[str, Any]:
        return {name: self.ir_mod[name].with_attr("global_symbol", name) for name in names}

    @cached_property
    def _kernels(self) -> runtime.Executable:
        return codegen.compile(IRModule(self._public(self.tir_func_names)), self.target)

    @cached_property
    def relax_vm(self) -> runtime.VirtualMachine | None:
        """The virtual machine of the graph functions, if there are any."""
        if not self.relax_func_names:
            return None
        runtime.register_func(_DISPATCHER, _dispatch, override=True)
        graphs = {n: rewrite(f, after=_dispatched) for n, f in self._public(self._graphs).items()}
        executable = codegen.compile(self.ir_mod.with_functions(graphs), self.target)
        return runtime.VirtualMachine(executable, self.device)

    def _run_kernel(self, name: str, *args: Any) -> Any:
        return self._kernels[name](*args)

    def _run_graph(self, name: str, /, *args: Any, **keywords: Any) -> Any:
        assert self.relax_vm is not None
        named = {key: from_torch(value) for key, value in keywords.items()}
        token = _RUNNING.set(self)
        try:
            return to_torch(self.relax_vm[name](*from_torch(args), **named))
        finally:
            _RUNNING.reset(token)

    def call_tir(
        self, tir_func: Any, args: Any, out_sinfo: Any = None, *, out_ty: Any = None
    ) -> Any:
        """Run a kernel on `args` and on new outputs, and return those.

        Args:
            tir_func: A kernel of this module, as `self.name` or by its name.
            args: The inputs.
            out_sinfo: The struct info of the output, or a list for several. Symbolic sizes are
                those that the kernel's signature gives for these inputs.
            out_ty: The current dialect's name for `out_sinfo`.
        """
        names = {kernel: name for name, kernel in self.compiled_tir_funcs.items()}
        name = names.get(tir_func, getattr(tir_func, "name_hint", tir_func))
        if name not in self.compiled_tir_funcs:
            raise _unknown("kernel", str(name), self.tir_func_names)
        params = prim_func_struct_info(self.ir_mod[name]).params or ()
        inputs = from_torch(_listed(args))
        for position, (value, info) in enumerate(zip(inputs, params, strict=False)):
            if isinstance(value, list) and isinstance(info, relax.TensorStructInfo):
                inputs[position] = as_value(np.array(value, info.dtype))
        sizes = match_symbolic_vars(params, map(_struct_info, inputs))
        hints = [getattr(each, "dims", None) for each in substitute(params[len(inputs) :], sizes)]
        return self._call(self.compiled_tir_funcs[name], inputs, out_sinfo or out_ty, hints)

    def call_dps_packed(
        self, func_name: str, args: Any, out_sinfo: Any = None, *, out_ty: Any = None
    ) -> Any:
        """Call a registered function on `args` and on new outputs, and return those.

        A Python function of this module that has the name comes first, and returns its own result.

        Args:
            func_name: The name that `weft.register_func` gave the function.
            args: The inputs.
            out_sinfo: The struct info of the output, or a list for several. A symbolic size is
                that of the same axis in the first input of the same rank.
            out_ty: The current dialect's name for `out_sinfo`.
        """
        if func_name in self.pyfuncs:
            return self.call_py_func(func_name, args)
        function = runtime.get_global_func(func_name, allow_missing=True)
        if function is None:
            raise _unknown("function", func_name, runtime.list_global_func_names())
        self.extern_funcs[func_name] = function
        inputs = from_torch(_listed(args))
        hints = [each.shape for each in inputs if is_array(each)]
        return self._call(function, inputs, out_sinfo or out_ty, hints)

    def _call(self, function: Any, inputs: Sequence[Any], infos: Any, hints: list[Any]) -> Any:
        outputs = []
        for info in _listed(infos):
            if not isinstance(info, relax.TensorStructInfo) or info.dims is None or not info.dtype:
                raise PythonModuleError(f"an output needs a shape and a dtype, and is not {info!r}")
            shape = constant_shape(info.dims, [*hints[len(outputs) :], *hints])
            outputs.append(runtime.tensor(np.zeros(shape, info.dtype), self.device))
        function(*inputs, *outputs)
        return to_torch(outputs[0] if len(outputs) == 1 else outputs)

    def call_py_func(self, func_name: str, args: Any) -> Any:
        """Call one of this module's Python functions.

        Args:
            func_name: The function's name.
            args: Its arguments. Tensors reach it as PyTorch's.
        """
        if func_name not in self.pyfuncs:
            raise _unknown("Python function", func_name, list(self.pyfuncs))
        return getattr(self, func_name)(*to_torch(_listed(args)))

    def add_python_function(self, name: str, func: Callable[..., Any]) -> None:
        """Add or replace a Python function.

        Args:
            name: The function's name in the module.
            func: The function. If its first parameter is `self`, it becomes a method.
        """
        self.pyfuncs[name] = func
        is_method = inspect.isfunction(func) and func.__code__.co_varnames[:1] == ("self",)
        setattr(self, name, MethodType(func, self) if is_method else func)

    def get_function(self, name: str) -> Callable[..., Any] | None:
        """Return a kernel, a graph function or a registered function, or None if there is none.

        Args:
            name: The function's name.
        """
        return (self.extern_funcs | self.compiled_tir_funcs | self._graphs).get(name)

    def list_functions(self) -> dict[str, list[str]]:
        """The names of the kernels, of the graph functions and of the registered functions used."""
        extern = list(self.extern_funcs)
        return {"tir": self.tir_func_names, "relax": self.relax_func_names, "extern": extern}


def _listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, (list, tuple)) else [values]


def _struct_info(value: Any) -> relax.StructInfo:
    return relax.TensorStructInfo(value.shape, value.dtype) if is_array(value) else describe(value)


def constant_shape(dims: Sequence[tir.PrimExpr], hints: Sequence[Any]) -> list[int]:
    """`dims`, with each symbolic size taken from the first of `hints` that has as many."""
    like = next((each for each in hints if each is not None and len(each) == len(dims)), dims)
    shape = [
        size if isinstance(size, tir.IntImm) else simplify(tir.convert(hint))
        for size, hint in zip(dims, like, strict=True)
    ]
    if not all(isinstance(size, tir.IntImm) for size in shape):
        raise PythonModuleError(f"the inputs do not tell the output's shape {tuple(dims)}")
    return [int(size) for size in shape]  # pyright: ignore[reportArgumentType]


def _dispatched(node: Any) -> Any:
    """Route an `R.call_py_func` to the running instance, which the registry cannot name."""
    if not (isinstance(node, relax.Call) and isinstance(node.op, CallPyFunc)):
        return node
    name, arguments = node.args
    return node.replace(args=(_DISPATCHER, (name, *arguments)))


def _dispatch(name: str, *args: Any) -> Any:
    module = _RUNNING.get(None)
    if module is None or name not in module.pyfuncs:
        return runtime.get_global_func(name)(*args)
    return from_torch(module.call_py_func(name, args))


class RelaxToPyFuncConverter:
    """Makes graph functions callable on PyTorch's tensors at any stage, without compiling them.

    The functions run in the reference interpreter.

    Args:
        ir_module: The module that holds the functions.
    """

    def __init__(self, ir_module: IRModule | ModuleWithPython) -> None:
        is_plain = isinstance(ir_module, IRModule)
        self._source = ModuleWithPython(ir_module, {}) if is_plain else ir_module
        self.ir_module: IRModule = self._source.ir_module

    def convert(self, relax_function_names: str | Sequence[str]) -> ModuleWithPython:
        """Return the module with a Python function in `pyfuncs` for each given graph function.

        Args:
            relax_function_names: The name of a graph function, or a list of names.

        Raises:
            PythonModuleError: If a name is not that of a graph function.
        """
        known = [n for n, f in self.ir_module.items() if isinstance(f, relax.Function)]
        converted: dict[str, Any] = dict(self._source.pyfuncs)
        for name in _listed(relax_function_names):
            if name not in known:
                raise _unknown("Relax function", name, known)
            converted[name] = partial(_interpreted, interpret(self.ir_module)[name])
            converted[name].__name__ = name
        return ModuleWithPython(self.ir_module, converted)


def _interpreted(function: Callable[..., Any], *args: Any) -> Any:
    return to_torch(function(*from_torch(args)))

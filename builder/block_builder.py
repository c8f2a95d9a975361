"""Build a module of graph functions one binding at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from ..analysis.calls import function_struct_info
from ..analysis.variables import used_vars
from ..ir import BaseFunc, Diagnostic, IRError, IRModule, Node, relax, rewrite, substitute, tir
from ..ir.relax import BindingBlock, Call, Expr, GlobalVar, StructInfo, Var
from ..ir.structural import structural_digest
from .normalizer import Normalizer

_CURRENT: ContextVar[BlockBuilder | None] = ContextVar("current_block_builder", default=None)


@dataclass
class _OpenFunction:
    name: str
    params: Sequence[Var] | None
    attrs: Mapping[str, Any]
    is_pure: bool
    blocks: list[BindingBlock] = field(default_factory=list)
    is_finished: bool = False


class BlockBuilder(Normalizer):
    """Emits bindings, deduces their struct info, and collects the functions of a module.

    with builder.function("main", [x]):
        with builder.dataflow():
            y = builder.emit_output(x + x)
        builder.emit_func_output(y)
    mod = builder.get()
    """

    def __init__(self, mod: IRModule | None = None) -> None:
        super().__init__()
        if mod is not None and not isinstance(mod, IRModule):
            raise IRError(f"a BlockBuilder starts from a module, not {type(mod).__name__}")
        self._base = IRModule() if mod is None else mod.clone()
        self._functions: dict[str, BaseFunc] = dict(self._base.items())
        self._signatures: dict[str, StructInfo] = {}
        self._names_by_digest: dict[bytes, str] = {}
        self._undigested: dict[Hashable, list[str]] | None = None
        """By outline. A digest reads every constant, so it waits until a like function comes."""
        self._next_suffix: dict[str, int] = {}
        self._open_functions: list[_OpenFunction] = []

    @staticmethod
    def current() -> BlockBuilder | None:
        """The builder of the innermost `with builder.function(...)` of this thread, if any."""
        return _CURRENT.get()

    # The module

    def signature_of(self, name: str) -> StructInfo | None:
        if name not in self._signatures and name in self._functions:
            self._signatures[name] = function_struct_info(self._functions[name])
        return self._signatures.get(name)

    def declare_func(self, name: str, sinfo: StructInfo) -> GlobalVar:
        """Let calls of `name` be deduced before `update_func` defines it."""
        self._signatures[name] = sinfo
        return GlobalVar(name, sinfo)

    def lookup_func(self, gv: GlobalVar | str) -> Any:
        """The module's function of that name, or None."""
        return self._functions.get(gv if isinstance(gv, str) else gv.name_hint)

    def add_func(self, func: BaseFunc, func_name: str) -> GlobalVar:
        """Add `func` under an unused name like `func_name`, unless an equal function is there."""
        _require_function(func)
        if self._undigested is None:
            self._undigested = defaultdict(list)
            for name, each in self._functions.items():
                self._undigested[_outline(each)].append(name)
        for name in self._undigested.pop(_outline(func), ()):
            self._names_by_digest[structural_digest(self._functions[name])] = name
        digest = structural_digest(func)
        name = self._names_by_digest.get(digest)
        if name is None or structural_digest(self._functions[name]) != digest:
            name = self._names_by_digest[digest] = self.get_unique_name(func_name)
            self._functions[name] = func
        return self._deduced_global(GlobalVar(name))

    def update_func(self, gv: GlobalVar | str, updated_func: BaseFunc) -> None:
        """Define or replace the function of that name."""
        _require_function(updated_func)
        name = gv if isinstance(gv, str) else gv.name_hint
        self._functions[name] = updated_func
        self._signatures.pop(name, None)

    def get_unique_name(self, name_prefix: str) -> str:
        """A name for a function that neither the module nor an earlier answer has taken."""
        while True:
            suffix = self._next_suffix.get(name_prefix, 0)
            self._next_suffix[name_prefix] = suffix + 1
            name = f"{name_prefix}{suffix or ''}"
            is_open = any(function.name == name for function in self._open_functions)
            if name not in self._functions and name not in self._signatures and not is_open:
                return name

    def get(self) -> IRModule:
        """The module as it is so far."""
        return self._base.replace(definitions=self._functions)

    def finalize(self) -> IRModule:
        """The finished module, in which each public function is named by its global symbol."""
        symbols = {
            n: f.attrs["global_symbol"] for n, f in self._functions.items() if not f.is_private
        }
        public = set(symbols.values())
        if len(public) < len(symbols):
            raise IRError("two functions of the module have the same global symbol")
        displaced = [name for name in self._functions if name in public and name not in symbols]
        names = {old: new for old, new in symbols.items() if old != new}
        names.update({name: self.get_unique_name(name) for name in displaced})
        if not names:
            return self.get()

        def renamed(node: Node) -> Node | None:
            if isinstance(node, GlobalVar) and node.name_hint in names:
                return node.replace(name_hint=names[node.name_hint])
            return None

        functions = {
            names.get(n, n): rewrite(f, before=renamed) for n, f in self._functions.items()
        }
        return self._base.replace(definitions=functions)

    # Functions

    @contextmanager
    def function(
        self,
        name: str,
        params: Var | Sequence[Var] | None = None,
        attrs: Mapping[str, Any] | None = None,
        pure: bool = True,
        private: bool = False,
    ) -> Iterator[None]:
        """Build the function `name`. The `with` body ends by calling `emit_func_output`."""
        symbol = {} if private else {"global_symbol": name}
        opened = _OpenFunction(name, _parameters(params), {**(attrs or {}), **symbol}, pure)
        self._open_functions.append(opened)
        token = _CURRENT.set(self)
        try:
            with self.scope(opened.params):
                self.begin_binding_block()
                yield
        finally:
            _CURRENT.reset(token)
            self._open_functions.pop()
        if not opened.is_finished:
            raise IRError(f"the function `{name}` has no result; call `emit_func_output`")

    @contextmanager
    def testing_scope(self, def_vars: Sequence[tir.Var]) -> Iterator[None]:
        """Emit into a dataflow block that is thrown away, with these symbolic sizes defined."""
        with self.scope([Var("sizes", relax.ShapeStructInfo(def_vars))]):
            self.begin_dataflow_block()
            yield

    @contextmanager
    def dataflow(self) -> Iterator[None]:
        """Emit into a dataflow block. Only the results of `emit_output` outlive it."""
        opened = self._open_function("a dataflow block")
        if self.current_block_is_dataflow():
            raise IRError("dataflow blocks do not nest")
        opened.blocks.append(self.end_block())
        self.begin_dataflow_block()
        try:
            yield
        finally:
            opened.blocks.append(self.end_block())
            self.begin_binding_block()

    def emit_func_output(self, output: Any, params: Var | Sequence[Var] | None = None) -> GlobalVar:
        """Finish the open function. `params` are given here if `function` did not get them."""
        opened = self._open_function("a result")
        if self.current_block_is_dataflow():
            raise IRError("a function's result comes after its dataflow block, not inside it")
        if (params is None) == (opened.params is None):
            raise IRError("give the parameters either to `function` or to `emit_func_output`")
        parameters = _parameters(params) or opened.params or ()
        # A cast may have seemed to define a size that parameters given this late define.
        self._keep_in_scope(parameters)
        result = self.normalize_argument(_through_outputs(relax.as_expr(output), opened.blocks))
        body = self.make_sequence([*opened.blocks, self.end_block()], result)
        function = self.make_function(parameters, body, None, opened.is_pure, opened.attrs)
        opened.is_finished = True
        self.update_func(opened.name, function)
        return GlobalVar(opened.name, function.struct_info)

    def _open_function(self, what: str) -> _OpenFunction:
        if not self._open_functions:
            raise IRError(f"{what} belongs inside `with builder.function(...)`")
        opened = self._open_functions[-1]
        if opened.is_finished:
            raise IRError(f"the function `{opened.name}` has its result already")
        return opened

    # Tensor expressions

    def call_te(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Call:
        """Add the kernel that `func` describes in tensor expressions, and return a call of it.

        Tensors among the arguments reach `func` as placeholders, and shapes as tuples.
        The keywords `primfunc_name_hint` and `primfunc_attrs` are for the kernel itself.
        """
        from .te_call import trace_kernel

        name = kwargs.pop("primfunc_name_hint", None) or getattr(func, "__name__", "")
        attrs = kwargs.pop("primfunc_attrs", None) or {}
        kernel = trace_kernel(func, args, kwargs, self.normalize_argument)
        prim_func = kernel.prim_func.without_attr("global_symbol").with_attrs(attrs)
        callee = self.add_func(
            prim_func.replace(span=self._span), name if name.isidentifier() else "compute"
        )
        return relax.call_tir(callee, kernel.inputs, kernel.outputs, kernel.sizes or None)

    def emit_te(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Var:
        """Emit what `call_te` returns. The keyword `name_hint` names the variable."""
        name_hint = kwargs.pop("name_hint", "")
        return self.emit(self.call_te(func, *args, **kwargs), name_hint)


def _through_outputs(result: Expr, blocks: Sequence[relax.BindingBlock]) -> Expr:
    """`result`, with each dataflow variable replaced by the output that was bound to it."""
    wanted = [var for var in used_vars(result) if isinstance(var, relax.DataflowVar)]
    outputs: dict[Expr, Expr] = {}
    for binding in (each for block in blocks if wanted for each in block.bindings):
        if type(binding.var) is Var and isinstance(binding, relax.VarBinding):
            outputs[binding.value] = binding.var
            if isinstance(binding.value, relax.Tuple):
                for position, part in enumerate(binding.value.fields):
                    outputs.setdefault(part, binding.var[position])
    for var in wanted:
        if var not in outputs:
            message = f"`{var.name_hint}` is used outside the dataflow block that defines it"
            raise IRError(Diagnostic(message, var.span, help="bind it with `emit_output`"))
    return substitute(result, {var: outputs[var] for var in wanted})


def _outline(func: BaseFunc) -> Hashable:
    """What equal functions share, and is quick to find."""
    blocks = func.body.blocks if isinstance(func, relax.Function) else ()
    sizes = len(getattr(func, "params", ())), sum(len(block.bindings) for block in blocks)
    return type(func), func.is_private, sizes


def _require_function(func: Any) -> None:
    if not isinstance(func, BaseFunc):
        raise IRError(f"a module holds functions, not {type(func).__name__}")


def _parameters(params: Var | Sequence[Var] | None) -> tuple[Var, ...] | None:
    if params is None:
        return None
    listed = (params,) if isinstance(params, Expr) else tuple(params)
    for param in listed:
        if type(param) is not Var:
            raise IRError(f"a parameter is a relax.Var, not a {type(param).__name__}")
        if param.struct_info is relax.UNDEDUCED:
            raise IRError(f"the parameter `{param.name_hint}` has no struct info")
    return listed

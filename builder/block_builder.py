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
    """Builds Relax functions one binding at a time, and collects them in a module.

    The builder deduces the struct info of each binding as it is emitted, so a shape error is raised
    by the call that causes it.

    Args:
        mod: A module to start from. It is not modified.

    Examples:
        >>> builder = BlockBuilder()
        >>> with builder.function("main", [x]):
        ...     with builder.dataflow():
        ...         y = builder.emit_output(ops.sum(x + x, axis=1))
        ...     main = builder.emit_func_output(y)
        >>> y.struct_info
        R.Tensor((2,), dtype="float32")
        >>> weft.interpret(builder.get())["main"](np.ones((2, 4), "float32"))
        array([8., 8.], dtype=float32)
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
        """Functions by `_outline`.

        A digest reads every constant, so it waits for a similar function.
        """
        self._next_suffix: dict[str, int] = {}
        self._open_functions: list[_OpenFunction] = []

    @staticmethod
    def current() -> BlockBuilder | None:
        """Return the builder of this thread's innermost `with builder.function(...)`, or None."""
        return _CURRENT.get()

    # The module

    def signature_of(self, name: str) -> StructInfo | None:
        """Return the struct info of one of the module's functions, or None if it is unknown.

        Args:
            name: The function's name.
        """
        if name not in self._signatures and name in self._functions:
            self._signatures[name] = function_struct_info(self._functions[name])
        return self._signatures.get(name)

    def declare_func(self, name: str, sinfo: StructInfo) -> GlobalVar:
        """Declare a function, so that calls of it can be deduced before it is defined.

        Recursive functions need this. Define the function later with `update_func`.

        Args:
            name: The function's name.
            sinfo: Its struct info.

        Returns:
            The variable by which calls refer to it.
        """
        self._signatures[name] = sinfo
        return GlobalVar(name, sinfo)

    def lookup_func(self, gv: GlobalVar | str) -> Any:
        """Return one of the module's functions, or None if there is no such function.

        Args:
            gv: The function's name or its `GlobalVar`.
        """
        return self._functions.get(gv if isinstance(gv, str) else gv.name_hint)

    def add_func(self, func: BaseFunc, func_name: str) -> GlobalVar:
        """Add a function to the module, unless a structurally equal one is there already.

        Args:
            func: A Relax function or a prim_func.
            func_name: The name to give it. If that is taken, a number is appended.

        Returns:
            The variable by which calls refer to the function.
        """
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
        """Define or replace one of the module's functions.

        Args:
            gv: The function's name or its `GlobalVar`.
            updated_func: Its new definition.
        """
        _require_function(updated_func)
        name = gv if isinstance(gv, str) else gv.name_hint
        self._functions[name] = updated_func
        self._signatures.pop(name, None)

    def get_unique_name(self, name_prefix: str) -> str:
        """Return a function name that is not in use, and that no earlier call returned.

        Args:
            name_prefix: The name to start from. If it is taken, a number is appended.
        """
        while True:
            suffix = self._next_suffix.get(name_prefix, 0)
            self._next_suffix[name_prefix] = suffix + 1
            name = f"{name_prefix}{suffix or ''}"
            is_open = any(function.name == name for function in self._open_functions)
            if name not in self._functions and name not in self._signatures and not is_open:
                return name

    def get(self) -> IRModule:
        """Return the module as it is so far."""
        return self._base.replace(definitions=self._functions)

    def finalize(self) -> IRModule:
        """Return the finished module, with each public function named by its global symbol.

        Raises:
            IRError: If two functions have the same global symbol.
        """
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
        """Open a function, in a `with` block that must end by calling `emit_func_output`.

        Args:
            name: The function's name in the module.
            params: Its parameters. If they are omitted here, give them to `emit_func_output`.
            attrs: Its attributes.
            pure: Whether the function has no side effects.
            private: Whether to leave it without a global symbol, so that only the module can call
                it.

        Raises:
            IRError: If the block ends without a call of `emit_func_output`.
        """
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
        """Open a dataflow block that is thrown away afterwards, for tests of deduction.

        Args:
            def_vars: The symbolic sizes that count as defined inside it.
        """
        with self.scope([Var("sizes", relax.ShapeStructInfo(def_vars))]):
            self.begin_dataflow_block()
            yield

    @contextmanager
    def dataflow(self) -> Iterator[None]:
        """Open a dataflow block in a `with` block. Only results of `emit_output` outlive it.

        Raises:
            IRError: If no function is open, or a dataflow block is open already.
        """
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
        """Finish the open function, and add it to the module.

        Args:
            output: The function's result. A tuple or a list becomes a Relax tuple.
            params: The function's parameters, if `function` did not get them.

        Returns:
            The variable by which calls refer to the function.

        Raises:
            IRError: If a dataflow block is still open, or the parameters are given twice or not at
                all.
        """
        opened = self._open_function("a result")
        if self.current_block_is_dataflow():
            raise IRError("a function's result comes after its dataflow block, not inside it")
        if (params is None) == (opened.params is None):
            raise IRError("give the parameters either to `function` or to `emit_func_output`")
        parameters = _parameters(params) or opened.params or ()
        # A cast may have appeared to define a size that these late parameters really define.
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
        """Add a kernel that is described by tensor expressions, and return a call of it.

        Args:
            func: A function that takes `te.Tensor`s and returns one or several.
            *args: Its arguments. A Relax tensor reaches `func` as a placeholder, a shape as a tuple
                of sizes, and a scalar as its value or as a parameter of the kernel.
            **kwargs: More arguments for `func`, except that `primfunc_name_hint` and
                `primfunc_attrs` give the kernel's name and attributes.

        Returns:
            An `R.call_tir` that has not been emitted yet.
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
        """Emit the call that `call_te` returns.

        Args:
            func: A function that takes `te.Tensor`s and returns one or several.
            *args: Its arguments, as for `call_te`.
            **kwargs: Those of `call_te`, and `name_hint` for the name of the new variable.

        Returns:
            The variable that holds the result.

        Examples:
            >>> def twice(a):
            ...     return te.compute(a.shape, lambda i, j: a[i, j] * 2)
            >>> builder = BlockBuilder()
            >>> with builder.function("main", [x]):
            ...     main = builder.emit_func_output(builder.emit_te(twice, x))
            >>> sorted(builder.get())
            ['main', 'twice']
        """
        name_hint = kwargs.pop("name_hint", "")
        return self.emit(self.call_te(func, *args, **kwargs), name_hint)


def _through_outputs(result: Expr, blocks: Sequence[relax.BindingBlock]) -> Expr:
    """Replace each dataflow variable in `result` with the output that was bound to it."""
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
    """Return a cheap key that is the same for equal functions."""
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

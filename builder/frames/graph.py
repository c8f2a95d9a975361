"""The frames of Relax functions, dataflow blocks and branches."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from ...ir import Diagnostic, IRError, Span, find_all, relax, rewrite, tir
from ...ir.node import set_field
from .core import UNNAMED, Frame, IRBuilder, enclosing, innermost
from .function import FunctionFrame, ModuleFrame
from .struct_info import as_own_struct_info

if TYPE_CHECKING:
    from ..normalizer import Normalizer


class PendingCast(NamedTuple):
    """The result of `R.match_cast`, which becomes a binding when it is assigned."""

    value: relax.Expr
    struct_info: relax.StructInfo


class SequenceFrame(Frame):
    """Collects the bindings of a function's body or of a branch, and then its result."""

    description: ClassVar[str] = "an R.function"

    def __init__(self) -> None:
        self.params: list[relax.Var] = []
        self.blocks: list[relax.BindingBlock] = []
        self.result: relax.Expr | None = None
        self.last_bound: relax.Var | None = None
        self._normalizer: Normalizer | None = None

    def open(self) -> Any:
        self.outer = self.builder.find(SequenceFrame)
        return self

    @property
    def normalizer(self) -> Normalizer:
        """The normaliser. Its scope opens on first use, when all the parameters are known."""
        if self._normalizer is None:
            from ..normalizer import Normalizer

            self._normalizer = self.outer.normalizer if self.outer else Normalizer()
            self._normalizer.begin_scope(self.params)
            self._normalizer.begin_binding_block()
        return self._normalizer

    def bind(
        self,
        value: Any,
        name: str = UNNAMED,
        annotation: relax.StructInfo | None = None,
        span: Span | None = None,
    ) -> relax.Var:
        """Emit a binding of an expression or of a cast."""
        normalizer = self.normalizer
        span = span or self.builder.span
        if type(value) is PendingCast:
            var = normalizer.match_cast(value.value, value.struct_info, name, span=span)
            if annotation is not None:
                annotate(var, annotation)
        else:
            value = normalizer.normalize(value)
            var = normalizer.bind(value, name, struct_info=annotation, span=span)
        self.last_bound = var
        return var

    def set_result(self, value: Any) -> None:
        if self.result is not None:
            raise IRError("the function has its result already")
        if self.normalizer.current_block_is_dataflow():
            raise IRError(
                Diagnostic(
                    "a function returns after its dataflow block, not inside it",
                    help="pass the result to R.output, and return it one level further out",
                )
            )
        is_cast = type(value) is PendingCast
        self.result = self.bind(value) if is_cast else self.normalizer.normalize_argument(value)

    def next_block(self, is_dataflow: bool) -> relax.BindingBlock:
        """End the open block, which is returned, and begin another."""
        self.blocks.append(self.normalizer.end_block())
        if is_dataflow:
            self.normalizer.begin_dataflow_block()
        else:
            self.normalizer.begin_binding_block()
        return self.blocks[-1]

    def close(self) -> None:
        try:
            result = self.default_result() if self.result is None else self.result
            self.next_block(is_dataflow=False)
            self.finish(self.normalizer.make_sequence(self.blocks, result, span=self.span))
        finally:
            self.abandon()

    def abandon(self) -> None:
        if self._normalizer is not None:
            self._normalizer.end_scope()

    def default_result(self) -> relax.Expr:
        raise NotImplementedError

    def finish(self, body: relax.SeqExpr) -> None:
        raise NotImplementedError


def annotate(var: relax.Var, annotation: relax.StructInfo) -> None:
    """Check the annotation of a variable that has no uses yet, and adopt its struct info."""
    from ..normalizer import check_annotation

    check_annotation(annotation, var)
    set_field(var, "struct_info", annotation)


class GraphFunctionFrame(SequenceFrame, FunctionFrame):
    """A Relax function under construction. Inside another one, it is a local function."""

    def __init__(self, is_pure: bool = True, private: bool = False) -> None:
        SequenceFrame.__init__(self)
        FunctionFrame.__init__(self, private)
        self.is_pure = is_pure
        self.ret_struct_info: relax.StructInfo | None = None
        self.checks_result = True
        """Whether an annotation that the result can never fit is an error."""
        self.result_is_any_tuple = False
        """Whether the result's own struct info replaces the annotation, if it is a tuple."""
        self.is_early = False
        """Whether the function is written in the early dialect, which had no purity."""

    def open(self) -> Any:
        around = self.builder.find(GraphFunctionFrame)
        if around is not None:
            self.symbols.update(around.symbols)
        self._is_local = around is not None
        return super().open()

    def add_parameter(self, name: str, info: relax.StructInfo) -> relax.Var:
        if self._normalizer is not None:
            raise IRError("a function's parameters come before its bindings")
        self.params.append(relax.Var(name, info, span=self.builder.span))
        return self.params[-1]

    def default_result(self) -> relax.Expr:
        raise IRError(
            Diagnostic(
                f"the function `{self.name}` has no result",
                help="end it with `return`; `return R.tuple()` gives nothing",
            )
        )

    def so_far(self) -> relax.Function:
        """Return the bindings so far, as a function without a result."""
        self.next_block(is_dataflow=False)
        body = self._allowing_early_effects(relax.SeqExpr(self.blocks, (), span=self.span))
        result = relax.TupleStructInfo(())
        return relax.Function(self.params, body, result, self.is_pure, self.attrs, span=self.span)

    def _allowing_early_effects(self, body: relax.SeqExpr) -> relax.SeqExpr:
        """Accept effects in the early dialect, where any function could have them."""
        if self.is_early and self.is_pure:
            from ...analysis.graph_checker import FORCE_PURE
            from ...analysis.purity import is_impure_call

            body = rewrite(body, after=_with_pure_dataflow)
            if any(map(is_impure_call, find_all(body, relax.Call))):
                self.attrs[FORCE_PURE] = True
        return body

    def finish(self, body: relax.SeqExpr) -> None:
        body = self._allowing_early_effects(body)
        attrs = self.attrs if self._is_local else self.final_attributes()
        result = self.ret_struct_info
        if self.result_is_any_tuple and isinstance(body.struct_info, relax.TupleStructInfo):
            result = None
        function = self.normalizer.make_function(
            self.params,
            body,
            result,
            self.is_pure,
            attrs,
            span=self.span,
            checks_result=self.checks_result,
        )
        self.deliver(function)


def _with_pure_dataflow(node: Any) -> Any:
    """Treat the external calls in a dataflow block as pure."""

    def purified(binding: relax.Binding) -> relax.Binding:
        call = binding.value
        if not (isinstance(call, relax.Call) and isinstance(call.op, relax.ExternFunc)):
            return binding
        pure = call.replace(op=relax.CallPurePacked(), args=(call.op, *call.args))
        return binding if call.annotations else binding.replace(value=pure)

    is_dataflow = isinstance(node, relax.DataflowBlock)
    return node.replace(bindings=map(purified, node.bindings)) if is_dataflow else node


class DataflowFrame(Frame):
    """A dataflow block. Its variables go out of scope with it, unless they are made outputs."""

    description: ClassVar[str] = "a `with R.dataflow():`"

    def __init__(self) -> None:
        self.output_vars: list[relax.Var] = []

    def open(self) -> Any:
        self._sequence = enclosing(SequenceFrame, "R.dataflow")
        if self._sequence.normalizer.current_block_is_dataflow():
            raise IRError("dataflow blocks do not nest")
        self._sequence.next_block(is_dataflow=True)
        return self

    def add_output(self, var: Any) -> None:
        if not isinstance(var, relax.Var):
            raise IRError(
                Diagnostic(
                    "R.output takes variables of its dataflow block",
                    help="assign the value to a name first",
                )
            )
        # A script says which variables are outputs only after using them. The block is
        # unfinished, so promoting the variable in place saves rewriting every use.
        set_field(var, "__class__", relax.Var)
        self.output_vars.append(var)

    def close(self) -> None:
        self._sequence.next_block(is_dataflow=False)

    abandon = close


class ChoiceFrame(Frame):
    """An `if`, which holds two `ArmFrame`s. Its result is bound to `var`."""

    description: ClassVar[str] = "R.If"

    def __init__(self, condition: Any) -> None:
        self._condition = condition
        self.arms: list[relax.SeqExpr] = []
        self.opened = 0
        self.name = UNNAMED
        self.annotation: relax.StructInfo | None = None

    def open(self) -> Any:
        self._sequence = enclosing(SequenceFrame, "R.If")
        self._condition = self._sequence.normalizer.normalize_argument(self._condition)
        return self

    def close(self) -> None:
        if len(self.arms) != 2:
            raise IRError("R.If holds an R.Then and an R.Else")
        normalizer = self._sequence.normalizer
        choice = normalizer.make_if(self._condition, *self.arms, span=self.span)
        self.var = normalizer.bind(choice, self.name, struct_info=self.annotation)
        self._sequence.last_bound = self.var


class ArmFrame(SequenceFrame):
    """One branch of a `ChoiceFrame`. By default its result is its last variable."""

    def __init__(self, position: int) -> None:
        super().__init__()
        self._position = position

    def open(self) -> Any:
        parent = self.builder.frames[-1] if self.builder.frames else None
        if not isinstance(parent, ChoiceFrame) or parent.opened != self._position:
            raise IRError("R.If holds one R.Then, and after it one R.Else")
        parent.opened += 1
        self._choice = parent
        return super().open()

    def default_result(self) -> relax.Expr:
        if self.last_bound is None:
            raise IRError("a branch needs a binding, whose variable is its result")
        return self.last_bound

    def finish(self, body: relax.SeqExpr) -> None:
        self._choice.arms.append(body)


def call_tensor_expression(func: Callable[..., Any], args: Any, kwargs: Any) -> relax.Call:
    """Add the kernel that `func` describes to the module, and return a call of it."""
    module = enclosing(ModuleFrame, "R.emit_te")
    normalizer = enclosing(SequenceFrame, "R.emit_te").normalizer

    def as_leaves(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return type(value)(map(as_leaves, value))
        return normalizer.normalize_argument(value) if isinstance(value, relax.Expr) else value

    keywords = {key: as_leaves(value) for key, value in kwargs.items()}
    with module.block_builder.located(IRBuilder.current().span):
        call = module.block_builder.call_te(func, *as_leaves(args), **keywords)
    kernel: Any = call.args[0]
    if kernel.name_hint not in module.functions:
        module.define(kernel.name_hint, module.block_builder.lookup_func(kernel))
    return call


def take_results(keywords: dict[str, Any]) -> list[relax.StructInfo]:
    """Remove the struct info of a call's results from `keywords`, under any of its spellings."""
    if "type_args" in keywords:
        note_early_dialect()
    given = [keywords.pop(key, None) for key in ("sinfo_args", "ty_args", "type_args")]
    written = next((each for each in given if each is not None), ())
    listed = written if isinstance(written, (list, tuple)) else [written]
    return [as_own_struct_info(each) for each in listed]


def call_with_keywords(callee: relax.Expr, args: Any, keywords: dict[str, Any]) -> relax.Call:
    """Build a call of an external function, which receives every keyword but `sinfo_args`."""
    results = take_results(keywords)
    if getattr(callee.struct_info, "params", None) is not None and keywords:
        raise IRError("a function takes its arguments by position")
    return relax.Call(callee, args, results, keywords)


def note_early_dialect() -> None:
    """Record that the current function uses a spelling that only the early dialect has."""
    if (function := innermost(GraphFunctionFrame)) is not None:
        function.is_early = True


def is_scalar(value: Any) -> bool:
    return isinstance(value, relax.Expr) and type(value.struct_info) is relax.PrimStructInfo


def as_scalar(value: relax.Expr) -> tir.PrimExpr:
    """Convert a Relax scalar to a PrimExpr, binding a new symbolic variable if it has none."""
    info = value.struct_info
    if not isinstance(info, relax.PrimStructInfo):
        raise IRError(f"expected a size or a scalar, not {info!r}")
    if info.value is not None:
        return info.value
    function = enclosing(GraphFunctionFrame, "a scalar that is used as a size")
    name = getattr(value, "name_hint", "size")
    symbol = tir.Var(name, info.dtype, span=value.span)
    exact = relax.PrimStructInfo(info.dtype, symbol)
    if any(param is value for param in function.params):
        # The signature is still being built, so it can be made more exact in place.
        set_field(value, "struct_info", exact)
        return symbol
    sequence = enclosing(SequenceFrame, "a scalar that is used as a size")
    bound = sequence.normalizer.lookup_binding(value) if isinstance(value, relax.Var) else None
    if isinstance(bound, relax.PrimValue):
        return bound.value
    sequence.bind(PendingCast(value, exact), name)
    return symbol

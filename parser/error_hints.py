"""Recognise common mistakes, so that error messages name the real cause and suggest a fix.

This code runs only after an error. `with_hint` inspects the failed expression or statement and the
values of its operands. For an error inside a helper that Python runs, only the exception is
available, so `_ADVICE` matches its message.
"""

from __future__ import annotations

import ast
import builtins
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..builder.frames.function import ModuleFrame
from ..builder.frames.types import ScalarType
from ..ir import Diagnostic, DiagnosticError, Source, relax, tir
from ..ir.diagnostic import Fix, did_you_mean, respelling
from ..ir.relax.expr import TENSOR_MEMBERS
from .ast_queries import all_statements, bound_names, heading_of, mentioned_names, span_of
from .callables import Closure, Expandable, is_helper
from .name_suggestions import graph_spelling, kernel_spelling
from .operators import is_symbolic


class ErrorSite(NamedTuple):
    """What is known about the place of an error."""

    node: Any
    """The innermost expression or statement that failed."""
    source: Source
    is_kernel: bool
    module: ModuleFrame | None
    value_of: Callable[[ast.AST], Any]
    """Returns the value of a part of `node`, or a placeholder if that could have effects."""
    gave_none: dict[ast.AST, str]
    """The calls of helpers that returned None, with the helpers' names."""
    function: ast.FunctionDef | None
    """The script function around `node`."""

    def is_prim_func(self, value: Any) -> bool:
        """Whether `value` refers to one of the module's kernels."""
        functions = self.module.functions if self.module else {}
        return (
            type(value) is relax.GlobalVar and type(functions.get(value.name_hint)) is tir.PrimFunc
        )

    def assignments(self, name: str) -> list[ast.Assign]:
        """The statements of the function that assign `name`."""
        nodes = all_statements(self.function) if self.function else ()
        return [
            each for each in nodes if isinstance(each, ast.Assign) and name in bound_names(each)
        ]


class _Advice(NamedTuple):
    """A better message for errors that match `pattern`, with help for kernels and for graphs."""

    pattern: str
    message: str | None
    in_kernel: str
    in_graph: str | None = None


_NODE = r"(?:\w*Var|BufferLoad|Call|Cast|Add|Sub|Mul|Div|Floor\w+|Min|Max|Select|TupleGetItem)"
_NOT_YET = "Python needs a plain number here, but this value is known only when the program runs"
_MACRO = "decorate the function with @{}.macro, so that its body is read as part of the script"
_ADVICE = (
    _Advice(
        r"'Buffer' object does not support item assignment",
        "a plain Python function cannot store to a buffer",
        _MACRO.format("T"),
    ),
    _Advice(
        r"'\w*LoopFrame' object is not iterable",
        "a plain Python function cannot hold a kernel's loop",
        _MACRO.format("T"),
    ),
    _Advice(
        rf"'{_NODE}' object cannot be interpreted as an integer",
        _NOT_YET,
        "a loop over it belongs in the kernel itself, or in a @T.macro",
        "a loop in a graph is unrolled, so it needs a constant count; else recurse or use a kernel",
    ),
    _Advice(
        rf"int\(\) argument must be .* not '{_NODE}'", _NOT_YET, "convert it with T.int32(...)"
    ),
    _Advice(
        rf"float\(\) argument must be .* not '{_NODE}'", _NOT_YET, "convert it with T.float32(...)"
    ),
    _Advice(
        rf"object of type '({_NODE}|Buffer)' has no len",
        "`len` does not apply to a tensor or a buffer",
        "its first size is `.shape[0]`",
    ),
    _Advice(
        rf"(list|tuple) indices must be .* not {_NODE}|only integers, slices",
        "a Python sequence cannot be indexed by a value that is known only when the program runs",
        "use T.alloc_buffer for scratch memory, and pass a table to the kernel as a buffer",
        "make it a tensor with R.const, and index that",
    ),
    _Advice(
        r"expected a scalar expression, not a value of type (\w*Var|Call|Constant)$",
        "`T.` works on the scalars of a kernel, and `R.` on the tensors of a graph",
        "in a @T.prim_func, compute on elements with `T.` functions and Python's operators",
        "in an @R.function, use the `R.` operator, or call a kernel with R.call_tir",
    ),
    _Advice(
        r"expected a Relax expression, not a value of type dict",
        None,
        "return several values as a tuple",
    ),
    _Advice(r"a size is an integer, not float", None, "`/` gives a float; divide sizes with `//`"),
    _Advice(
        r"a size is an integer, not handle",
        "a string names a symbolic size only in an annotation or in R.shape",
        "write the name without quotes, after declaring it as in `n = T.int64()`",
    ),
    _Advice(r"so it needs an `else`", None, "both branches must return, or assign the same name"),
    _Advice(r"unknown dtype", None, 'dtypes are spelled like "float16", "int8" and "bool"'),
    _Advice(
        r"has \d+ axes, but is indexed with", None, "give every index in one bracket, as in A[i, j]"
    ),
    _Advice(
        r"an index of .* must be an integer",
        None,
        "divide indices with `//`, or convert with T.int32(...)",
    ),
    _Advice(r"bitwise_xor needs integers", None, "`^` is exclusive or; a power is `**`"),
    _Advice(r"names \d+ axes, but", None, 'write one letter for each loop, as in "SSR", [i, j, k]'),
    _Advice(r"cannot use axis", None, "axes count from 0, or backwards from -1"),
    _Advice(
        r"a condition is a single value",
        None,
        "to choose element by element, use R.where(condition, a, b)",
    ),
    _Advice(
        r"only a tuple can be unpacked, not R.Tensor",
        None,
        "take parts of a tensor with x[i] or R.split",
    ),
    _Advice(
        r"cannot hold `assert`",
        None,
        "check sizes with R.match_cast, and values with R.assert_op",
    ),
    _Advice(r"cannot hold `while`", None, "repeat by recursion, or put the loop in a kernel"),
    _Advice(
        r"a PrimFunc cannot be called",
        None,
        "put both kernels in one @I.ir_module, or make this one a @T.macro",
        "put it in the module, and call it with R.call_tir",
    ),
)
_LIBRARY_CALL = re.compile(r"\b(np|numpy|math|torch|F|jnp)\.(?:\w+\.)*(\w+)\(")
_NOT_A_NUMBER = re.compile(rf"\b{_NODE}\b")


def with_hint(error: Exception, diagnostic: Diagnostic, where: ErrorSite) -> Diagnostic:
    """Improve `diagnostic`, which reports `error`, with the cause and a fix if they are known."""
    is_raw = not isinstance(error, DiagnosticError)
    better = _from_python(error, diagnostic, where) if is_raw else None
    better = better or _from_operands(diagnostic, where) or _from_message(diagnostic, where)
    if better is None:
        return diagnostic
    return better._replace(span=better.span or diagnostic.span, notes=diagnostic.notes)


def _from_message(diagnostic: Diagnostic, where: ErrorSite) -> Diagnostic | None:
    for advice in _ADVICE:
        if (advice.message or not diagnostic.help) and re.search(
            advice.pattern, diagnostic.message
        ):
            help = advice.in_kernel if where.is_kernel else advice.in_graph or advice.in_kernel
            return diagnostic._replace(message=advice.message or diagnostic.message, help=help)
    return None


def _from_python(error: Exception, diagnostic: Diagnostic, where: ErrorSite) -> Diagnostic | None:
    """Explain an exception of Python's own, or of a library."""
    if isinstance(error, AttributeError) and error.name and is_symbolic(error.obj):
        return _missing_member(error.obj, error.name)
    place = diagnostic.notes[-1].span if diagnostic.notes else None
    found = _LIBRARY_CALL.search(place.source.text) if place else None
    is_about_a_value = found and _NOT_A_NUMBER.search(diagnostic.message)
    return library_call(found[0][:-1], where.is_kernel) if found and is_about_a_value else None


def library_call(name: str, is_kernel: bool) -> Diagnostic | None:
    """Diagnose passing a script's value to a function like "np.exp". None for other names."""
    found = _LIBRARY_CALL.fullmatch(f"{name}(")
    if found is None:
        return None
    level, spelling = ("T", kernel_spelling) if is_kernel else ("R", graph_spelling)
    own = spelling(found[2])
    return Diagnostic(
        f"`{name}` computes at once, but this value is known only when the program runs",
        help=Fix(f"use `{level}.{own}`", f"{level}.{own}", old=name)
        if own
        else f"build it from the functions of `{level}.`",
    )


def _missing_member(owner: Any, name: str) -> Diagnostic:
    if not isinstance(owner, relax.Expr):
        is_handle = getattr(owner, "dtype", "") == "handle"
        help = (
            "give it a shape with T.match_buffer" if is_handle else did_you_mean(name, dir(owner))
        )
        return Diagnostic(f"a {'handle' if is_handle else 'scalar'} has no `{name}`", help=help)
    own = graph_spelling(name)
    if name in ("numpy", "item", "tolist"):
        help = "its elements exist only when the program runs; return it, or use R.print"
    elif name == "size":
        help = "its sizes are `.shape[axis]`"
    elif own in TENSOR_MEMBERS:
        help = respelling(name, own)
    else:
        help = f"use `R.{own}(...)`" if own else did_you_mean(name, TENSOR_MEMBERS)
    return Diagnostic(f"a tensor has no `{name}`", help=help)


def _from_operands(diagnostic: Diagnostic, where: ErrorSite) -> Diagnostic | None:
    """Explain an error by the values that the failing expression or statement was given."""
    node, value_of = where.node, where.value_of
    for operand in _operands(node):
        value, place = value_of(operand), span_of(operand, where.source)
        name = where.gave_none.get(operand) or _named_none(operand, value, where)
        if name and re.search("None|needs the argument", diagnostic.message):
            help = f"end `{name}` with `return` and the value that it computes"
            return Diagnostic(f"the helper `{name}` returned nothing", place, help=help)
        if f"not a value of type {type(value).__name__}" in diagnostic.message and (
            uncalled := _uncalled(ast.unparse(operand), value, node)
        ):
            return uncalled._replace(span=place)
    if "argument(s), but is given" in diagnostic.message and not where.is_kernel:
        for call in (each for each in ast.walk(node) if isinstance(each, ast.Call)):
            if where.is_prim_func(value_of(call.func)):
                help = f"write R.call_tir({ast.unparse(call.func)}, (inputs,), out_sinfo=...)"
                return diagnostic._replace(help=help)
    if "R.output takes" in diagnostic.message and (diagnostic.notes or not where.function):
        message = "a plain Python function makes no bindings, so it needs no dataflow block"
        return Diagnostic(message, help="leave the block out, or make the function an @R.macro")
    match node:
        case ast.Call():
            return _wrong_call(diagnostic, node, where)
        case ast.Assign([ast.Subscript(target)]) | ast.AugAssign(ast.Subscript(target)):
            return _wrong_store(diagnostic, value_of(target))
        case ast.Return(ast.expr() as result) if isinstance(value_of(result), tir.Buffer):
            help = "it writes its results into buffer parameters; remove the `return`"
            return Diagnostic("a kernel cannot return a buffer", help=help)
        case ast.With([ast.withitem(ast.Attribute() as opener)]) if callable(value_of(opener)):
            name = ast.unparse(opener)
            help = Fix(f"write `{name}()`", f"{name}()", span=span_of(opener, where.source))
            return Diagnostic(f"`{name}` must be called", help=help)
        case ast.For(ast.Tuple(), ast.Call(callee)) if "name(s) are given" in diagnostic.message:
            if ast.unparse(callee).endswith(("grid", "range")):
                help = "write one extent for each name, as in `for i, j in T.grid(4, 8):`"
                return diagnostic._replace(help=help)
    return None


def _operands(node: ast.AST) -> list[ast.expr]:
    """The expressions whose values `node` uses, with the items of tuples and lists."""
    pending = [*ast.iter_child_nodes(node)]
    operands: list[ast.expr] = []
    for child in pending:
        if isinstance(child, (ast.Tuple, ast.List, ast.keyword)):
            pending += ast.iter_child_nodes(child)
        elif isinstance(child, ast.expr) and child is not getattr(node, "func", None):
            operands.append(child)
    return [each for each in operands if not isinstance(getattr(each, "ctx", None), ast.Store)]


def _named_none(operand: ast.expr, value: Any, where: ErrorSite) -> str | None:
    """Find the helper whose missing return value was assigned to a name."""
    if value is not None or not isinstance(operand, ast.Name):
        return None
    calls = (each.value for each in where.assignments(operand.id))
    return next((where.gave_none[each] for each in calls if each in where.gave_none), None)


def _uncalled(name: str, value: Any, user: ast.AST) -> Diagnostic | None:
    if isinstance(value, ScalarType):
        help = f"declare a size with parentheses, as in `n = {value!r}()`"
        return Diagnostic(f"`{name}` is the type {value!r}, and no value", help=help)
    if not (inspect.isfunction(value) or isinstance(value, Closure)) or isinstance(
        value, Expandable
    ):
        return None
    if isinstance(user, ast.Call) and "call_tir" in ast.unparse(user.func):
        help = "decorate it with @T.prim_func, and put it in the module's class"
        return Diagnostic(f"`{name}` is a plain Python function, not a kernel", help=help)
    return Diagnostic(f"`{name}` is a function, and no value", help=f"call it: {name}(...)")


def _wrong_store(diagnostic: Diagnostic, owner: Any) -> Diagnostic | None:
    if isinstance(owner, relax.Expr):
        help = "make a new tensor with R.where, R.index_put or R.slice_scatter"
        return Diagnostic("a tensor of a graph cannot be changed in place", help=help)
    if "only a buffer" in diagnostic.message and not diagnostic.help:
        return diagnostic._replace(help="make one with T.alloc_buffer(shape, dtype)")
    return None


def _wrong_call(diagnostic: Diagnostic, call: ast.Call, where: ErrorSite) -> Diagnostic | None:
    name, args = ast.unparse(call.func), [where.value_of(each) for each in call.args]
    last = name.rpartition(".")[2]
    if is_helper(where.value_of(call.func)):
        return None
    if last in ("Tensor", "Buffer", "Shape") and [*map(type, args[:2])] in ([int, int], [str, int]):
        help = f'put the sizes in a tuple, as in {name}((4, 8), "float32")'
        return Diagnostic(f"the shape is one argument of `{name}`", help=help)
    if last in ("concat", "stack") and len(args) > 1 and isinstance(args[1], relax.Expr):
        return Diagnostic(f"`{name}` takes its tensors in one list", help=f"write {name}([a, b])")
    if last in ("max", "min") and len(args) > 1 and isinstance(args[1], relax.Expr):
        help = respelling(name, f"R.{last}imum")
        return Diagnostic(f"`{name}` reduces one tensor along its axes", help=help)
    if last == "reshape" and len(args) > 2:
        return diagnostic._replace(help=f"put the sizes in a tuple, as in {name}(x, (2, 4))")
    if last == "output" and any(isinstance(each, (list, tuple)) for each in args):
        return diagnostic._replace(help=f"list them without brackets, as in {name}(a, b)")
    if any(keyword.arg == "dim" for keyword in call.keywords) and "`dim`" in diagnostic.message:
        return diagnostic._replace(help=respelling("dim", "axis"))
    if last.startswith("call_tir") and "'out_sinfo'" in diagnostic.message:
        help = f"put the inputs in a tuple, as in {name}(cls.kernel, (a, b), out_sinfo=...)"
        return diagnostic._replace(help=help)
    return None


def wrong_arguments(
    callee: Any, name: str, args: list[Any], keywords: dict[str, Any]
) -> Diagnostic | None:
    """If the arguments do not fit the signature, say so in the script's terms."""
    try:
        signature = inspect.signature(callee)
    except (TypeError, ValueError):
        return None
    try:
        signature.bind(*args, **keywords)
    except TypeError as mismatch:
        unknown = [key for key in keywords if key not in signature.parameters]
        help = did_you_mean(unknown[0], signature.parameters) if unknown else ""
        help = help or f"its parameters are: {', '.join(signature.parameters) or 'none'}"
        return Diagnostic(f"wrong arguments for `{name}`: {mismatch}", help=help)
    return None


def undefined_name_help(where: ErrorSite, visible: set[str]) -> str:
    """The help for the name `where.node`, which is none of the `visible` ones."""
    name, line, text = where.node.id, where.node.lineno, where.source.text
    module = where.module and where.module.name
    if module and name == "self":
        return Fix(f"a module's functions are reached through its name, `{module}`", module)
    if module and name == "cls":
        return Fix(f"write `{module}`, or begin the function with `cls = {module}`", module)
    if where.function and line < where.function.body[0].lineno and name.islower():
        return Fix(f'a symbolic size is a string in a signature: "{name}"', f'"{name}"')
    later = re.search(rf"^(def +|class +)?{name}(?(1)\b| *=[^=])", text, re.MULTILINE)
    if later and text.count("\n", 0, later.start()) + where.source.first_line > line:
        return "a script is read where it is defined, so move that definition above it"
    if len(name) == 1 and not where.is_kernel:
        return f'if it is a size, name it in the signature as "{name}", or in R.match_cast'
    return did_you_mean(name, visible - (vars(builtins).keys() - {"range", "min", "max"}))


def signature_fault(
    function: ast.FunctionDef, parameter: ast.arg, decorator: str, source: Source
) -> Diagnostic | None:
    """Diagnose a parameter that was meant for plain Python or for the other level of the IR."""
    if parameter.arg in ("self", "cls") and parameter.annotation is None:
        help = f"remove `{parameter.arg}`; other functions are reached through the class's name"
        return Diagnostic(
            f"a module's functions are no methods, and take no `{parameter.arg}`", help=help
        )
    if (wanted := decorator_for(function)) not in (None, decorator):
        help = f"decorate it with {wanted}, or change the annotations"
        message = f"`{function.name}` has the annotations of {wanted}"
        return Diagnostic(message, heading_of(function, source), help=help)
    written = ast.unparse(parameter.annotation) if parameter.annotation else ""
    if written in ("int", "float", "bool", "list", "np.ndarray", "torch.Tensor"):
        help = 'write R.Tensor((16,), "float32"), or R.Prim("float32") for a scalar'
        if decorator == "@T.prim_func":
            help = 'write T.int32, T.float32, T.handle or T.Buffer((16,), "float32")'
        return Diagnostic(
            f"Python's own types, such as `{written}`, cannot annotate a script", help=help
        )
    return None


def decorator_for(function: ast.FunctionDef) -> str | None:
    """The decorator that a function's annotations call for, if they are those of a script."""
    written = [each.annotation for each in function.args.args if each.annotation is not None]
    names = {name for each in written for name in mentioned_names(each)}
    if names & {"Buffer", "handle"}:
        return "@T.prim_func"
    return "@R.function" if "R" in names else None


def missing_decorator(method: ast.FunctionDef, members: Sequence[ast.stmt]) -> Diagnostic | None:
    """Diagnose an undecorated method of a module, unless other functions use it as a helper."""
    others = [each for each in members if each is not method]
    decorator = decorator_for(method)
    if decorator is None:
        is_helper = any(method.name in mentioned_names(each) for each in others)
    else:
        calls = (node for each in others for node in ast.walk(each) if isinstance(node, ast.Call))
        is_helper = any(method.name in mentioned_names(each.func) for each in calls)
    if is_helper:
        return None
    help = f"add {decorator or '@T.prim_func or @R.function'}"
    if method.name == "__init__":
        help = "a module is never instantiated; for a model with weights, use weft.nn.Module"
    return Diagnostic(
        f"`{method.name}` has no decorator, so it is no part of the module", help=help
    )

"""The state of one run of the printer."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, TypeVar

from ..ir import ArrayData, Diagnostic, IRModule, Node, tir
from .dialects import DIALECTS
from .doc import Doc, Line
from .names import Names
from .options import Options
from .underlines import Marks

_N = TypeVar("_N", bound=Node)

_BUILT_IN_NAMES = ("metadata", "range", "float", "tvm", "tir", "tirx", "relax")


class Context:
    """The options, the names in scope, the lines so far, and what the header must provide."""

    def __init__(
        self,
        root: Any,
        options: Options,
        dispatch: Callable[[Context, Node], Doc],
        *,
        readable: bool,
    ) -> None:
        self._dispatch = dispatch
        self.options = options
        self.dialect = DIALECTS[options.dialect]
        self.readable = readable
        """Whether the text is only for messages, which need no declarations and no quoted sizes."""
        self.marks = Marks(root, options)
        self.marking = bool(self.marks)
        self.module = root if isinstance(root, IRModule) else None
        self.I = options.ir_prefix
        self.T = options.tir_prefix
        self.R = options.relax_prefix

        self.reserved = {self.I, self.T, self.R, options.module_alias, *_BUILT_IN_NAMES}
        self.module_name = Names(self.reserved).fresh((self.module and options.name) or "Module")
        self.reserved.add(self.module_name)
        self.function_names: dict[str, str] = {}
        self.names = Names(() if readable else self.reserved)

        self.lines: list[Line] = []
        self.depth = 0
        self.declarations: list[tuple[Node, Doc]] = []
        """The variables that the innermost function must declare at its top, and how."""
        self.has_alias = False
        """Whether the module's alias can be used here, as it can in the bodies of functions."""
        self.uses_module = False
        """Whether the current function has referred to another function of the module."""
        self.quoted_sizes: dict[int, Node] | None = None
        """Inside a signature, the sizes that it introduces, which Python does not know yet."""
        self.nesting = 0
        """The nesting depth within the current part of a scalar expression."""
        self.parts: list[tir.PrimExpr] = []
        """The operands that are nested too deeply to print in place, and become `T.part`s."""
        self.constants: list[ArrayData] = []
        self._constant_numbers: dict[int, int] = {}
        self.refusals: dict[str, Diagnostic] = {}

    def nested(self, node: Node) -> Doc:
        """Print a node whose printer the calling module cannot import. See `dispatch.py`."""
        return self._dispatch(self, node)

    def emit(self, doc: Doc, origin: Node | None = None) -> None:
        """Add a line, which shows `origin`."""
        if self.marking:
            doc = self.marks.offer(origin, doc)
        self.lines.append(Line(self.depth, doc, origin))

    @contextmanager
    def indented(self) -> Iterator[None]:
        self.depth += 1
        yield
        self.depth -= 1

    def mark(self, node: Node, doc: Doc) -> Doc:
        """Record that `doc` shows `node`, so that it can be underlined."""
        return self.marks.offer(node, doc) if self.marking else doc

    def constant_reference(self, data: ArrayData) -> str:
        """The expression that reads `data` from the table of constants, to which it is added."""
        number = self._constant_numbers.setdefault(id(data), len(self.constants))
        if number == len(self.constants):
            self.constants.append(data)
        return f'metadata["{self.dialect.constants_key}"][{number}]'

    def extension(self, what: str, node: Node | None = None, help: str = "") -> None:
        """Record that `what` needs a spelling that only the classic dialect has."""
        if not self.dialect.extended and what not in self.refusals:
            self.refusals[what] = Diagnostic(
                f"the {self.dialect.name} dialect cannot spell {what}",
                None if node is None else node.span,
                help=help or "the classic dialect, which is the default, prints every module",
            )


def markable(print_node: Callable[[Context, _N], Doc]) -> Callable[[Context, _N], Doc]:
    """Let the node that a function prints be underlined."""

    @wraps(print_node)
    def print_marked(context: Context, node: _N) -> Doc:
        if not context.marking:
            return print_node(context, node)
        with context.marks.inside(node):
            doc = print_node(context, node)
        return context.marks.offer(node, doc)

    return print_marked

"""Rename dialect-specific spellings in place, and detect definitions that need more than that."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from ...ir import Diagnostic
from ...ir.tir.opaque_intrinsics import OPAQUE_INTRINSICS
from ...printer.dialects import CLASSIC, CURRENT, Dialect
from .python_file import Definition, Edit, PythonFile

_DECLARES = re.compile(
    r"T\.(axis\..*|\w*[bB]uffer\w*|alloc\w*|\w+_thread|\w+_scalar|handle|var|Var|meta_var|bind"
    r"|LetStmt|comm_reducer|iter_var|target|index_map|Range)"
)


def _renamings(old: Dialect, new: Dialect) -> dict[str, str]:
    members = ("block", "block_attr", "block_allocation")
    renamed = {f"T.{getattr(old, each)}": getattr(new, each) for each in members}
    for name, row in OPAQUE_INTRINSICS.items():
        if row.current_name is not None:
            before, after = (name, row.current_name)[:: 1 if old is CLASSIC else -1]
            renamed[f"T.{before}"] = after
    return {**renamed, f"R.{old.any_value}": new.any_value}


class DialectRenamer:
    """Finds the edits for one definition. Subclasses add what only one direction needs."""

    old: ClassVar[Dialect]
    new: ClassVar[Dialect]
    renamed: ClassVar[Mapping[str, str]]

    def __init__(self, file: PythonFile, definition: Definition) -> None:
        self.file = file
        self.edits: list[Edit] = []
        self.obstacles: list[Diagnostic] = []
        """The constructs that edits cannot express in the new dialect."""
        self.wants_printing = False
        """Whether something is left that Weft reads in both dialects, but TVM in only one."""
        for node, function in self._nodes(definition):
            self._common(node)
            self.visit(node, function)

    def _nodes(self, root: Definition) -> Iterator[tuple[ast.AST, Definition]]:
        """Each node with the decorated definition that is nearest around it."""
        pending: list[tuple[ast.AST, Definition]] = [(root, root)]
        while pending:
            node, function = pending.pop()
            if isinstance(node, Definition) and self.file.kind_of(node):
                function = node
            yield node, function
            pending += [(child, function) for child in ast.iter_child_nodes(node)]

    def visit(self, node: ast.AST, function: Definition) -> None:
        raise NotImplementedError

    def _common(self, node: ast.AST) -> None:
        old, new, file = self.old, self.new, self.file
        keywords = {old.output_keyword: new.output_keyword, old.result_keyword: new.result_keyword}
        if isinstance(node, ast.Attribute) and (name := self.renamed.get(file.name_of(node))):
            self.rename(node, name)
        elif isinstance(node, ast.keyword) and node.arg in keywords:
            self.edit(file.start(node), file.start(node) + len(node.arg), keywords[node.arg])
        elif isinstance(node, ast.Call) and file.name_of(node).endswith(("attr", "attrs")):
            keys = [key for each in node.args for key in getattr(each, "keys", [each])]
            for key in keys:
                if str(getattr(key, "value", "")).startswith(f"{old.tir_namespace}."):
                    text = file.text_of(key).replace(old.tir_namespace, new.tir_namespace, 1)
                    self.replace(key, text)
        elif isinstance(node, ast.Subscript) and file.name_of(node.value) == "metadata":
            self.obstacle(node, "a table of constants")

    def edit(self, start: int, stop: int, text: str) -> None:
        self.edits.append(Edit(start, stop, text))

    def replace(self, node: ast.AST, text: str) -> None:
        self.edit(self.file.start(node), self.file.stop(node), text)

    def rename(self, member: ast.AST, name: str) -> None:
        """Give a member of a namespace another name."""
        self.replace(member, f"{self.file.prefixes[self.file.name_of(member)[0]]}.{name}")

    def unwrap(self, outer: ast.AST, inner: ast.AST, before: str = "") -> None:
        """Replace `outer` with its part `inner`, which other edits may still change."""
        opener, closer = ("(", ")") if "\n" in self.file.text_of(inner) else ("", "")
        self.edit(self.file.start(outer), self.file.start(inner), before + opener)
        self.edit(self.file.stop(inner), self.file.stop(outer), closer)

    def obstacle(self, node: ast.AST, what: str) -> None:
        message = f"{what} cannot be rewritten in place for the {self.new.name} dialect"
        self.obstacles.append(Diagnostic(message, self.file.span(node)))

    def is_kernel(self, function: Definition) -> bool:
        return self.file.kind_of(function) in ("kernel", "kernel macro")

    def assigns_scalar(self, node: ast.AST) -> bool:
        """Whether a statement of a kernel looks like `name = expression`."""
        if not (isinstance(node, ast.Assign) and [*map(type, node.targets)] == [ast.Name]):
            return False
        value: Any = node.value
        if isinstance(value, ast.Call):
            name = self.file.name_of(value)
            return name.startswith("T.") and bool(value.args) and not _DECLARES.fullmatch(name)
        if isinstance(value, ast.Subscript):
            return not any(isinstance(each, ast.Slice) for each in ast.walk(value.slice))
        if isinstance(value, ast.Constant):
            return isinstance(value.value, (int, float))
        return isinstance(value, (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp))


def _keyword(call: ast.Call, name: str) -> ast.keyword | None:
    return next((each for each in call.keywords if each.arg == name), None)


class ToCurrent(DialectRenamer):
    old, new = CLASSIC, CURRENT
    renamed: ClassVar = {**_renamings(CLASSIC, CURRENT), "T.buffer_decl": "decl_buffer"}

    _GONE = (
        "T.allocate",
        "T.allocate_const",
        "T.realize",
        "T.LetStmt",
        "T.let",
        "T.preflattened_buffer",
    )
    _GONE_KEYWORDS = ("is_size_var", "tir_vars", "axis_separators", "buffer_type", "predicate")

    def visit(self, node: ast.AST, function: Definition) -> None:
        if isinstance(node, ast.Call):
            self._call(node, self.file.name_of(node))
        elif isinstance(node, ast.Subscript) and self.file.name_of(node.value) == "T.Buffer":
            start, stop = (
                self.file.text.index("[", self.file.stop(node.value)),
                self.file.stop(node),
            )
            self.edits += Edit(start, start + 1, "("), Edit(stop - 1, stop, ")")
        elif node is function and self.file.kind_of(node) == "kernel":
            self._decorator(function)
        elif self.is_kernel(function):
            self._statement(node)

    def _call(self, call: ast.Call, name: str) -> None:
        first = getattr(call.args[0], "value", None) if call.args else None
        for keyword in call.keywords:
            if keyword.arg in self._GONE_KEYWORDS or (name, keyword.arg) == ("R.Prim", "value"):
                self.obstacle(keyword, f"`{keyword.arg}=`")
            elif keyword.arg == "out_dtype" and getattr(keyword.value, "value", None) == "void":
                self.replace(keyword.value, "None")
        if name in self._GONE:
            self.obstacle(call, name)
        elif name == "T.var" and isinstance(first, str) and first.isidentifier():
            self.replace(call, f"{self.file.prefixes['T']}.{first}()")
        elif name == "T.decl_buffer" and len(call.args) < 3 and not _keyword(call, "data"):
            self.rename(call.func, CURRENT.allocation)
        elif name in ("T.target", "I.vdevice") and isinstance(first, str) and " -" in first:
            self.obstacle(call, "a target with options in a string")
        elif name == "R.call_tir" and call.args and not isinstance(call.args[0], ast.Attribute):
            self.wants_printing = True

    def _decorator(self, function: Definition) -> None:
        names = {self.file.name_of(each) for each in ast.walk(function)}
        decorator = next(d for d in function.decorator_list if "prim_func" in self.file.name_of(d))
        if not names & {"T.block", "T.alloc_buffer", "T.block_attr"}:
            return
        stop = self.file.stop(decorator)
        if not isinstance(decorator, ast.Call):
            self.edit(stop, stop, "(s_tir=True)")
        elif not decorator.keywords:
            self.edit(stop - 1, stop - 1, "s_tir=True")
        else:
            last = self.file.stop(decorator.keywords[-1])
            self.edit(last, last, ", s_tir=True")

    def _statement(self, node: Any) -> None:
        file, let = self.file, f"{self.file.prefixes['T']}.let"
        if self.assigns_scalar(node):
            self.edit(file.stop(node.targets[0]), file.stop(node.targets[0]), f": {let}")
        elif isinstance(node, ast.AnnAssign) and node.value is not None:
            if not _DECLARES.fullmatch(file.name_of(node.value)):
                start, stop = file.start(node.annotation), file.stop(node.annotation)
                self.edits += Edit(start, start, f"{let}["), Edit(stop, stop, "]")
        elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Call):
            if file.name_of(node.value) == "T.Buffer" and _keyword(node.value, "data"):
                self.rename(node.value.func, "decl_buffer")
        elif isinstance(node, (ast.Expr, ast.Return)):
            value: Any = node.value
            if file.name_of(value) == "T.evaluate" and value.args:
                value = value.args[0]
            if isinstance(value, ast.Call) and file.name_of(value) == "T.ret" and value.args:
                self.unwrap(node, value.args[0], "return ")


class ToClassic(DialectRenamer):
    old, new = CURRENT, CLASSIC
    renamed: ClassVar = {
        **_renamings(CURRENT, CLASSIC),
        f"T.{CURRENT.allocation}": CLASSIC.allocation,
        "T.inline": "macro",
    }

    _NEWER = ("T.alloc_local", "T.alloc_shared", "T.alloc_scalar", "T.local_scalar")

    def __init__(self, file: PythonFile, definition: Definition) -> None:
        assignments = [each for each in file.tree.body if isinstance(each, ast.Assign)]
        type_vars = [each for each in assignments if file.name_of(each.value).endswith("TypeVar")]
        self._type_vars = {file.name_of(each.targets[0]) for each in type_vars}
        self._locals: set[tuple[Definition, str]] = set()
        super().__init__(file, definition)

    def visit(self, node: Any, function: Definition) -> None:
        name = self.file.name_of(node)
        if isinstance(node, ast.Name):
            self.wants_printing |= node.id in self._type_vars
        elif isinstance(node, ast.Call):
            self._call(node, name)
        elif self.is_kernel(function):
            self._statement(node, function)
        elif isinstance(node, (ast.arg, ast.AnnAssign)):
            self.wants_printing |= self.file.name_of(node.annotation).startswith("T.")

    def _call(self, call: ast.Call, name: str) -> None:
        if name in ("T.break_loop", "T.continue_loop"):
            self.replace(call, name[2:].removesuffix("_loop"))
        elif keyword := _keyword(call, "s_tir"):
            self._drop_keyword(call, keyword)
        elif name in self._NEWER or name.endswith(".view") or _keyword(call, "unroll"):
            self.wants_printing = True
        elif name == "T.Buffer" and call.args:
            sizes = ast.walk(call.args[0])
            self.wants_printing |= any(isinstance(getattr(each, "value", 0), str) for each in sizes)
        elif name == "T.attr" and len(call.args) == 1:
            self.wants_printing = True

    def _drop_keyword(self, call: ast.Call, keyword: ast.keyword) -> None:
        file, index = self.file, call.keywords.index(keyword)
        if len(call.keywords) == 1:
            self.edit(file.stop(call.func), file.stop(call), "")
        elif index:
            self.edit(file.stop(call.keywords[index - 1]), file.stop(keyword), "")
        else:
            self.edit(file.start(keyword), file.start(call.keywords[1]), "")

    def _statement(self, node: Any, function: Definition) -> None:
        file, annotation = self.file, getattr(node, "annotation", None)
        if isinstance(node, ast.AnnAssign) and file.name_of(annotation) == "T.let":
            self.edit(file.stop(node.target), file.stop(annotation), "")
        elif isinstance(annotation, ast.Subscript) and file.name_of(annotation.value) == "T.let":
            self.unwrap(annotation, annotation.slice)
        elif isinstance(node, ast.Assign) and file.name_of(node.value) == "T.bind":
            if isinstance(node.value, ast.Call) and len(node.value.args) == 1:
                self.unwrap(node.value, node.value.args[0])
        elif isinstance(node, (ast.AnnAssign, ast.AugAssign)) or self.assigns_scalar(node):
            self._mutable_local(
                node.targets[0] if isinstance(node, ast.Assign) else node.target, function
            )

    def _mutable_local(self, target: ast.expr, function: Definition) -> None:
        """Accept a local that is assigned once, which means the same when read as a binding."""
        if isinstance(target, ast.Name):
            self.wants_printing = True
            if (function, target.id) in self._locals:
                self.obstacle(target, f"the mutable local `{target.id}`")
            self._locals.add((function, target.id))

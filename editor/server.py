"""Connect the analyses to the Language Server Protocol."""

from __future__ import annotations

import asyncio
import re
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from .. import __version__
from ..runtime.errors import WeftError
from ..runtime.files import write_atomically
from . import commands, completion, diagnostics, hover, symbols, tokens
from .document import Analysis, Cursor, Document

_SLOW_SECONDS = 0.05
"""After an analysis that took longer than this, the next one waits as long for more typing."""


class _Open(NamedTuple):
    """A file or a notebook that the client has open."""

    document: Document
    published: set[str]
    """The files and cells that have diagnostics at present."""


class Server(LanguageServer):
    """Answers one client. `folder` takes the files that commands show."""

    def __init__(self, folder: Path) -> None:
        cells = [types.NotebookCellLanguage("python")]
        notebooks = types.NotebookDocumentSyncOptions(
            [types.NotebookDocumentFilterWithCells(cells)]
        )
        # `pygls` counts a form feed as the end of a line, so it would misplace partial changes.
        super().__init__("weft", __version__, types.TextDocumentSyncKind.Full, notebooks)
        self.settings = commands.Settings()
        self.folder = folder
        self._open: dict[str, _Open] = {}
        self._changes: dict[str, object] = {}
        self._seconds = 0.0

    def _owner(self, uri: str) -> str:
        """The notebook that `uri` is a cell of; or else `uri` itself."""
        notebook = self.workspace.get_notebook_document(cell_uri=uri)
        return uri if notebook is None else notebook.uri

    def _texts(self, owner: str) -> list[tuple[str, str]]:
        notebook = self.workspace.get_notebook_document(notebook_uri=owner)
        cells = (
            [owner]
            if notebook is None
            else [
                each.document for each in notebook.cells if each.kind == types.NotebookCellKind.Code
            ]
        )
        return [(each, self.workspace.get_text_document(each).source) for each in cells]

    def analysis(self, uri: str) -> Analysis:
        """The analysis of the file or the notebook that `uri` belongs to, as it is now."""
        owner = self._owner(uri)
        if owner not in self._open:
            raise _refusal(f"{uri} is not open")
        return self._open[owner].document.analyse(self._texts(owner))

    def at(self, params: Any) -> tuple[Analysis, Cursor | None]:
        """The analysis and the cursor that a request is about."""
        analysis = self.analysis(params.text_document.uri)
        return analysis, analysis.cursor(params.text_document.uri, params.position)

    def open(self, owner: str) -> None:
        """Begin to serve a file or a notebook, or begin afresh."""
        document = Document(to_fs_path(owner) or owner, self.workspace.position_codec)
        published = self._open[owner].published if owner in self._open else set()
        self._open[owner] = _Open(document, published)
        self.publish(owner)

    def close(self, owner: str) -> None:
        self._changes.pop(owner, None)
        for uri in self._open.pop(owner).published if owner in self._open else ():
            self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))

    async def changed(self, uri: str) -> None:
        """Publish the diagnostics after a change, unless another change overtakes it."""
        owner = self._owner(uri)
        change = self._changes[owner] = object()
        if self._seconds > _SLOW_SECONDS:
            await asyncio.sleep(min(self._seconds, 0.5))
        if self._changes.get(owner) is change and owner in self._open:
            start = time.process_time()
            self.publish(owner, uri)
            self._seconds = time.process_time() - start

    def publish(self, owner: str, changed: str | None = None) -> None:
        texts, published = self._texts(owner), self._open[owner].published
        found = diagnostics.diagnostics_by_uri(self.analysis(owner), texts[0][0]) if texts else {}
        own = [uri for uri, _ in texts if uri in (owner, changed)]
        for uri in dict.fromkeys([*own, *found, *published]):
            self.text_document_publish_diagnostics(
                types.PublishDiagnosticsParams(uri, found.get(uri, []))
            )
        published.clear()
        published.update(found)

    def reread_faulty(self) -> None:
        """Analyse the files with errors again, since a saved file may define what they use."""
        for owner, (_, published) in list(self._open.items()):
            if published:
                self.open(owner)


def _refusal(message: str) -> JsonRpcException:
    return JsonRpcException(message, types.LSPErrorCodes.RequestFailed.value)


_FEATURES: list[tuple[str, Any, Callable[..., Any]]] = []


def _feature(method: str, options: Any = None) -> Callable[[Callable[..., Any]], Any]:
    return lambda handler: _FEATURES.append((method, options, handler))


# `pygls` gives the server to a handler whose first parameter is called `ls`.


@_feature(types.INITIALIZE)
def _initialize(ls: Server, params: types.InitializeParams) -> None:
    options = params.initialization_options
    options = options if isinstance(options, dict) else {}
    if isinstance(target := options.get("target"), str):
        ls.settings = ls.settings._replace(target=target)
    if isinstance(pipelines := options.get("pipelines"), list):
        ls.settings = ls.settings._replace(pipelines=tuple(map(str, pipelines)))


@_feature(types.TEXT_DOCUMENT_DID_OPEN)
def _did_open(ls: Server, params: types.DidOpenTextDocumentParams) -> None:
    ls.open(params.text_document.uri)


@_feature(types.TEXT_DOCUMENT_DID_CHANGE)
async def _did_change(ls: Server, params: types.DidChangeTextDocumentParams) -> None:
    await ls.changed(params.text_document.uri)


@_feature(types.TEXT_DOCUMENT_DID_SAVE)
def _did_save(ls: Server, params: types.DidSaveTextDocumentParams) -> None:
    ls.reread_faulty()


@_feature(types.TEXT_DOCUMENT_DID_CLOSE)
def _did_close(ls: Server, params: types.DidCloseTextDocumentParams) -> None:
    ls.close(params.text_document.uri)


@_feature(types.NOTEBOOK_DOCUMENT_DID_OPEN)
def _did_open_notebook(ls: Server, params: types.DidOpenNotebookDocumentParams) -> None:
    ls.open(params.notebook_document.uri)


@_feature(types.NOTEBOOK_DOCUMENT_DID_CHANGE)
async def _did_change_notebook(ls: Server, params: types.DidChangeNotebookDocumentParams) -> None:
    await ls.changed(params.notebook_document.uri)


@_feature(types.NOTEBOOK_DOCUMENT_DID_CLOSE)
def _did_close_notebook(ls: Server, params: types.DidCloseNotebookDocumentParams) -> None:
    ls.close(params.notebook_document.uri)


@_feature(types.TEXT_DOCUMENT_HOVER)
def _hover(ls: Server, params: types.HoverParams) -> types.Hover | None:
    analysis, cursor = ls.at(params)
    return cursor and hover.hover(analysis, cursor)


@_feature(types.TEXT_DOCUMENT_INLAY_HINT)
def _inlay_hints(ls: Server, params: types.InlayHintParams) -> list[types.InlayHint]:
    uri = params.text_document.uri
    return hover.inlay_hints(ls.analysis(uri), uri, params.range)


@_feature(types.TEXT_DOCUMENT_COMPLETION, types.CompletionOptions([".", '"']))
def _complete(ls: Server, params: types.CompletionParams) -> list[types.CompletionItem]:
    analysis, cursor = ls.at(params)
    return completion.completions(analysis, cursor) if cursor else []


@_feature(types.TEXT_DOCUMENT_SIGNATURE_HELP, types.SignatureHelpOptions(["(", ","]))
def _signature_help(ls: Server, params: types.SignatureHelpParams) -> types.SignatureHelp | None:
    analysis, cursor = ls.at(params)
    return cursor and completion.signature_help(analysis, cursor)


def _symbol(ls: Server, params: Any) -> tuple[Analysis, symbols.Symbol | None]:
    analysis, cursor = ls.at(params)
    return analysis, cursor and symbols.symbol_at(analysis, cursor)


@_feature(types.TEXT_DOCUMENT_DEFINITION)
def _definition(ls: Server, params: types.DefinitionParams) -> types.Location | None:
    analysis, symbol = _symbol(ls, params)
    return symbol and analysis.location(symbols.definition(symbol))


@_feature(types.TEXT_DOCUMENT_REFERENCES)
def _references(ls: Server, params: types.ReferenceParams) -> list[types.Location] | None:
    analysis, symbol = _symbol(ls, params)
    if symbol is None:
        return None
    left_out = None if params.context.include_declaration else symbols.definition(symbol)
    spans = (each.span for each in symbol.occurrences if each.span != left_out)
    return list(filter(None, map(analysis.location, spans)))


@_feature(types.TEXT_DOCUMENT_PREPARE_RENAME)
def _prepare_rename(ls: Server, params: types.PrepareRenameParams) -> types.Range | None:
    analysis, symbol = _symbol(ls, params)
    return analysis.range(symbol.here.span) if symbol and symbol.neighbours else None


@_feature(types.TEXT_DOCUMENT_RENAME)
def _rename(ls: Server, params: types.RenameParams) -> types.WorkspaceEdit | None:
    analysis, symbol = _symbol(ls, params)
    if symbol is None or symbol.neighbours is None:
        return None
    try:
        return types.WorkspaceEdit(symbols.renaming(analysis, symbol, params.new_name))
    except WeftError as error:
        raise _refusal(str(error)) from None


@_feature(types.TEXT_DOCUMENT_DOCUMENT_SYMBOL)
def _outline(ls: Server, params: types.DocumentSymbolParams) -> list[types.DocumentSymbol]:
    return symbols.outline(ls.analysis(params.text_document.uri), params.text_document.uri)


@_feature(types.TEXT_DOCUMENT_SEMANTIC_TOKENS_FULL, tokens.LEGEND)
def _tokens(ls: Server, params: types.SemanticTokensParams) -> types.SemanticTokens | None:
    return tokens.semantic_tokens(ls.analysis(params.text_document.uri), params.text_document.uri)


@_feature(types.TEXT_DOCUMENT_CODE_ACTION)
def _code_actions(ls: Server, params: types.CodeActionParams) -> list[Any]:
    uri = params.text_document.uri
    analysis = ls.analysis(uri)
    actions: list[Any] = diagnostics.quick_fixes(analysis, uri, params.range)
    cursor = analysis.cursor(uri, params.range.start)
    if cursor and (script := analysis.script_at(cursor)) and cursor.line <= script.node.lineno:
        actions += commands.offered(analysis, script, ls.settings)
    return actions


@_feature(types.TEXT_DOCUMENT_CODE_LENS)
def _code_lenses(ls: Server, params: types.CodeLensParams) -> list[types.CodeLens]:
    analysis = ls.analysis(params.text_document.uri)
    return [
        types.CodeLens(analysis.range(symbols.name_span(script.node, script.source)), command)
        for script in analysis.scripts
        if analysis.uri_of(script.source) == params.text_document.uri
        for command in commands.offered(analysis, script, ls.settings)
    ]


def _command(name: str) -> Callable[..., Any]:
    async def execute(ls: Server, *arguments: Any) -> str:
        """Take a URI, a line and perhaps a pipeline. Show the result as a file, and return it."""
        match arguments:
            case (str(uri), int(line), *rest) if [*map(type, rest)] in (
                [],
                [str] * (name == commands.AFTER_PIPELINE),
            ):
                analysis = ls.analysis(uri)
            case _:
                raise _refusal(f"{name} takes a file's URI and a line")
        try:
            function, module = commands.module_at(
                analysis, analysis.cursor(uri, types.Position(line, 0))
            )
            listing = await asyncio.to_thread(
                commands.COMMANDS[name], commands.Subject(analysis, module, ls.settings), *rest
            )
        except WeftError as error:
            raise _refusal(commands.error_text(analysis, error)) from None
        title = re.sub(r"[^\w.]+", "-", ".".join([function, *rest]))[:100]
        path = ls.folder / f"{title}{listing.suffix}"
        write_atomically(path, listing.text)
        window = ls.client_capabilities.window
        if window and window.show_document and window.show_document.support:
            ls.window_show_document(types.ShowDocumentParams(path.as_uri(), take_focus=True))
        else:
            ls.window_show_message(types.ShowMessageParams(types.MessageType.Info, f"See {path}"))
        return listing.text

    return execute


def serve() -> None:
    """Speak the protocol on standard input and output, until the client leaves."""
    output = sys.stdout.buffer
    with tempfile.TemporaryDirectory(prefix="weft-lsp-") as folder, redirect_stdout(sys.stderr):
        server = Server(Path(folder))
        for method, options, handler in _FEATURES:
            server.feature(method, options)(handler)
        for name in commands.COMMANDS:
            server.command(name)(_command(name))
        server.start_io(stdout=output)

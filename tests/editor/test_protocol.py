"""Every feature of `weft lsp`, through a real client."""

import asyncio
import itertools
import runpy
import sys
from pathlib import Path

import pytest
import pytest_lsp
from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.uris import to_fs_path
from pygments.lexers import get_lexer_by_name

import weft
from support.editing import MODEL, covered, edited, position
from weft.editor.tokens import TOKEN_TYPES

pytestmark = pytest.mark.asyncio(loop_scope="module")
EVERYTHING = types.Range(types.Position(0, 0), types.Position(1000, 0))
NUMBERS = itertools.count()


@pytest_lsp.fixture(
    scope="module",
    config=pytest_lsp.ClientServerConfig(server_command=[sys.executable, "-m", "weft", "lsp"]),
)
async def client(lsp_client: pytest_lsp.LanguageClient):
    capabilities = pytest_lsp.client_capabilities("visual-studio-code")
    capabilities.window.show_document = types.ShowDocumentClientCapabilities(True)
    options = {"pipelines": ["zero", "LegalizeOps"]}
    await lsp_client.initialize_session(
        types.InitializeParams(capabilities, initialization_options=options)
    )
    yield
    await lsp_client.shutdown_session()


class File:
    def __init__(self, client, text, name=None):
        self.client, self.text = client, text
        self.uri = name or f"file:///project/model{next(NUMBERS)}.py"
        self.id = types.TextDocumentIdentifier(self.uri)
        item = types.TextDocumentItem(self.uri, "python", 0, text)
        client.text_document_did_open(types.DidOpenTextDocumentParams(item))

    def change(self, text):
        self.text = text
        name = types.VersionedTextDocumentIdentifier(next(NUMBERS), self.uri)
        changes = [types.TextDocumentContentChangeWholeDocument(text)]
        self.client.text_document_did_change(types.DidChangeTextDocumentParams(name, changes))

    async def diagnostics(self):
        self.client.diagnostics.pop(self.uri, None)
        while self.uri not in self.client.diagnostics:
            await asyncio.wait_for(
                self.client.wait_for_notification("textDocument/publishDiagnostics"), 60
            )
        return list(self.client.diagnostics[self.uri])

    async def ask(self, request, kind, marked, **more):
        params = kind(text_document=self.id, position=position(self.text, marked), **more)
        return await getattr(self.client, f"text_document_{request}_async")(params)

    async def actions(self, place):
        params = types.CodeActionParams(self.id, place, types.CodeActionContext([]))
        return await self.client.text_document_code_action_async(params)


async def test_diagnostics_come_and_go_with_notes(client):
    file = File(client, MODEL)
    assert await file.diagnostics() == []
    file.change(MODEL.replace("dense(x, w)\n", "dense(w, w)\n").replace("+ A[vi, vk]", "+ A[vi, "))
    syntax, shape = await file.diagnostics()
    assert "never closed" in syntax.message
    assert covered(file.text, shape.range) == "dense(w, w)"
    assert "cannot multiply" in shape.message
    assert covered(file.text, shape.related_information[0].location.range) == "R.matmul(x, w)"
    file.change(MODEL)
    assert await file.diagnostics() == []


@pytest.mark.parametrize(
    ("old", "new", "place", "words"),
    [
        ("A[vi, vk]", "A[vi, vk + 1]", "A[vi, vk + 1]", "out of bounds"),
        ('"SR"', '"SS"', 'vi, vk = T.axis.remap("SS", [i, k])', "reduces over its spatial axis"),
        (
            "clear(B, vi)",
            "A[vi, 0] = 0\n" + " " * 20 + "clear(B, vi)",
            "A[vi, 0] = 0",
            "writes its input",
        ),
        ("R.exp(both)", "R.reshape(both, (n, 3))", "R.reshape(both, (n, 3))", "only for n = 0"),
        ('"😀": "n"', '"😀": nope', "nope", "not defined"),
    ],
)
async def test_findings_have_their_place(client, old, new, place, words):
    file = File(client, MODEL.replace(old, new).replace("\n", "\r\n"))
    (found,) = await file.diagnostics()
    assert (covered(file.text, found.range), words in found.message) == (place, True)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("R.exp(both)", "R.expp(both)"),
        ("R.exp(both)", "R.exp(bot)"),
        ("R.nn.relu(R", "R.relu(R"),
        ("cls.total", "cls.totl"),
        ('scope="local"', 'scop="local"'),
        ('"int8"', '"int88"'),
        ("R.exp(both)", "np.exp(both)"),
        ("            R.output(result)\n", ""),
        ("R.output(result)", "R.output(sums)"),
        ('R.Tensor(("2 * n",), "float32")', 'R.Tensor(("2 * n", 1), "float32")'),
        ('def twice(v: R.Tensor(("m",), "float32"))', 'def twice(v: R.Tensor((m,), "float32"))'),
    ],
)
async def test_a_quick_fix_mends_the_file(client, right, wrong):
    file = File(client, MODEL.replace(right, wrong))
    (found,) = await file.diagnostics()
    (fix,) = [
        each for each in await file.actions(found.range) if getattr(each, "kind", "") == "quickfix"
    ]
    mended = weft.parse(edited(file.text, fix.edit.changes[file.uri]))
    if "sums" not in wrong and "2 * n" not in wrong:
        weft.ir.assert_structural_equal(mended, weft.parse(MODEL))


async def test_opening_a_file_runs_nothing_and_the_unknown_is_no_error(client, tmp_path):
    touch = f"open({str(tmp_path / 'touched')!r}, 'w')"
    (tmp_path / "config.py").write_text(touch)
    text = MODEL.replace("WIDTH = 4", f"from config import WIDTH\n{touch}")
    file = File(client, text, (tmp_path / "model.py").as_uri())
    assert await file.diagnostics() == []
    assert "Unknown" in (await file.ask("hover", types.HoverParams, '"n", WI|DTH')).contents.value
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    ("marked", "words"),
    [
        ("hid|den = ", 'hidden: R.Tensor((n, 3), dtype="float32")'),
        ("R.exp(bo|th)", 'both: R.Tensor((2 * n,), dtype="float32")'),
        ("R.matmul(|x, w)", 'x: R.Tensor((n, 4), dtype="float32")'),
        ("R.con|cat", "R.concat(tensors, axis=0)"),
        ("R.con|cat", weft.dsl.R.concat.__doc__),
        ("R.con|cat", 'R.Tensor((m * 2,), dtype="float32")'),
        ("T.axis.re|map", "One axis for each loop variable"),
        ("Co|py =", 'Copy: T.Buffer((2, 2), "int8", scope="local")'),
        ("A[vi, v|k]", "block axis, reduction [0, 3)"),
        ("[i, |k]", "serial loop, [0, 3)"),
        ("T.bl|ock(", "T.reads(A[vi, vk])\nT.writes(B[vi])"),
        ('"2 * |n"', "a symbolic size"),
        ("def tw|ice", "R.Callable"),
        ('"n", W|IDTH', "WIDTH = 4"),
    ],
)
async def test_hover(client, marked, words):
    assert (
        words in (await File(client, MODEL).ask("hover", types.HoverParams, marked)).contents.value
    )


async def test_inlay_hints(client):
    file = File(client, MODEL)
    hints = await client.text_document_inlay_hint_async(types.InlayHintParams(file.id, EVERYTHING))
    before = [types.Range(types.Position(each.position.line, 0), each.position) for each in hints]
    assert [
        covered(MODEL, b).strip() + each.label for b, each in zip(before, hints, strict=True)
    ] == [
        "A: float32[rows, 3] in global",
        "B: float32[rows] in global",
        "Copy: int8[2, 2] in local",
        'with T.block("sum"):reads A[vi, vk]; writes B[vi]',
        "vi: spatial [0, rows)",
        "vi, vk: reduction [0, 3)",
        "hidden: float32[n, 3]",
        "sums: float32[n]",
        "result: float32[2 * n]",
    ]


@pytest.mark.parametrize(
    ("typed", "present", "absent"),
    [
        ("y = R.", {"nn", "matmul", "Tensor", "call_tir"}, {"relu"}),
        ("y = R.exp(R.nn.re", {"relu", "softmax"}, {"matmul"}),
        ("y = T.", {"grid", "axis", "float32"}, {"matmul"}),
        ("y = T.axis.", {"remap"}, {"tir"}),
        ("I.", {"module_attrs"}, set()),
        ("y = R.call_tir(cls.", {"total", "twice"}, set()),
        ("y = hidden.", {"reshape", "shape"}, set()),
        ('y = R.astype(hidden, "', {"float16", "bool"}, set()),
        ('y = hidden.astype("fl', {"float16"}, set()),
        ('y: R.Tensor((n, 3), dtype="', {"bfloat16"}, set()),
        ("y = R.sum(hidden, ", {"axis=", "keepdims="}, {"x="}),
        ('y: R.Tensor(("', set(), {"float16"}),
        ("y = np.", set(), {"pi"}),
        ("# R.", set(), {"nn"}),
    ],
)
async def test_completion(client, typed, present, absent):
    file = File(client, MODEL.replace("    sums =", f"    {typed}\n            sums ="))
    labels = {
        each.label for each in await file.ask("completion", types.CompletionParams, f" {typed}|\n")
    }
    assert labels >= present and not labels & absent


@pytest.mark.parametrize(
    ("typed", "active"),
    [
        ("R.sum(", "x"),
        ("R.sum(R.exp(hidden), [0, ", "axis=None"),
        ("R.sum(hidden, keepdims=", "keepdims=False"),
        ("T.grid(1, 2, ", "*extents"),
        ("cls.twice(", "v: R.Tensor(('m',), 'float32')"),
    ],
)
async def test_signature_help(client, typed, active):
    file = File(client, MODEL.replace("    sums =", f"    y = {typed}\n            sums ="))
    help = await file.ask("signature_help", types.SignatureHelpParams, f"= {typed}|\n")
    (signature,) = help.signatures
    assert signature.label[slice(*signature.parameters[help.active_parameter].label)] == active


@pytest.mark.parametrize(
    ("use", "definition"),
    [
        ("R.exp(b|oth)", "|both:"),
        ('"2 * |n"', '"|n", WIDTH'),
        ("R.Tensor((|n,)", '"|n", WIDTH'),
        ("cls.to|tal", "def |total"),
        ("= de|nse(", "def |dense"),
        ("  cl|ear(B", "def |clear"),
        ('"n", |WIDTH', "|WIDTH = 4"),
        ("A[vi, |vk]", "vi, |vk ="),
    ],
)
async def test_definition(client, use, definition):
    found = await File(client, MODEL).ask("definition", types.DefinitionParams, use)
    assert found.range.start == position(MODEL, definition)


async def test_references_reach_into_strings(client):
    context = types.ReferenceContext(include_declaration=True)
    found = await File(client, MODEL).ask(
        "references", types.ReferenceParams, "|n = T", context=context
    )
    expected = ['"|n", WIDTH', '{"|n": 64', "|n = T", "((|n,)", '* |n"']
    assert [each.range.start for each in found] == [position(MODEL, each) for each in expected]


@pytest.mark.parametrize(
    ("marked", "count"), [('"2 * |n"', 5), ("v|i, vk =", 5), ("cls.t|otal", 3), ("def t|wice", 2)]
)
async def test_rename(client, marked, count, tmp_path):
    file = File(client, MODEL)
    edits = (await file.ask("rename", types.RenameParams, marked, new_name="fresh")).changes[
        file.uri
    ]
    assert len(edits) == count
    (tmp_path / "renamed.py").write_text(edited(MODEL, edits), "utf-8")
    assert "fresh" in runpy.run_path(str(tmp_path / "renamed.py"))["Model"].script()


async def test_a_rename_that_would_break_the_file_is_refused(client):
    shared = MODEL.replace('R.Tensor(("n", WIDTH), "float32")', "ROWS")
    file = File(
        client, shared.replace("def dense", 'ROWS = R.Tensor(("n", 4), "float32")\ndef dense')
    )
    for name, words in [("sums", "already used"), ("for", "not a name"), ("rows", "elsewhere")]:
        with pytest.raises(JsonRpcException, match=words):
            await file.ask("rename", types.RenameParams, "|n = T", new_name=name)
    assert await file.ask("prepare_rename", types.PrepareRenameParams, "= de|nse(") is None


async def test_document_symbols(client):
    def names(symbols):
        return {each.name: names(each.children or ()) for each in symbols}

    params = types.DocumentSymbolParams(File(client, MODEL).id)
    found = await client.text_document_document_symbol_async(params)
    assert names(found) == {"clear": {}, "Model": {"total": {"sum": {}}, "twice": {}, "main": {}}}


async def test_semantic_tokens_agree_with_the_lexer(client):
    params = types.SemanticTokensParams(File(client, MODEL).id)
    data = (await client.text_document_semantic_tokens_full_async(params)).data
    found, line, column = [], 0, 0
    for down, right, length, kind in (data[at : at + 4] for at in range(0, len(data), 5)):
        line, column = line + down, right + column * (not down)
        place = types.Range(types.Position(line, column), types.Position(line, column + length))
        found.append((list(TOKEN_TYPES)[kind], covered(MODEL, place)))
    scripts = MODEL[MODEL.index("@T.macro") :].replace("I.module_attrs", "")
    assert found == [
        each
        for each in get_lexer_by_name("tvmscript").get_tokens(scripts)
        if each[0] in TOKEN_TYPES
    ]


async def test_commands_on_a_function(client):
    file = File(client, MODEL)
    at = position(MODEL, "def |twice")
    offered = {each.title: each for each in await file.actions(types.Range(at, at))}
    lenses = await client.text_document_code_lens_async(types.CodeLensParams(file.id))
    assert [each.command for each in lenses if each.range.start == at] == list(offered.values())

    async def shown(title):
        params = types.ExecuteCommandParams(offered[title].command, offered[title].arguments)
        text = await client.workspace_execute_command_async(params)
        assert Path(to_fs_path(client.shown_documents[-1].uri)).read_text("utf-8") == text
        return text

    legalized = weft.parse(await shown("Show after LegalizeOps"))
    assert "twice" in legalized and "main" not in legalized and "R.call_tir" in legalized.script()
    assert "ret" in await shown("Show assembly")
    assert f".py:{at.line + 2}: " in await shown("Show schedule remarks")
    file.change(MODEL.replace("[v, v]", "[v, nope]"))
    with pytest.raises(JsonRpcException, match="`twice` has errors"):
        await shown("Show assembly")


async def test_a_notebook(client):
    setup, _, module = MODEL.partition("@I.ir_module")
    texts = {"cell:a": f"%pip install weft\n{setup}", "cell:b": f"%%time\n@I.ir_module{module}"}
    cells = [types.NotebookCell(types.NotebookCellKind.Code, uri) for uri in texts]
    notebook = types.NotebookDocument("file:///project/lesson.ipynb", "jupyter-notebook", 0, cells)
    items = [types.TextDocumentItem(uri, "python", 0, text) for uri, text in texts.items()]
    client.notebook_document_did_open(types.DidOpenNotebookDocumentParams(notebook, items))
    use = types.TextDocumentIdentifier("cell:b"), position(texts["cell:b"], "= de|nse(")
    assert (
        await client.text_document_definition_async(types.DefinitionParams(*use))
    ).uri == "cell:a"
    change = types.NotebookDocumentCellContentChanges(
        types.VersionedTextDocumentIdentifier(1, "cell:a"),
        [types.TextDocumentContentChangeWholeDocument(setup.replace("(WIDTH, 3)", "(9, 3)"))],
    )
    event = types.NotebookDocumentChangeEvent(
        cells=types.NotebookDocumentCellChanges(text_content=[change])
    )
    name = types.VersionedNotebookDocumentIdentifier(1, notebook.uri)
    client.notebook_document_did_change(types.DidChangeNotebookDocumentParams(name, event))
    while not client.diagnostics.get("cell:b"):
        await asyncio.wait_for(client.wait_for_notification("textDocument/publishDiagnostics"), 60)
    (found,) = client.diagnostics["cell:b"]
    assert covered(texts["cell:b"], found.range) == "dense(x, w)"


async def test_markdown(client):
    text = f"# Title\n\n```python\n{MODEL.replace('R.exp', 'R.expp')}```\n"
    file = File(client, text, "file:///project/README.md")
    (found,) = await file.diagnostics()
    assert covered(text, found.range) == "R.expp"

import html
import io
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pygments.token import Keyword, String

from support.small_module import module, scale
from weft.ir import relax, tir
from weft.printer import PrintError, TVMScriptLexer, dump_ast, highlight, lexer, script, to_html

ESCAPE = re.compile(r"\x1b\[[\d;]*m")


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in ("NO_COLOR", "FORCE_COLOR", "WEFT_STYLE", "TERM"):
        monkeypatch.delenv(name, raising=False)


def test_lexer_tells_the_kinds_of_names_apart():
    kinds = {}
    for token, text in TVMScriptLexer().get_tokens(script(module())):
        kinds.setdefault(text, set()).add(token)
    assert kinds["R.call_tir"] == {lexer.OPERATOR}
    assert kinds["R.Tensor"] == {lexer.STRUCT_INFO}
    assert kinds["T.block"] == {lexer.STRUCTURE}
    assert kinds["n"] == kinds['"n"'] == {lexer.SYMBOLIC_SIZE}
    assert kinds["A"] == kinds["B"] == {lexer.BUFFER}
    assert kinds['"float32"'] == {String}
    assert kinds["with"] == {Keyword}


@given(st.text("ab.T R\"'\\\n#@([)1e-é"))
def test_lexer_keeps_every_character(text):
    assert "".join(piece for _, _, piece in TVMScriptLexer().get_tokens_unprocessed(text)) == text


@pytest.mark.parametrize("style", [None, "light", "dark", "ansi", "monokai"])
def test_colour_adds_only_escape_codes(style):
    text = script(module())
    coloured = highlight(text, style)
    assert coloured != text
    assert ESCAPE.sub("", coloured) == text


def shown(stream, node=None, **options):
    (node or module()).show(file=stream, **options)
    return stream.getvalue()


def test_colour_only_on_a_terminal_that_wants_it(monkeypatch):
    assert "\x1b" in shown(Terminal())
    assert shown(io.StringIO(), style="dark") == script(module()) + "\n"
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in shown(Terminal())


def test_unknown_style_is_refused():
    with pytest.raises(PrintError, match="light, dark, ansi"):
        shown(io.StringIO(), style="drak")


def test_show_leaves_large_constants_out():
    func = relax.Function([], relax.const(np.arange(1000.0)))
    assert len(shown(io.StringIO(), func)) < 500 < 8000 < len(script(func))
    assert shown(io.StringIO(), func, show_meta=True) == script(func) + "\n"


def test_html_keeps_text_as_text():
    func = scale().with_attr("note", "<script>alert(1)</script>")
    page = to_html(func)
    assert "<script>" not in page
    assert html.unescape(re.sub(r"<[^>]*>", "", page)).strip() == script(func)


def test_a_value_alone_is_declared_only_on_request():
    x = relax.Var("x", relax.TensorStructInfo([tir.Var("n", "int64")], "float32"))
    assert script(x.struct_info) == 'R.Tensor((n,), dtype="float32")'
    assert script(relax.Tuple([x]), verbose_expr=True).splitlines() == [
        "n = T.int64()",
        'x: R.Tensor((n,), dtype="float32")',
        "(x,)",
    ]


def test_dump_ast_spells_a_variable_out_once():
    x = tir.Var("x", "int64")
    assert dump_ast(tir.Add(x, x * 2), indent_str="  ").splitlines() == [
        "tir.Add(",
        "  a=x := tir.Var(dtype='int64'),",
        "  b=tir.Mul(",
        "    a=x,",
        "    b=tir.IntImm(dtype='int64', value=2),",
        "  ),",
        ")",
    ]


def test_dump_ast_can_leave_struct_info_out():
    assert "TensorStructInfo" in dump_ast(module()["main"].params)
    assert "StructInfo" not in dump_ast(
        module()["main"].params, include_struct_info_annotations=False
    )


def test_a_notebook_gets_html():
    jupyter = pytest.importorskip("jupyter_client.manager")
    kernel, client = jupyter.start_new_kernel()
    messages = []
    code = f"import weft; weft.parse({script(scale())!r}).show()"
    try:
        client.execute_interactive(code, output_hook=messages.append, timeout=120)
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    (data,) = [each["content"]["data"] for each in messages if each["msg_type"] == "display_data"]
    assert data["text/html"] == to_html(scale())


def test_black_format_false_keeps_lines_whole():
    assert shown(io.StringIO(), black_format=False) == script(module(), line_width=None) + "\n"

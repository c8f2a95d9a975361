"""Time the language server after an edit, and watch its memory: `python benchmarks/editing.py`.

An edit changes or inserts one line of a file of 100 functions. Its time runs from the new text to
the diagnostics in the protocol's form, and is compared with `weft.parse` of the same text. The last
column is the whole round trip to a `weft lsp` process, by the clock.
"""

import asyncio
import gc
import itertools
import statistics
import sys
import textwrap
import time
import tracemalloc

from harness import print_table
from lsprotocol import types
from pygls.lsp.client import LanguageClient

import weft
from weft.editor.diagnostics import diagnostics_by_uri
from weft.editor.document import Document

URI = "file:///model.py"
HEADER = "from weft.dsl import I, R, T\n\nWIDTH = 128\n\n\ndef dense(x, w):\n    return R.nn.relu(R.matmul(x, w))\n\n"  # noqa: E501
SQUARE = '(WIDTH, WIDTH), "float32"'
KERNEL = f"""
@T.prim_func
def kernel{{0}}(A: T.Buffer({SQUARE}), B: T.Buffer({SQUARE}), C: T.Buffer({SQUARE})):
    for i, j, k in T.grid(WIDTH, WIDTH, WIDTH):
        with T.block("C"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                C[vi, vj] = T.float32({{0}}.0)
            C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]
"""
GRAPH = f"""
@R.function
def graph{{0}}(x: R.Tensor(("n", WIDTH), "float32"), w: R.Tensor({SQUARE})):
    with R.dataflow():
        h = dense(x, w) * {{0}}.0
        scores = R.nn.softmax(R.matmul(h, R.permute_dims(h)))
        y = R.matmul(scores, h) + x
        R.output(y)
    return y
"""
MAIN = f"\n@R.function\ndef main(x: R.Tensor({SQUARE})):\n"
CALL = f"    x = R.call_tir(Module.kernel{{0}}, (x, x), R.Tensor({SQUARE}))\n"


def repeated(template, count=100):
    return "".join(map(template.format, range(count)))


def module(body):
    return f"{HEADER}\n@I.ir_module\nclass Module:{textwrap.indent(body, '    ')}"


FILES = {
    "a module of kernels": module(repeated(KERNEL)),
    "a module of graphs": module(repeated(GRAPH)),
    "kernels, and a graph that calls them all": module(
        repeated(KERNEL, 99) + MAIN + repeated(CALL, 99) + "    return x\n"
    ),
    "top-level functions of both kinds": HEADER + repeated(KERNEL + GRAPH, 50),
}


def edits(text):
    """Versions that each differ from the last in one line: a number, a new line, a typing slip."""
    for turn in itertools.count():
        number = turn * 7 % 50
        lines = text.split("\n")
        row = next(
            i for i, each in enumerate(lines) if f"({number}.0)" in each or f" {number}.0" in each
        )
        line = lines[row]
        for new in (line.replace(".0", f".{turn + 1}"), line[:-3], f"{line}\n{line}", line):
            yield "\n".join([*lines[:row], new, *lines[row + 1 :]])


def processor_seconds(call):
    start = time.process_time()
    call()
    return time.process_time() - start


def diagnose(document, text):
    return diagnostics_by_uri(document.analyse([(URI, text)]), URI)


async def round_trip(text, count):
    client, arrived = LanguageClient("benchmark", "1"), asyncio.Queue()
    client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(
        lambda params: arrived.put_nowait(params)
    )
    await client.start_io(sys.executable, "-m", "weft", "lsp")
    await client.initialize_async(types.InitializeParams(types.ClientCapabilities()))
    item = types.TextDocumentItem(URI, "python", 0, text)
    client.text_document_did_open(types.DidOpenTextDocumentParams(item))
    await arrived.get()
    samples = []
    for version, edited in enumerate(itertools.islice(edits(text), count), 1):
        change = types.TextDocumentContentChangeWholeDocument(edited)
        start = time.perf_counter()
        client.text_document_did_change(
            types.DidChangeTextDocumentParams(
                types.VersionedTextDocumentIdentifier(version, URI), [change]
            )
        )
        await arrived.get()
        samples.append(time.perf_counter() - start)
    await client.shutdown_async(None)
    client.exit(None)
    await client.stop()
    return statistics.median(samples)


def speed(name, text, count=100):
    document = Document("model.py")
    assert not (found := diagnose(document, text)), found
    whole, after = [], []
    for turn, edited in enumerate(itertools.islice(edits(text), count)):
        after.append(processor_seconds(lambda edited=edited: diagnose(document, edited)))
        if turn % 10 == 0:
            whole.append(processor_seconds(lambda: weft.parse(text)))
    parse, edit = statistics.median(whole), statistics.median(after)
    return name, parse * 1e3, edit * 1e3, edit / parse, asyncio.run(round_trip(text, count)) * 1e3


def memory(text, marks=(100, 250, 500, 1000)):
    tracemalloc.start()
    document, rows = Document("model.py"), []
    for done, edited in enumerate(itertools.islice(edits(text), marks[-1]), 1):
        diagnose(document, edited)
        if done in marks:
            gc.collect()
            rows.append((f"{done:,}", tracemalloc.get_traced_memory()[0] / 1e6))
    return rows


def main():
    columns = [
        "100 functions",
        "parse ms",
        "after an edit ms",
        "share (target 0.1)",
        "round trip ms",
    ]
    print_table("Diagnostics", columns, [speed(*each) for each in FILES.items()])
    print_table("Memory", ["edits", "MB held"], memory(FILES["top-level functions of both kinds"]))


if __name__ == "__main__":
    main()

"""Failed comparisons and snapshots, as a user's project sees them."""

import subprocess
import sys

PROJECT = '''
import pytest
import weft
from weft.ir import structural_equal

def kernel(value, name="i"):
    return weft.parse(f"""
@T.prim_func
def f(A: T.Buffer((4,), "int32")):
    for {name} in range(4):
        A[{name}] = {value}
""")
'''
COMPARISONS = """
def test_call():
    assert structural_equal(
        kernel(11),
        kernel(12),
    )

def test_operator():
    assert kernel(21) == kernel(22)

def test_something_else():
    assert not structural_equal(kernel(31), kernel(32))
    assert 1 > 2
"""
SNAPSHOTS = """
@pytest.mark.parametrize("label", ["a/b", "a_b"])
def test_two(weft_snapshot, label):
    weft_snapshot(kernel(ord(label[1]), NAME))
    weft_snapshot(weft.IRModule({"f": kernel(VALUE)}), "module")
"""


def run_pytest(folder, text, *flags):
    (folder / "test_mine.py").write_text(PROJECT + text)
    command = [sys.executable, "-B", "-m", "pytest", "-p", "no:cacheprovider", *flags]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def is_underlined(value, output):
    lines = output.splitlines()
    rows = [i for i, line in enumerate(lines) if line.endswith(f"A[i] = {value}")]
    return any(lines[row + 1].find("^") == lines[row].rindex(" ") + 1 for row in rows)


def test_a_failed_comparison_is_underlined(tmp_path):
    output = run_pytest(tmp_path, COMPARISONS).stdout
    assert [each for each in (11, 12, 21, 22, 31, 32) if is_underlined(each, output)] == [
        11,
        12,
        21,
        22,
    ]


def test_snapshots(tmp_path):
    def stored():
        return {path: path.read_text() for path in tmp_path.glob("snapshots/test_mine/*")}

    first, second = f"NAME, VALUE = 'i', 5\n{SNAPSHOTS}", f"NAME, VALUE = 'j', 6\n{SNAPSHOTS}"
    missing = run_pytest(tmp_path, first)
    assert "2 failed" in missing.stdout and "--update-weft-snapshots" in missing.stdout
    assert stored() == {}
    assert "snapshots written" in run_pytest(tmp_path, first, "--update-weft-snapshots").stdout
    before = stored()
    assert len(before) == 4

    changed = run_pytest(tmp_path, second).stdout
    assert "2 failed" in changed and is_underlined(5, changed) and is_underlined(6, changed)
    assert stored() == before
    assert run_pytest(tmp_path, second, "--update-weft-snapshots").returncode == 0
    rewritten = [text for path, text in stored().items() if text != before[path]]
    assert len(rewritten) == 2 and all("A[i] = 6" in each for each in rewritten)

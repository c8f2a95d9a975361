import os
import stat
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

import pytest

import weft
from support.kernels import as_module
from support.tiled_matmul import tiled_matmul
from weft.codegen import cache, compiler_version
from weft.codegen.cache import cached, open_file, store_file
from weft.codegen.llvm import compile_kernels, target_machine
from weft.passes.loop import lower

KEY = sha256(b"key").hexdigest()


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("WEFT_CACHE_DIR", str(tmp_path))
    return tmp_path


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_a_second_compilation_needs_no_llvm_unless_the_target_differs(monkeypatch):
    funcs = dict(lower(as_module(tiled_matmul(16, 4))).items())
    first = compile_kernels(funcs)
    monkeypatch.setattr(target_machine, "object_code", lambda *_: b"compiled again")
    assert compile_kernels(funcs).objects == first.objects
    assert compile_kernels(funcs, "llvm -mcpu=generic").objects == (b"compiled again",)


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"?"])
def test_a_damaged_entry_is_built_again(folder, damage):
    cached(KEY, lambda: b"first")
    (path,) = files(folder)
    path.write_bytes(damage(path.read_bytes()))
    assert cached(KEY, lambda: b"second") == cached(KEY, lambda: b"third") == b"second"


def test_racing_writers_and_trimmers_see_only_whole_entries(monkeypatch):
    monkeypatch.setenv("WEFT_CACHE_MEGABYTES", "8")

    def work(number):
        content = bytes([number % 5]) * 30_000
        return cached(KEY[:-1] + str(number % 5), lambda: content) == content

    with ThreadPoolExecutor(8) as writers:
        assert all(writers.map(work, range(300)))


def test_the_size_is_bounded_and_what_a_killed_writer_left_goes(folder, monkeypatch):
    monkeypatch.setenv("WEFT_CACHE_MEGABYTES", "8")
    cached(KEY, bytes)
    leftover = files(folder)[0].with_name("killed.partial")
    leftover.write_bytes(bytes(60_000))
    for number in range(200):
        cached(sha256(bytes([number])).hexdigest(), lambda: bytes(20_000))
    assert 500_000 < sum(path.stat().st_size for path in files(folder)) <= 1 << 20
    assert not leftover.exists()


def test_an_unusable_folder_only_costs_time(folder, monkeypatch):
    (folder / "file").write_text("")
    monkeypatch.setenv("WEFT_CACHE_DIR", str(folder / "file"))
    assert cached(KEY, lambda: b"built") == b"built"


def test_large_files_are_kept_within_their_share_and_the_oldest_goes(folder, monkeypatch):
    monkeypatch.setenv("WEFT_CACHE_MEGABYTES", "1")
    for key, size in (("a", 500_000), ("b", 500_000), ("c", 950_000)):
        store_file(key, size, [bytes(size - 1), memoryview(b"!")])
        if key == "a":
            os.utime(files(folder)[0], (0, 0))
    assert (open_file("a"), open_file("c")) == (None, None)
    with open_file("b") as file:
        assert file.read().endswith(b"\0!")


def test_entries_and_their_folders_are_private(folder, monkeypatch):
    monkeypatch.setenv("WEFT_CACHE_DIR", str(folder / "new" / "cache"))
    cached(KEY, bytes)
    store_file(KEY, 1, [b"!"])
    assert len(files(folder)) == 2
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.rglob("*")} == {0o600, 0o700}


@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777, None])
def test_a_folder_that_others_can_write_is_neither_read_nor_written(folder, monkeypatch, mode):
    cached(KEY, lambda: b"planted")
    if mode is None:
        monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    else:
        folder.chmod(mode)
    with pytest.warns(RuntimeWarning, match="does not use the cache"):
        assert cached(KEY, lambda: b"built") == cached("other", lambda: b"built") == b"built"
    assert len(files(folder)) == 1


def test_an_entry_that_others_can_write_is_built_again(folder):
    cached(KEY, lambda: b"planted")
    files(folder)[0].chmod(0o666)
    assert cached(KEY, lambda: b"built") == b"built"


def test_another_version_has_entries_of_its_own(monkeypatch):
    cached(KEY, lambda: b"old")
    monkeypatch.setattr(cache, "compiler_version", lambda: b"next")
    assert cached(KEY, lambda: b"new") == b"new"


@pytest.mark.parametrize("upgrade", ["edits files", "swaps the folder"])
def test_nothing_is_kept_after_an_upgrade_under_the_process(folder, monkeypatch, upgrade):
    assert compiler_version.compiler_version() is not None
    (new := folder / "new.py").touch()
    if upgrade == "edits files":
        monkeypatch.setattr(compiler_version, "_source_files", lambda: [str(new)])
    else:
        monkeypatch.setattr(weft.runtime, "__file__", str(new))
    weft.compile(as_module(tiled_matmul(16, 4)))
    assert files(folder) == [new]
    assert compiler_version.compiler_version.__wrapped__() is None

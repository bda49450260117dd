"""The disk cache and the loader: a fault costs at most a recompile."""

import errno
import json
import os
import stat
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from launcher import describe, launch

from torchy.compiler import cache, cache_hits, load_kernel, loader, machine, targets


def unary(op):
    code = [["load", 0], ["apply", op, "float32", "float32", [{"value": 0}]], ["store", 1, 1]]
    return describe([["outer", 0]], 0, [["float32", [1]]] * 2, code)


def run_afresh(op="neg"):
    """Run a kernel as a new process would, and tell whether it came from the disk."""
    loader._addresses.clear()
    before = cache_hits()
    x = torch.linspace(-2, 2, 37)
    y = torch.zeros_like(x)
    launch(unary(op), [37], [(x.data_ptr(), [1]), (y.data_ptr(), [1])])
    assert torch.equal(y, getattr(x, op)())
    return cache_hits() > before


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    path = tmp_path / "nested" / "cache"
    monkeypatch.setenv("TORCHY_CACHE_DIR", str(path))
    monkeypatch.setattr(loader, "_addresses", {})
    return path


@pytest.fixture
def entry(folder):
    assert not run_afresh()
    (path,) = folder.iterdir()
    return path


def test_a_kernel_is_compiled_once_and_kept_private(entry, folder):
    assert run_afresh()
    assert cache.directory() == folder
    assert cache.usage() == (1, entry.stat().st_size)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert stat.S_IMODE(entry.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:20],
        lambda content: content[:-1],
        lambda content: content + b"\0",
        lambda content: content[:200] + bytes([content[200] ^ 1]) + content[201:],
    ],
)
def test_a_damaged_entry_is_replaced(entry, damage):
    entry.write_bytes(damage(entry.read_bytes()))
    assert not run_afresh()
    assert run_afresh()


def test_another_kernels_entry_is_not_used(entry, folder):
    run_afresh("abs")
    (other,) = set(folder.iterdir()) - {entry}
    other.replace(entry)
    assert not run_afresh()


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: os.symlink("missing", path)])
def test_an_entry_that_is_not_a_file(entry, folder, make):
    entry.unlink()
    make(entry)
    assert not run_afresh()
    assert list(folder.iterdir()) == [entry]


@pytest.mark.parametrize("mode", [0o770, 0o707])
def test_a_directory_that_others_can_write_is_not_used(entry, folder, mode):
    folder.chmod(mode)
    assert not run_afresh()
    assert not run_afresh("abs")
    assert list(folder.iterdir()) == [entry]


def test_an_entry_that_others_can_write_is_not_used(entry):
    entry.chmod(0o666)
    assert not run_afresh()


def test_another_users_directory_is_not_used(entry, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    assert not run_afresh()


def test_a_file_in_place_of_the_directory(folder):
    folder.parent.mkdir()
    folder.write_text("mine")
    assert not run_afresh()
    assert (cache.usage(), cache.clear(), folder.read_text()) == ((0, 0), 0, "mine")


@pytest.mark.parametrize("call", ["open", "replace"])
@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk_leaves_nothing_behind(entry, folder, monkeypatch, call, code):
    def fail(*args, **kwargs):
        raise OSError(code, os.strerror(code))

    with monkeypatch.context() as patch:
        patch.setattr(os, call, fail)
        assert not run_afresh("abs")
    assert list(folder.iterdir()) == [entry]


def test_the_least_recently_used_entries_make_room(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 16 * 4096)
    keys = [f"{number:064x}" for number in range(40)]
    for age, key in enumerate(keys):
        cache.write(key, bytes(4000))
        os.utime(folder / f"{key}.kernel", (age, age))
        assert cache.read(keys[0]) == bytes(4000)
        assert cache.usage()[1] <= cache.MOST_BYTES
    assert cache.read(keys[1]) is None
    assert cache.read(keys[-2]) == bytes(4000)


def test_clearing_removes_only_its_own_files(entry, folder):
    (folder / "notes.kernel").write_text("mine")
    (folder / f"{'0' * 64}.{'0' * 16}.partial").write_text("left by a killed process")
    assert cache.clear() == 1
    assert [path.name for path in folder.iterdir()] == ["notes.kernel"]
    assert cache.usage() == (0, 0)


def test_the_key_covers_all_that_the_code_depends_on(monkeypatch):
    target = targets.find("avx2")
    keys = [loader.cache_key("a", target), loader.cache_key("b", target)]
    keys.append(loader.cache_key("a", replace(target, features=target.features | {"avx512f"})))
    monkeypatch.setattr(machine, "LLVM_VERSION", "1.0")
    keys.append(loader.cache_key("a", target))
    monkeypatch.setattr(loader, "_source_digest", lambda: "edited")
    keys.append(loader.cache_key("a", target))
    assert len(set(keys)) == len(keys)


def test_the_number_of_kernels_is_limited(monkeypatch):
    monkeypatch.setattr(loader, "MOST_KERNELS", 1)
    address = load_kernel(json.dumps(unary("neg")))
    with pytest.raises(RuntimeError, match="limit of 1 kernels"):
        load_kernel(json.dumps(unary("abs")))
    assert load_kernel(json.dumps(unary("neg"))) == address


def test_code_that_needs_an_outside_function_is_refused():
    ir = "declare void @absent()\ndefine void @caller() {\ncall void @absent()\nret void\n}"
    with pytest.raises(RuntimeError, match="outside its own code"):
        machine.link(machine.object_code(ir, targets.find()))


def test_a_host_without_the_instructions_gets_a_clear_error(monkeypatch):
    monkeypatch.setattr(targets, "_host_features", lambda: frozenset({"sse2"}))
    monkeypatch.setattr(targets, "_named", targets._named.__wrapped__)
    monkeypatch.setenv("TORCHY_TARGET", "host")
    with pytest.raises(RuntimeError, match="AVX2, AVX-512 or NEON"):
        load_kernel(json.dumps(unary("neg")))
    monkeypatch.setenv("TORCHY_TARGET", "avx512")
    with pytest.raises(RuntimeError, match="which this CPU lacks"):
        load_kernel(json.dumps(unary("neg")))


_FORKING_PROGRAM = """
import array, json, os, sys
from launcher import function, pack

def negates(kernel):
    x = array.array("f", [1, 2, 3])
    kernel(pack([3], [(x.buffer_info()[0], [1])] * 2))
    return list(x) == [-1, -2, -3]

class CalledLast:
    def __init__(self, kernel):
        self.x = array.array("f", [1, 2, 3])
        self.words = pack([3], [(self.x.buffer_info()[0], [1])] * 2)
        self.kernel, self.write = kernel, os.write

    def __del__(self):
        self.kernel(self.words)
        self.write(1, b"%d" % self.x[2])

description = json.loads(sys.argv[1])
sys.last = CalledLast(function(description))
children = []
for _ in range(4):
    children.append(os.fork())
    if not children[-1]:
        os._exit(not all(negates(function(description | {"copy": k})) for k in range(6)))
sys.exit(any(os.waitpid(child, 0)[1] for child in children))
"""


def test_forked_processes_share_the_cache_and_code_outlives_the_interpreter(folder):
    command = [sys.executable, "-c", _FORKING_PROGRAM, json.dumps(unary("neg"))]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, timeout=120)
    assert (done.returncode, done.stdout) == (0, b"-3"), done.stderr.decode()
    assert cache.usage()[0] == len(list(folder.iterdir())) == 7

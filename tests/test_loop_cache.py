"""The cache of compiled loops never gives the wrong code, and never fails a job."""

import importlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import event

from gpuhist.backends.cpu import loop_cache
from gpuhist.backends.cpu.jit import kernel

ROOT = Path(__file__).parents[1]
CALLEE = """
from gpuhist.backends.cpu.jit import kernel

OFFSET = 0

@kernel
def scaled(value):
    return value * 2

@kernel
def unrelated(value):
    return value - 1
"""
CALLER = """
import callee
from callee import scaled
from gpuhist.backends.cpu.jit import kernel

@kernel
def first(values):
    return scaled(values[0]) + callee.OFFSET
"""


class Loops:
    """Two files of loops, with a cache of their own."""

    def __init__(self, folder):
        self.folder, self.cache = folder, folder / "cache"
        (folder / "callee.py").write_text(CALLEE)
        (folder / "caller.py").write_text(CALLER)

    def edit(self, old, new):
        (self.folder / "callee.py").write_text(CALLEE.replace(old, new))

    def imported(self):
        importlib.invalidate_caches()
        for name in ("caller", "callee"):
            sys.modules.pop(name, None)
        return importlib.import_module("caller").first

    def run(self, dtype="int32"):
        """What a fresh import makes of 21, and whether it had to compile."""
        loop = self.imported()
        return loop(np.array([21], dtype)), bool(loop.stats.cache_misses)

    def entries(self):
        return sorted(self.cache.rglob("first-*"))


@pytest.fixture
def loops(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    numba.config.reload_config()
    yield Loops(tmp_path)
    monkeypatch.undo()
    numba.config.reload_config()


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("value * 2", "value * 3", (63, True)),
        ("OFFSET = 0", "OFFSET = 1", (43, True)),
        ("value - 1", "value - 2", (42, False)),
    ],
)
def test_an_edit_compiles_again_just_the_loops_that_reach_it(loops, old, new, expected):
    assert loops.run() == (42, True)
    loops.edit(old, new)
    assert loops.run() == expected


def test_a_file_edited_after_its_import_is_not_credited_with_the_old_code(loops):
    old = loops.imported()
    loops.edit("value * 2", "value * 3")
    assert old(np.int32([21])) == 42
    assert loops.run() == (63, True)


def test_code_filed_under_another_type_is_not_run(loops):
    loops.run("int32"), loops.run("float32")
    one, other = loops.entries()
    contents = one.read_bytes(), other.read_bytes()
    other.write_bytes(contents[0]), one.write_bytes(contents[1])
    assert [loops.run("int32"), loops.run("float32")] == [(42, True)] * 2


def test_code_for_another_processor_is_not_run(loops, monkeypatch):
    loops.run()
    codegen = type(loops.imported().targetctx.codegen())
    monkeypatch.setattr(codegen, "magic_tuple", lambda self: ("x86_64", "another", "+avx512f"))
    assert loops.run() == (42, True)


def test_a_damaged_entry_is_compiled_again_and_mended(loops):
    loops.run()
    (entry,) = loops.entries()
    whole = entry.read_bytes()
    flipped = bytearray(whole)
    flipped[len(whole) // 8] ^= 1
    for damaged in (b"", whole[: len(whole) // 2], flipped):
        entry.write_bytes(damaged)
        assert [loops.run(), loops.run()] == [(42, True), (42, False)]


def test_a_cache_that_cannot_be_made_is_a_miss(loops):
    loops.cache.touch()
    assert [loops.run(), loops.run()] == [(42, True)] * 2


def test_a_full_cache_is_a_miss_and_keeps_no_scraps(loops):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        found = loops.run()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert found == (42, True)
    assert not list((loops.cache / "gpuhist").iterdir())


def test_the_oldest_entries_make_way(loops, monkeypatch):
    monkeypatch.setattr(loop_cache, "MOST_ENTRIES", 3)
    for factor in (3, 4, 5):
        loops.edit("value * 2", f"value * {factor}")
        loops.run()
    assert len(list(loops.cache.rglob("*.*"))) == 3
    assert loops.run() == (105, False)


# Each process waits before it files its code until all have compiled, so that their writes meet.
RACER = """
import json, os, sys, time
import numpy as np
from gpuhist.backends.cpu import label
from gpuhist.core.blocks import Block
from gpuhist.core.rules import Cuts

meeting, *types = sys.argv[1:]
stored = []

def meet(event, arguments):
    if event == "os.rename" and str(arguments[1]).startswith(os.environ["NUMBA_CACHE_DIR"]):
        stored.append(arguments[1])
        open(f"{meeting}/{types[0]}", "w").close()
        deadline = time.monotonic() + 120
        while len(os.listdir(meeting)) < 8 and time.monotonic() < deadline:
            time.sleep(0.01)

sys.addaudithook(meet)
labels = np.zeros((len(types), 1, 4), np.uint8)
for dtype, out in zip(types, labels):
    block = Block(np.array([[[100], [0], [50], [127]]], dtype))
    label(block, Cuts(np.array([[20.5, 70.5]])), 1, False, 0, out)
print(json.dumps({"labels": labels[:, 0].tolist(), "compiled": bool(stored)}))
"""


def test_eight_cold_processes_share_one_cache(tmp_path):
    types = ["uint8", "int8", "uint16", "int16", "int32", "float32", "int64", "float64"]
    (meeting := tmp_path / "meeting").mkdir()
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def start(*dtypes):
        command = [sys.executable, "-c", RACER, meeting, *dtypes]
        return subprocess.Popen(command, env=environment, cwd=ROOT, stdout=subprocess.PIPE)

    racers = [start(dtype) for dtype in types]
    found = [json.loads(racer.communicate()[0]) for racer in racers]
    assert found == [{"labels": [[3, 1, 2, 3]], "compiled": True}] * 8
    afterwards = json.loads(start(*types).communicate()[0])
    assert afterwards == {"labels": [[3, 1, 2, 3]] * 8, "compiled": False}


SELF_RELIANT = """
import json, sys
import numpy as np
from gpuhist.backends.cpu.jit import kernel

@kernel
def padded(values):
    out = np.zeros(3, values.dtype)
    out[:2] = values
    return out

@kernel
def total(values):
    return padded(values).sum()

try:
    padded(np.arange(5))
except ValueError as error:
    refusal = str(error)
found = padded(np.array([4, 5])).tolist()
has_compiler = "numba.np.arrayobj" in sys.modules
added = int(total(np.array([4, 5]))) if sys.argv[1:] else None
print(json.dumps([found, "(5,)" in refusal, has_compiler, added]))
"""


def test_a_loaded_loop_allocates_and_raises_without_the_compiler_and_links_into_a_new_one(tmp_path):
    (script := tmp_path / "script.py").write_text(SELF_RELIANT)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": str(ROOT)}

    def run(*words):
        printed = subprocess.check_output([sys.executable, script, *words], env=environment)
        return json.loads(printed)

    assert run() == [[4, 5, 0], True, True, None]
    assert [run("total"), run("total")] == [[[4, 5, 0], True, False, 9]] * 2


def test_the_numba_under_test_is_the_newest_that_users_can_get():
    """The cache leans on private names, so the ceiling may rise only with a run of these tests."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (requirement,) = (line for line in project["dependencies"] if line.startswith("numba"))
    major, minor = numba.version_info.short
    assert requirement.endswith(f",<{major}.{minor + 1}")


def test_ctrl_c_while_compiling_is_raised_and_leaves_the_compiler_free():
    class Interrupting(event.Listener):
        def on_start(self, _):
            """Drops the interrupt if it lands here, as LLVM's callbacks do."""
            if not sent:
                sent.append(True)
                with suppress(KeyboardInterrupt):
                    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                    time.sleep(0.05)

        def on_end(self, _):
            pass

    sent, step = [], 1
    loop = kernel(lambda number: number + step)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with (
            event.install_listener("numba:compile", Interrupting()),
            pytest.raises(KeyboardInterrupt),
        ):
            loop(1)
    finally:
        signal.signal(signal.SIGINT, before)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(loop, 1.5).result(timeout=60) == 2.5


def test_a_programs_own_loop_can_call_a_kernel():
    script = """
import numba
from gpuhist.backends.cpu.jit import kernel
def outer(step):
    inner = kernel(lambda number: number + step)
    return numba.njit(lambda number: 2 * inner(number))
print(outer(1)(2))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert done.stdout.strip() == b"6"

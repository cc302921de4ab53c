"""Compiled loops on disk, through private parts of Numba.

Numba's own cache numbers its files without a lock, so processes that compile at once can file one
signature's code under another's. Here there is no index: an entry is one file, named and sealed by
a digest of all that went into its code. Whatever fails that seal is a miss.
"""

import hashlib
import inspect
import sys
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.caching import NullCache
from numba.misc.appdirs import user_cache_dir

from gpuhist.backends.cpu import loop_code

MOST_ENTRIES = 1000  # in a folder; the oldest go first
_SEAL_BYTES = 32


def keep_on_disk(loop: Any) -> None:
    """Cache what a Numba function compiles."""
    # Closures share a name, by which the linker could mistake one's stored code for another's.
    if not inspect.unwrap(loop).__closure__:
        loop._cache = _LoopCache(loop)


class _LoopCache(NullCache):  # type: ignore[misc]
    def __init__(self, loop: Any) -> None:
        self._loop = loop

    def load_overload(self, signature: Any, context: Any) -> Any:
        name = self._entry_name(signature, context.codegen())
        for folder in self._folders():
            with suppress(OSError):
                entry = (folder / name).read_bytes()
                seal, code = entry[:_SEAL_BYTES], entry[_SEAL_BYTES:]
                if seal == _seal(name, code):
                    return loop_code.loaded(code, context)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # addresses, which hold only in this process
            return
        name, code = self._entry_name(signature, compiled.codegen), loop_code.stored(compiled)
        for folder in self._folders():
            with suppress(OSError):
                _store(folder / name, _seal(name, code) + code)
                _drop_oldest(folder)
                return

    def _folders(self) -> list[Path]:
        if numba.config.CACHE_DIR:
            return [Path(numba.config.CACHE_DIR, "gpuhist")]
        beside_source = Path(inspect.getfile(self._loop.py_func)).with_name("__pycache__")
        return [beside_source, Path(user_cache_dir("gpuhist", appauthor=False))]

    def _entry_name(self, signature: Any, codegen: Any) -> str:
        arguments = [(str(kind), getattr(kind, "fields", None)) for kind in signature]
        versions = loop_code.FORMAT, sys.version, numba.__version__, np.__version__
        options = numba.config.OPT, numba.config.BOUNDSCHECK, numba.config.USING_SVML
        processor = codegen.magic_tuple()
        recipe = arguments, versions, options, processor, list(_ingredients(self._loop, set()))
        return (
            f"{self._loop.__name__}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:32]}.loop"
        )


def _ingredients(value: Any, seen: set[FunctionType]) -> Iterator[object]:
    """A value as the compiler sees it. For a loop, that is its bytecode, and every loop and
    constant that it names. Source files will not do: they may have changed since the import."""
    function = inspect.unwrap(value) if callable(value) else None
    if isinstance(function, FunctionType):
        yield function.__module__, function.__qualname__, getattr(value, "targetoptions", None)
        if function not in seen and not function.__module__.startswith(("numba", "numpy")):
            seen.add(function)
            yield from _ingredients((function.__code__, function.__defaults__), seen)
            yield from _ingredients(tuple(_named_by(function)), seen)
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names, value.co_varnames
        yield from _ingredients(value.co_consts, seen)
    elif isinstance(value, tuple):
        yield len(value), getattr(value, "_fields", None)
        for item in value:
            yield from _ingredients(item, seen)
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.shape, value.tobytes()
    else:
        yield value, getattr(value, "_fields", None)


def _named_by(function: FunctionType) -> Iterator[object]:
    """The globals that a function reads, also as attributes of modules."""
    names = list(dict.fromkeys(_names(function.__code__)))
    scopes, modules = [function.__globals__], {np, numba}
    while scopes:
        scope = scopes.pop()
        for value in (scope[name] for name in names if name in scope):
            if not isinstance(value, ModuleType):
                yield value
            elif value not in modules:
                modules.add(value)
                scopes.append(vars(value))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _seal(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def _store(path: Path, entry: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"partial-{uuid.uuid4().hex}.loop")
    try:
        partial.write_bytes(entry)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _drop_oldest(folder: Path) -> None:
    entries = list(folder.glob("*.loop"))
    if len(entries) > MOST_ENTRIES:
        for entry in sorted(entries, key=lambda path: path.stat().st_mtime)[:-MOST_ENTRIES]:
            entry.unlink(missing_ok=True)

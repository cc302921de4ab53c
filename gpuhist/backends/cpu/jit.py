"""How loops are compiled, and the forms in which they take pixels."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, cast

import numba
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock

from gpuhist.backends.cpu.loop_cache import keep_on_disk
from gpuhist.core.blocks import Array, Block

Lanes = tuple[int, ...]


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use. No fastmath: results must match the GPU's to the bit."""
    compiled = numba.njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    keep_on_disk(compiled)
    compiled.compile = partial(_off_the_main_thread, compiled.compile)
    return cast(Function, compiled)


def _off_the_main_thread(compile_for: Callable[[Any], Any], signature: Any) -> Any:
    """Ctrl-C reaches only that one. Within Numba, it would be lost, or leave a lock held."""
    is_nested = global_compiler_lock.is_locked()  # by this thread, for a loop that calls this one
    if is_nested or threading.current_thread() is not threading.main_thread():
        return compile_for(signature)
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(compile_for, signature).result()


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """A part of a kernel, compiled into each caller."""
    compiled = numba.njit(
        function,
        forceinline=True,
        error_model="numpy",
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
    )
    return cast(Function, compiled)


def lanes(bands: int) -> Lanes:
    """A tuple's length is a constant to the compiler, so loops over few bands vectorise."""
    return (0,) * bands if bands <= 16 else ()


def flat(array: Array | None) -> Array:
    """A flat, read-only view: Numba would compile a writable one separately."""
    if array is None:
        return None
    view = array.reshape(-1)
    view.flags.writeable = False
    return view


def flat_block(block: Block) -> tuple[Array, Array]:
    return flat(block.pixels), flat(block.valid)


@cache
def _announce() -> None:
    logging.getLogger("gpuhist").info(
        "Compiling loops for this machine, which takes a few seconds."
    )


class _CompileListener(event.Listener):  # type: ignore[misc]
    def on_start(self, compilation: Any) -> None:
        if compilation.data["dispatcher"].py_func.__module__.startswith("gpuhist"):
            _announce()

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _CompileListener())

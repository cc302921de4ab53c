"""Large host arrays whose memory a task uses again, since the system clears each new page.

Allocators do this only at times: Dask's nanny tells glibc to give all free memory back at once.
"""

import math
import mmap
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpuhist.core.blocks import HostArray

_LEAST_BYTES = 1 << 20
_LARGE_PAGE = 1 << 21
_MOST_IDLE = 8

_Buffer = tuple[int, int, HostArray]  # its size, its address, and what owns it


class _Thread(threading.local):
    idle: deque[_Buffer] | None = None


_thread = _Thread()


class _Loan:
    """The base of an array and so of all its views. Its buffer is idle once they are gone."""

    def __init__(self, buffer: _Buffer, idle: deque[_Buffer], interface: dict[str, Any]) -> None:
        self._buffer, self.__array_interface__ = buffer, interface
        self._idle = weakref.ref(idle)  # an array may outlive its task

    def __del__(self) -> None:
        if (idle := self._idle()) is not None:
            idle.append(self._buffer)


@contextmanager
def reusing() -> Iterator[None]:
    """Within this, the thread's calls of `empty` take the memory of its arrays that are gone."""
    outer, _thread.idle = _thread.idle, deque(maxlen=_MOST_IDLE)
    try:
        yield
    finally:
        _thread.idle = outer


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> HostArray:
    kind, idle = np.dtype(dtype), _thread.idle
    size = int(math.prod(shape)) * kind.itemsize
    if idle is None or size < _LEAST_BYTES:
        return np.empty(shape, kind)
    buffer = _taken(idle, size) or _mapped(size)
    interface = {"version": 3, "shape": shape, "typestr": kind.str, "data": (buffer[1], False)}
    return np.asarray(_Loan(buffer, idle, interface))


def zeros(shape: tuple[int, ...], dtype: DTypeLike) -> HostArray:
    array = empty(shape, dtype)
    array[...] = 0
    return array


def _taken(idle: deque[_Buffer], size: int) -> _Buffer | None:
    for _ in range(len(idle)):
        buffer = idle.pop()
        if size <= buffer[0] <= size + size // 16:  # halos differ a little
            return buffer
        idle.appendleft(buffer)
    if idle and idle[-1][0] == 2 * size:  # 16-bit pixels make way for 8-bit ones
        _, address, owner = idle.pop()
        idle.append((size, address + size, owner))
        return size, address, owner
    return None


def _mapped(size: int) -> _Buffer:
    """In whole large pages where the system has them. NumPy's arrays get many small ones."""
    try:
        memory = mmap.mmap(-1, size + -size % _LARGE_PAGE, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError(str(error)) from None
    with suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE, 0, size - size % _LARGE_PAGE)
    owner = np.frombuffer(memory, np.uint8)
    return size, owner.ctypes.data, owner

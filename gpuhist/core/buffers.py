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
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpuhist.core.blocks import HostArray

_LEAST_BYTES = 1 << 20
_REMEMBERED = 14  # arrays; a task has about half as many at a time


class _Loan:
    """The base of an array, and so of all its views."""

    def __init__(self, memory: "_Memory", shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.owner, data = memory.owner, (memory.address, False)
        self.__array_interface__ = {
            "version": 3,
            "shape": shape,
            "typestr": dtype.str,
            "data": data,
        }


class _Memory(NamedTuple):
    size: int
    address: int
    owner: HostArray


class _Thread(threading.local):
    # No finaliser hands memory back, since Ctrl-C within one would be lost.
    lent: deque[tuple[weakref.ref[_Loan], _Memory]] | None = None


_thread = _Thread()


@contextmanager
def reusing() -> Iterator[None]:
    """Within this, the thread's calls of `empty` take the memory of its arrays that are gone."""
    outer, _thread.lent = _thread.lent, deque(maxlen=_REMEMBERED)
    try:
        yield
    finally:
        _thread.lent = outer


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> HostArray:
    kind, lent = np.dtype(dtype), _thread.lent
    size = math.prod(shape) * kind.itemsize
    if lent is None or size < _LEAST_BYTES:
        return np.empty(shape, kind)
    for place, (earlier, memory) in enumerate(lent):
        if earlier() is None and size <= memory.size <= size + size // 16:  # halos differ a little
            del lent[place]
            break
    else:
        memory = _mapped(size)
    loan = _Loan(memory, shape, kind)
    lent.append((weakref.ref(loan), memory))
    return np.asarray(loan)


def zeros(shape: tuple[int, ...], dtype: DTypeLike) -> HostArray:
    array = empty(shape, dtype)
    array[...] = 0
    return array


def _mapped(size: int) -> _Memory:
    """In large pages where the system has them. NumPy's arrays get many small ones."""
    try:
        memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError(str(error)) from None
    with suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    owner = np.frombuffer(memory, np.uint8)
    return _Memory(size, owner.ctypes.data, owner)

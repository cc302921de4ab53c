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

import numpy as np
from numpy.typing import DTypeLike

from gpuhist.core.blocks import HostArray

_LEAST_BYTES = 1 << 20
_REMEMBERED = 14  # arrays; a task has about half as many at a time


class _Thread(threading.local):
    # No finaliser hands memory back, since Ctrl-C within one would be lost.
    lent: deque[tuple[weakref.ref[HostArray], mmap.mmap]] | None = None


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
        if earlier() is None and size <= len(memory) <= size + size // 16:  # halos differ a little
            del lent[place]
            break
    else:
        memory = _mapped(size)
    base = np.frombuffer(memory, kind, size // kind.itemsize)  # every view keeps this alive
    lent.append((weakref.ref(base), memory))
    return base.reshape(shape)


def zeros(shape: tuple[int, ...], dtype: DTypeLike) -> HostArray:
    array = empty(shape, dtype)
    array[...] = 0
    return array


def table(length: int, dtype: DTypeLike) -> HostArray:
    """Zeros in memory of their own. NumPy would hold the GIL to clear and to free them."""
    size = length * np.dtype(dtype).itemsize
    return np.zeros(length, dtype) if size < _LEAST_BYTES else np.frombuffer(_mapped(size), dtype)


def _mapped(size: int) -> mmap.mmap:
    """In large pages where the system has them. NumPy's arrays get many small ones."""
    try:
        memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError(str(error)) from None
    with suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memory

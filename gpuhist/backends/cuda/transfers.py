"""Copies between host and GPU, through a fixed number of pinned buffers.

CuPy would pin a buffer for each copy, as large as the copy and for as long as the GPU lags behind,
and never give it back.
"""

import queue
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import cupy
import cupyx
import numpy as np

from gpuhist.core.blocks import Array, HostArray

BUFFERS, BUFFER_BYTES = 16, 1 << 22
_SMALL_BYTES = 1 << 16  # a copy this small is not worth waiting for a buffer


@dataclass
class _Buffer:
    memory: HostArray | None = None  # pinned on first use
    copied: Any = None  # the event after the last copy that reads it


_buffers: queue.SimpleQueue[_Buffer] = queue.SimpleQueue()
for _ in range(BUFFERS):
    _buffers.put(_Buffer())


def upload(array: Array) -> Array:
    """A contiguous array on the current GPU. Waits only if the GPU lags by all the buffers."""
    if isinstance(array, cupy.ndarray) or array.nbytes <= _SMALL_BYTES:
        return cupy.asarray(array, order="C")
    host = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
    uploaded = cupy.empty(host.shape, host.dtype)
    for source, target in _pieces(host, uploaded):
        with _pinned(source) as pinned:
            pinned[...] = source
            target.set(pinned)
    return uploaded


def download(array: Array, out: HostArray | None = None) -> HostArray:
    """Synchronises. The result is in ordinary memory."""
    host: HostArray = np.empty(array.shape, array.dtype)
    if out is not None and out.flags.c_contiguous and out.dtype == array.dtype:
        host = out
    with array.device:
        if array.nbytes <= _SMALL_BYTES:
            host[...] = array.get()
        else:
            for source, target in _pieces(cupy.ascontiguousarray(array), host):
                with _pinned(source) as pinned:
                    target[...] = source.get(out=pinned)
    if out is None or out is host:
        return host
    out[...] = host
    return out


def _pieces(source: Array, target: Array) -> Iterator[tuple[Array, Array]]:
    source, target, length = source.reshape(-1), target.reshape(-1), BUFFER_BYTES // source.itemsize
    for start in range(0, source.size, length):
        yield source[start : start + length], target[start : start + length]


@contextmanager
def _pinned(like: Array) -> Iterator[HostArray]:
    """The buffer that has been idle longest, for one copy on the current stream."""
    buffer = _buffers.get()
    try:
        if buffer.memory is None:
            buffer.memory = cupyx.empty_pinned(BUFFER_BYTES, np.uint8)
        copied, buffer.copied = buffer.copied, None
        if copied is not None:
            copied.synchronize()
        yield buffer.memory[: like.nbytes].view(like.dtype)
        buffer.copied = cupy.cuda.get_current_stream().record()
    finally:
        _buffers.put(buffer)

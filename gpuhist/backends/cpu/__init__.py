"""The CPU backend: NumPy arrays, with hot loops that Numba compiles and that release the GIL."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np

from gpuhist.backends.cpu.colors import color_counter
from gpuhist.backends.cpu.count import count_bands, count_bins, count_buckets, count_levels
from gpuhist.backends.cpu.kmeans import assign, embed, lloyd
from gpuhist.backends.cpu.label import label
from gpuhist.backends.cpu.measure import class_sums, moments, square_range, value_range
from gpuhist.backends.cpu.project import project
from gpuhist.backends.cpu.smooth import smooth
from gpuhist.backends.cpu.texture import texture_keys
from gpuhist.core.blocks import HostArray
from gpuhist.core.buffers import empty

__all__ = [
    "assign",
    "class_sums",
    "color_counter",
    "count_bands",
    "count_bins",
    "count_buckets",
    "count_levels",
    "embed",
    "empty",
    "label",
    "lloyd",
    "moments",
    "project",
    "smooth",
    "square_range",
    "texture_keys",
    "value_range",
]

name = "cpu"
xp = np
BLOCK_BYTES = 1 << 21


def session(resident: HostArray | None = None) -> AbstractContextManager[None]:
    return nullcontext()


def synchronize() -> None:
    pass


def upload(array: HostArray) -> HostArray:
    return array


def download(array: HostArray, out: HostArray | None = None) -> HostArray:
    if out is None:
        return array
    out[...] = array
    return out

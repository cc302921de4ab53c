"""The CUDA backend: CuPy launchers, each beside its `.cu` file."""

import cupy

from gpuhist.backends.cuda.count import (
    color_counter,
    count_bands,
    count_bins,
    count_buckets,
    count_levels,
)
from gpuhist.backends.cuda.device import session, synchronize
from gpuhist.backends.cuda.kmeans import assign, lloyd
from gpuhist.backends.cuda.label import label, smooth
from gpuhist.backends.cuda.project import class_sums, moments, project, square_range, value_range
from gpuhist.backends.cuda.texture import texture_keys
from gpuhist.backends.cuda.transfers import download, upload

__all__ = [
    "assign",
    "class_sums",
    "color_counter",
    "count_bands",
    "count_bins",
    "count_buckets",
    "count_levels",
    "download",
    "label",
    "lloyd",
    "moments",
    "project",
    "session",
    "smooth",
    "square_range",
    "synchronize",
    "texture_keys",
    "upload",
    "value_range",
]

name = "cuda"
xp = cupy
empty = cupy.empty  # from its own pool
BLOCK_BYTES = 1 << 24

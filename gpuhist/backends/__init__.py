"""Backends know blocks of pixels, and nothing of files, Dask or methods."""

import importlib
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, cast

from gpuhist.blocks import Array, Block, HostArray
from gpuhist.errors import DeviceError
from gpuhist.rules import Bins, Projection, Rule

# Multi-band values that each CPU thread must face before `auto` starts CUDA for host data.
# A cautious estimate, not a measured crossover: see docs/gpus.md.
CUDA_WORTHWHILE = 1 << 30


class ColorCounter(Protocol):
    """Counts the colours of many blocks, in scratch space that it keeps between them."""

    def add(self, block: Block) -> None: ...

    def collect(self) -> tuple[HostArray, HostArray]:
        """The rising codes of the colours found, and their counts, each under 2**32."""


class Backend(Protocol):
    """The loops that a device supplies. Arrays are its own, unless typed as host arrays."""

    name: str
    xp: Any
    CELL_BYTES: int  # how much of a host array to take at a time

    def session(self, resident: Array | None = None) -> AbstractContextManager[None]:
        """The setting for one task: on the device of the array `resident`, or a thread's own."""

    def upload(self, array: Array) -> Array: ...

    def download(self, array: Array, out: HostArray | None = None) -> HostArray: ...

    def project(self, pixels: Array, projection: Projection, out: Array | None = None) -> Array:
        """Project `(y, x, band)` to `(y, x, output)`."""

    def moments(
        self, block: Block, origin: HostArray, products: bool
    ) -> tuple[int, HostArray, HostArray]:
        """The count, sums and (if asked, else zero) summed products of pixels less `origin`."""

    def square_range(self, block: Block, center: Sequence[float]) -> tuple[float, float]:
        """The least and greatest squared distance from a pixel to `center`."""

    def count_levels(self, block: Block, counts: Array) -> None:
        """Add 8- or 16-bit levels to `counts[image]`; the block's rows are a stack of images."""

    def count_bins(self, block: Block, bins: Bins, counts: Array) -> None: ...

    def survey(self, block: Block, band: int, keys: tuple[int, int, int], table: Array) -> None:
        """Update each bucket's uint64 count, greatest inverted key and greatest key."""

    def color_counter(self, pixels: int) -> ColorCounter: ...

    def lloyd(
        self, counts: Array, first: int, centers: Array, seeded: bool, history: Array
    ) -> Array:
        """Run Lloyd's loop on each row of counts of the levels `first`, `first + 1`, ...

        `centers` (images, k) are moved in place, from where they are if `seeded`, and `history`
        (images, max_iter) is filled. Returns iterations: 0 where fewer than k levels occur.
        """

    def assign(self, points: Array, weights: Array, centers: HostArray) -> HostArray:
        """Sum x, y, z and 1, times the weight, over the points nearest each centre: `(k, 4)`."""

    def label(
        self, block: Block, rule: Rule, window: int, majority: bool, top: int, out: Array
    ) -> None:
        """Label and smooth. `out` gets the block's rows from `top` on; the rest only vote."""

    def smooth(self, labels: Array, window: int, majority: bool, top: int, out: Array) -> None: ...


def load(name: str) -> Backend:
    return cast(Backend, importlib.import_module(f"gpuhist.backends.{name}"))


def on_gpu(array: object) -> bool:
    """Whether this is a CuPy array. CPU users never import CuPy."""
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(array, cupy.ndarray)


def holding(array: Array) -> Backend:
    return load("cuda" if on_gpu(array) else "cpu")


def why_no_cuda() -> str | None:
    """What keeps this process from using a GPU, or None if nothing does."""
    try:
        import cupy
    except ImportError as error:
        return f"CuPy does not import ({error}); install the `cuda12` or `cuda13` extra"
    try:
        return None if cupy.cuda.runtime.getDeviceCount() else "CUDA finds no device"
    except RuntimeError as error:
        return f"CuPy finds no usable GPU ({error}); check the NVIDIA driver with nvidia-smi"


def choose(device: str, work_per_thread: int = 0, resident: bool = False) -> Backend:
    """The backend for a job, whose pixels may be `resident` on a GPU already."""
    if device == "auto":
        worthwhile = work_per_thread >= CUDA_WORTHWHILE and why_no_cuda() is None
        device = "cuda" if resident or worthwhile else "cpu"
    elif device == "cuda" and not resident and (reason := why_no_cuda()):
        raise DeviceError(f"cannot run on cuda: {reason}. Use the device auto or cpu")
    return load(device)


def moved(block: Block, backend: Backend) -> Block:
    """A block in the backend's memory, wherever it was."""
    holder = holding(block.pixels)
    if holder is backend:
        return block
    move = backend.upload if holder.name == "cpu" else holder.download
    return Block(move(block.pixels), None if block.valid is None else move(block.valid))

"""Backends know blocks of pixels, and nothing of files, Dask or methods."""

import importlib
import sys
import warnings
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cache
from typing import Any, Protocol, cast

from gpuhist.core.blocks import Array, Block, HostArray, Window
from gpuhist.core.rules import Bins, Projection, Rule
from gpuhist.errors import DeviceError, Notice


class ColorCounter(Protocol):
    """Counts the colours of many blocks, in scratch space that it keeps between them."""

    def add(self, block: Block) -> None: ...

    def collect(self) -> tuple[HostArray, HostArray]:
        """The rising codes of the colours found, and their counts, each under 2**32."""


class Backend(Hashable, Protocol):
    """The loops that a device supplies. Arrays are its own, unless typed as host arrays."""

    name: str
    xp: Any
    BLOCK_BYTES: int  # how much of a host array to take at a time

    def session(self, resident: Array | None = None) -> AbstractContextManager[None]:
        """The setting for one task: on the device of the array `resident`, or a thread's own."""

    def synchronize(self) -> None:
        """Wait for the work that this thread has started."""

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """For a block's pixels or labels, in memory that earlier ones may have had."""

    def upload(self, array: Array) -> Array: ...

    def download(self, array: Array, out: HostArray | None = None) -> HostArray: ...

    def project(self, pixels: Array, projection: Projection, out: Array | None = None) -> Array:
        """Project `(y, x, band)` to `(y, x, output)`."""

    def texture_keys(self, block: Block) -> Array:
        """The keys `(y, x, 3)` of 8-bit colours. Nodata, and all beyond the block, adds nothing."""

    def moments(
        self, block: Block, origin: HostArray, products: bool
    ) -> tuple[int, HostArray, HostArray]:
        """The count, sums and (if asked, else zero) summed products of pixels less `origin`."""

    def square_range(self, block: Block, center: Sequence[float]) -> tuple[float, float]:
        """The least and greatest squared distance from a pixel to `center`."""

    def value_range(self, block: Block) -> tuple[HostArray, HostArray]:
        """The least and greatest of each band of float64. A NaN shows in at least one."""

    def class_sums(self, pixels: Array, labels: Array, classes: int) -> tuple[HostArray, HostArray]:
        """The count and the sums of the pixels of each class from 1 on."""

    def count_levels(self, block: Block, counts: Array) -> None:
        """Add 8- or 16-bit levels to `counts[image]`; the block's rows are a stack of images."""

    def count_bands(self, block: Block, counts: Array) -> None:
        """Add each band's 8- or 16-bit levels to `counts[band]`."""

    def count_bins(self, block: Block, bins: Bins, counts: Array) -> None: ...

    def count_buckets(
        self, block: Block, band: int, keys: tuple[int, int, int], table: Array
    ) -> None:
        """Update each bucket's uint64 count, greatest inverted key and greatest key."""

    def color_counter(self, pixels: int, correlated: bool) -> ColorCounter:
        """For speed only: how many will come, and whether their three bytes rise together."""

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

    def smooth(
        self, labels: Array, window: int, majority: bool, top: int, out: Array, classes: int = 255
    ) -> None:
        """Smooth labels, of which none is greater than `classes`."""


@cache
def load(name: str) -> Backend:
    return cast(Backend, importlib.import_module(f"gpuhist.backends.{name}"))


def on_gpu(array: object) -> bool:
    """Whether this is a CuPy array. CPU users never import CuPy."""
    # Another thread may be half-way through the import.
    return isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))


def holding(array: Array) -> Backend:
    return load("cuda" if on_gpu(array) else "cpu")


def current_gpu() -> int | None:
    """The GPU that this thread works on, if any. Asking does not start CUDA."""
    with suppress(KeyError, AttributeError, RuntimeError):  # no CuPy yet, or no CUDA
        cuda = sys.modules["cupy"].cuda
        if cuda.driver.ctxGetCurrent():
            return int(cuda.Device().id)
    return None


def on_current_gpu[**Arguments, Result](
    work: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Work for another thread, which would otherwise use the first GPU and not the caller's."""
    gpu = current_gpu()
    if not gpu:
        return work

    def bound(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with load("cuda").xp.cuda.Device(gpu):
            return work(*arguments, **options)

    return bound


def why_no_cuda() -> str | None:
    """What keeps this thread from using its GPU, or None if nothing does."""
    try:
        import cupy
    except Exception as error:  # a broken install can raise anything
        return f"CuPy does not import ({error}); install the `cuda12` or `cuda13` extra"
    try:
        if not cupy.cuda.runtime.getDeviceCount():
            return "CUDA finds no device"
    except RuntimeError as error:
        return f"CuPy finds no usable GPU ({error}); check the NVIDIA driver with nvidia-smi"
    from gpuhist.backends.cuda.device import why_unusable

    return why_unusable()


def choose(device: str, resident: bool = False) -> Backend:
    """The backend that a device names. `auto` is where the pixels are: on the host, unless they
    are `resident` on the current GPU. Long passes over host pixels ask `engine.trial` instead."""
    if device == "cpu" or (device == "auto" and not resident):
        return load("cpu")
    reason = why_no_cuda()
    if reason is None:
        return load("cuda")
    if device == "cuda":
        raise DeviceError(f"cannot run on cuda: {reason}. Use the device auto or cpu")
    note_cpu(reason)
    return load("cpu")


@cache
def note_cpu(reason: str) -> None:
    """Say once why `auto` does without the GPU. A Dask worker says it to its clients."""
    warn = getattr(sys.modules.get("distributed"), "warn", warnings.warn)
    warn(f"running on the CPU, since the GPU cannot be used: {reason}", Notice)


def moved(block: Block, backend: Backend) -> Block:
    """A block in the backend's memory, wherever it was."""
    home = holding(block.pixels)
    if home is backend:
        return block
    return block.map(backend.upload if home.name == "cpu" else home.download)


def brought(block: Block, backend: Backend, projection: Projection | None) -> Block:
    """A block in the backend's memory, and projected there."""
    block = moved(block, backend)
    if projection is None:
        return block
    pixels = block.pixels
    if per_pixel := projection.of_one_pixel:
        pixels = backend.project(pixels, per_pixel)
    if projection.kind == "texture":
        pixels = backend.texture_keys(Block(pixels, block.valid))
    return Block(pixels, block.valid, block.top, block.left)


def store(array: Array, out: Array) -> None:
    """Copy between any two memories."""
    if on_gpu(out):
        out[...] = holding(out).upload(array)
    else:
        holding(array).download(array, out)


def packed(block: Block) -> Block:
    return block.map(holding(block.pixels).xp.ascontiguousarray)


def joined(window: Window, blocks: Sequence[Block]) -> Block:
    """One block from those that tile a window."""
    if len(blocks) == 1:
        return packed(blocks[0])
    backend, first = holding(blocks[0].pixels), blocks[0].pixels
    xp, pixels = backend.xp, backend.empty((*window.shape, first.shape[2]), first.dtype)
    valid = None if all(block.valid is None for block in blocks) else xp.ones(window.shape, bool)
    for block in blocks:
        pixels[block.window.within(window)] = block.pixels
        if block.valid is not None:
            valid[block.window.within(window)] = block.valid  # type: ignore[index]
    return Block(pixels, valid).at(window)

"""Launchers for count.cu."""

import cupy
import numpy as np

from gpuhist.backends.cuda.device import Kernel, attribute, blocks_for, download
from gpuhist.core.blocks import Array, Block, HostArray, ceil_div
from gpuhist.core.colors import COLORS
from gpuhist.core.rules import Bins

_SLICE_THREADS = 1024  # a slice fills a multiprocessor's shared memory, so its block is alone
_BUCKET_THREADS = 512  # its 48 KiB of slots leave room for few blocks


def _one_band(block: Block) -> Block:
    return Block(block.pixels.reshape(1, -1, 1), block.valid)


def count_levels(block: Block, counts: Array) -> None:
    block, (images, bins) = _one_band(block), counts.shape
    if bins > 256:
        _count_slices(block, images, Bins(0, 1, bins), counts, by_level=True)
        return
    size = block.pixels.size // images
    blocks = blocks_for(size, images, least_runs=8)  # each block clears and sums 8,192 counters
    Kernel("count", "count_bytes", block)(images * blocks, *block, size, blocks, counts)


def count_bands(block: Block, counts: Array) -> None:
    for band in range(len(counts)):
        plane = cupy.ascontiguousarray(block.pixels[..., band : band + 1])
        count_levels(Block(plane, block.valid), counts[band : band + 1])


def count_bins(block: Block, bins: Bins, counts: Array) -> None:
    _count_slices(_one_band(block), 1, bins, counts, by_level=False)


def _count_slices(block: Block, images: int, bins: Bins, counts: Array, by_level: bool) -> None:
    slices = ceil_div(bins.size, attribute("MaxSharedMemoryPerBlockOptin") // 4)
    length, size = ceil_div(bins.size, slices), block.pixels.size // images
    blocks = blocks_for(size, images * slices, _SLICE_THREADS, least_runs=4)
    kernel = Kernel("count", "count_slices", block, _SLICE_THREADS, BY_LEVEL=by_level)
    binning = bins.size, length, float(bins.low), float(bins.width)
    kernel(
        images * blocks * slices, *block, size, blocks, *binning, counts, shared_bytes=4 * length
    )


def count_buckets(block: Block, band: int, keys: tuple[int, int, int], table: Array) -> None:
    size = block.pixels.size // block.pixels.shape[2]
    if block.pixels.shape[2] > 4:  # one kernel for all such bands, not one for each
        block, band = (
            Block(cupy.ascontiguousarray(block.pixels[..., band : band + 1]), block.valid),
            0,
        )
    kernel = Kernel("count", "count_buckets", block, _BUCKET_THREADS, BAND=band)
    blocks = blocks_for(size, threads=_BUCKET_THREADS, least_runs=4)
    kernel(blocks, *block, size, *map(np.uint64, keys), table)


class _ColorCounter:
    """The table stays on the device; only the colours that occur come back."""

    def __init__(self) -> None:
        self._table = cupy.zeros(COLORS, np.uint32)

    def add(self, block: Block) -> None:
        size = block.pixels.size // 3
        Kernel("count", "count_colors", block)(blocks_for(size), *block, size, self._table)

    def collect(self) -> tuple[HostArray, HostArray]:
        codes = cupy.flatnonzero(self._table)  # synchronises
        return download(codes.astype(np.uint32)), download(self._table[codes].astype(np.int64))


def color_counter(pixels: int, correlated: bool) -> _ColorCounter:
    return _ColorCounter()

"""How a mosaic is cut into tasks, and how much memory those take."""

import math
from dataclasses import replace

from gpuhist.core.blocks import Window, ceil_div
from gpuhist.io.read.ahead import READERS
from gpuhist.io.read.source import Raster, Source

LARGEST_TASK = 1 << 27  # pixels
MOST_DECODED = 1.3  # times the source, in one pass
_TASK_COST = 1 << 22  # setting up and merging a task, in pixels
_UNEVENNESS = 0.05  # how much longer the slowest task of a round takes
_MANY_BLOCKS = 128
_WIDEST_STRIPE = 1 << 15


def task_bytes(raster: Raster) -> int:
    """A generous bound on one task's memory."""
    rows, columns = raster.block_shape
    one_block = rows * columns * (4 * raster.pixel_bytes + 10)
    # Counting holds the table of colours; writing, a few copies of a stripe.
    stripe = max(columns, min(raster.shape[1], _WIDEST_STRIPE)) * (1024 + 2 * rows) * 2
    ahead = READERS * 5 * rows * columns * raster.pixel_bytes * raster.reads_ahead
    return one_block + max(100 * 10**6, stripe) + raster.reader_bytes + ahead


def with_large_blocks(raster: Raster, workers: int, room: int) -> Raster:
    """Threads take turns at each block's Python, so a large file is read in fewer, larger ones:
    as far as that leaves enough to share out, and `room` holds a task for each thread."""
    for factor in () if raster.reads_ahead else (4, 2):
        larger = replace(raster, block_factor=factor)
        enough = max(_MANY_BLOCKS, 8 * workers) * math.prod(larger.block_shape)
        if raster.window.size >= enough and workers * task_bytes(larger) <= room:
            return larger
    return raster


def task_shape(
    raster: Raster, workers: int, tile: int = 1, halo: int = 0, largest: int = LARGEST_TASK
) -> tuple[int, int]:
    """The window that finishes a pass soonest. Its sides are multiples of `tile`, and it
    decodes whole chunks as far as `halo` pixels around itself."""
    units = [_unit(side, tile) for side in raster.block_shape]
    if raster.shape[0] <= units[0] and raster.shape[1] <= units[1]:
        return units[0], units[1]
    down, across = (
        _splits(size, unit, min(chunk, size), halo, workers)
        for size, unit, chunk in zip(raster.shape, units, raster.chunk, strict=True)
    )

    def cost(choice: tuple[tuple[int, int, float], ...]) -> tuple[float, ...]:
        (rows, row_parts, row_excess), (columns, column_parts, column_excess) = choice
        tasks, excess = row_parts * column_parts, row_excess * column_excess
        rounds = math.ceil(tasks / workers) + _UNEVENNESS * (workers > 1)
        too_large, too_wide = max(rows * columns, largest), max(columns, _WIDEST_STRIPE)
        # Decoding much twice is worth it only to keep workers busy that would be idle.
        wasteful = excess > MOST_DECODED and (tasks > workers or rows * columns < _TASK_COST)
        duration = rounds * (rows * columns * excess + _TASK_COST)
        return too_large, too_wide, wasteful, duration, -columns

    (rows, _, _), (columns, _, _) = min(((y, x) for y in down for x in across), key=cost)
    return rows, columns


def task_windows(source: Source, shape: tuple[int, int], tile: int = 1) -> list[Window]:
    """Windows of at most `shape` that hold all of a source's pixels, and little empty space."""
    raster = source.raster
    windows = raster.window.split(*shape)
    if not raster.masked:  # so it has no gaps
        return windows
    units = _unit(raster.block_shape[0], tile), _unit(raster.block_shape[1], tile)
    return [part for window in windows for part in _occupied(source, window, units)]


def _occupied(source: Source, window: Window, units: tuple[int, int]) -> list[Window]:
    """The window, or those of its halves' parts that hold pixels, if they are less work."""
    if not source.overlaps(window):
        return []
    down, across = (math.ceil(size / unit) for size, unit in zip(window.shape, units, strict=True))
    if window.size <= _TASK_COST or down == across == 1:
        return [window]
    if down > 1 and (across == 1 or window.shape[0] >= window.shape[1]):
        middle = window.top + down // 2 * units[0]
        halves = window._replace(bottom=middle), window._replace(top=middle)
    else:
        middle = window.left + across // 2 * units[1]
        halves = window._replace(right=middle), window._replace(left=middle)
    parts = [part for half in halves for part in _occupied(source, half, units)]
    saved = window.size - sum(part.size for part in parts)
    return parts if saved > _TASK_COST * (len(parts) - 1) else [window]


def _unit(side: int, tile: int) -> int:
    common = math.lcm(side, tile)
    return common if common <= 2 * max(side, tile) else ceil_div(side, tile) * tile


def _splits(
    size: int, unit: int, chunk: int, halo: int, workers: int
) -> list[tuple[int, int, float]]:
    """Ways to cut one axis: the length, the number of parts, and how much more they decode."""
    units = ceil_div(size, unit)
    counts = {*range(1, 9), workers, 2 * workers, *(round(1.2**power) for power in range(12, 80))}
    lengths = {ceil_div(units, count) * unit for count in counts} | {unit}
    splits = []
    for length in sorted(lengths):
        parts = ceil_div(size, length)
        aligned = 2 * ceil_div(halo, chunk) * chunk
        each_seam = aligned if length % chunk == 0 else chunk + 2 * halo
        splits.append((length, parts, 1 + (parts - 1) * each_seam / size))
    return splits

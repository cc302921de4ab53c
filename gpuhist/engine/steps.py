"""What one task does in each pass of a fit. The results of tasks add."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuhist.backends import Backend
from gpuhist.backends.tallies import (
    BUCKET_BITS,
    Buckets,
    Counts,
    Extent,
    Moments,
    Probe,
    Several,
    from_keys,
)
from gpuhist.core.blocks import Block, HostArray
from gpuhist.core.rules import Bins, Fences, Load, Projection, has_levels
from gpuhist.engine.labeller import Content, Labeller
from gpuhist.io.meaning.validity import inside


class Share(NamedTuple):
    """One task's blocks, and their number of pixels."""

    backend: Backend
    blocks: Iterable[Load]
    pixels: int


type Step[T] = Callable[[Share], T]

_COUNTER_LIMIT = 1 << 31  # a GPU counts colours in 32 bits


def _without_outliers(load: Load, fences: Fences | None) -> Block:
    block = load(None)
    return Block(block.pixels, inside(block, fences))


def _valid_count(backend: Backend, block: Block) -> int:
    rows, columns, _ = block.pixels.shape
    return int(rows * columns if block.valid is None else backend.xp.count_nonzero(block.valid))


def _projected(
    backend: Backend, load: Load, projection: Projection | None, fences: Fences | None
) -> tuple[Block, int]:
    """A block's projected pixels with the outliers made invalid, and the number of those."""
    if fences is None:
        return load(projection), 0
    judged = load(projection if fences.projected else None)
    values = judged if fences.projected or projection is None else load(projection)
    block = Block(values.pixels, inside(judged, fences))
    return block, _valid_count(backend, judged) - _valid_count(backend, block)


def _sum(parts: Iterable[Any]) -> Any:
    iterator = iter(parts)
    return sum(iterator, next(iterator))


def moments(share: Share, origin: HostArray, products: bool, fences: Fences | None) -> Moments:
    blocks = (_without_outliers(load, fences) for load in share.blocks)
    total: Moments = _sum(Moments.of(*share.backend.moments(b, origin, products)) for b in blocks)
    return total


def class_moments(share: Share, labeller: Labeller, fences: Fences | None) -> Several[Moments]:
    def of_block(load: Load) -> Several[Moments]:
        block = _without_outliers(load, fences)
        labels = labeller.render(share.backend, load).pixels[..., 0]
        if block.valid is not None:
            labels *= block.valid
        found = zip(*share.backend.class_sums(block.pixels, labels, labeller.greatest), strict=True)
        return Several(Moments.of(count, sums, np.zeros(0)) for count, sums in found)

    total: Several[Moments] = _sum(map(of_block, share.blocks))
    return total


def square_range(share: Share, center: Sequence[float], fences: Fences | None) -> Extent:
    blocks = (_without_outliers(load, fences) for load in share.blocks)
    return sum((Extent(*share.backend.square_range(b, center)) for b in blocks), Extent())


def value_ranges(share: Share, projection: Projection, fences: Fences | None) -> Several[Extent]:
    def of_block(load: Load) -> Several[Extent]:
        block, _ = _projected(share.backend, load, projection, fences)
        ends = np.array(share.backend.value_range(block))
        if np.isnan(ends).any():  # it would be lost in the next comparison
            ends[:] = [[-np.inf], [np.inf]]
        return Several(map(Extent, *(ends + 0.0).tolist()))

    total: Several[Extent] = _sum(map(of_block, share.blocks))
    return total


def count_bands(share: Share, bands: int, bins: Bins) -> Counts:
    """A row of counts for each band of levels."""
    counts = share.backend.xp.zeros((bands, bins.size), np.int64)
    for load in share.blocks:
        share.backend.count_bands(load(None), counts)
    return Counts(share.backend.download(counts))


def count_buckets(
    share: Share, projection: Projection | None, probes: Sequence[Probe]
) -> Several[Buckets]:
    backend = share.backend
    tables = [backend.xp.zeros((1 << BUCKET_BITS, 3), np.uint64) for _ in probes]
    keys = [probe.keys() for probe in probes]
    for load in share.blocks:
        block = load(projection)
        for probe, limits, table in zip(probes, keys, tables, strict=True):
            backend.count_buckets(block, probe.band, limits, table)

    def buckets(table: HostArray) -> Buckets:
        numbers = backend.xp.flatnonzero(table[:, 0] != 0)
        counts, inverted, greatest = backend.download(table[numbers]).T
        lows, highs = from_keys(~inverted), from_keys(greatest)
        return Buckets(backend.download(numbers), counts.astype(np.int64), lows, highs)

    return Several(map(buckets, tables))


def count(share: Share, projection: Projection | None, bins: Bins, fences: Fences | None) -> Counts:
    """Count values into bins. Several bands of levels are pooled."""
    backend, strays = share.backend, 0
    counts = backend.xp.zeros((1, bins.size), np.int64)
    for load in share.blocks:
        (values, valid), left_out = _projected(backend, load, projection, fences)
        strays += left_out
        if valid is not None and values.shape[2] > 1:
            valid = backend.xp.repeat(valid, values.shape[2], axis=1)
        if has_levels(values.dtype) and bins == Bins.of_levels(values.dtype):
            backend.count_levels(Block(values, valid), counts)
        else:
            backend.count_bins(Block(values, valid), bins, counts[0])
    return Counts(backend.download(counts[0]), None, strays)


def count_colors(share: Share, projection: Projection | None, fences: Fences | None) -> Counts:
    backend, correlated = share.backend, projection is None or projection.keeps_bands
    parts: list[Counts] = []
    counter, held, strays = backend.color_counter(share.pixels, correlated), 0, 0
    for load in share.blocks:
        block, left_out = _projected(backend, load, projection, fences)
        if held > _COUNTER_LIMIT:
            codes, counts = counter.collect()
            parts = [sum(parts, Counts(counts, codes))]
            counter, held = backend.color_counter(share.pixels, correlated), 0
        counter.add(block)
        held += block.pixels.size // 3
        strays += left_out
    codes, counts = counter.collect()
    return sum(parts, Counts(counts, codes, strays))


def render_each(content: Content, share: Share) -> list[HostArray]:
    """The loops of a map, with each block as an image of its own, for a trial."""
    backend, maps = share.backend, []
    for load in share.blocks:
        block = content.render(backend, load)
        if isinstance(content, Labeller) and content.radius:
            block = content.smooth(backend, block, block.window)
        maps.append(backend.download(block.pixels))
    return maps

"""The range of values, without the few that lie so far out that they would spoil a fit."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import Any, NamedTuple

import numpy as np

from gpuhist.backends.tallies import Buckets, Probe
from gpuhist.core.blocks import Array
from gpuhist.core.rules import Fences, Projection, as_matrix
from gpuhist.engine.scans.base import Scan
from gpuhist.errors import InputError

_RICH = 16  # distinct values
_SPREADS = 10
_TAIL = 1000  # one value in this many lies beyond each quantile


class Ranges(NamedTuple):
    """Of each band or output. There are `fences` only if some value lies beyond them."""

    lows: tuple[float, ...]
    highs: tuple[float, ...]
    fences: Fences | None = None
    integers: bool = False  # whether all values are whole; known for those up to 255


def find_ranges(scan: Scan, projection: Projection | None, clip: bool) -> Ranges:
    return ranges_of(bucket_bands(scan, projection, clip), clip, projected=projection is not None)


def projected_ranges(scan: Scan, projection: Projection, fences: Fences | None) -> Ranges:
    """Of the pixels within `fences`, which an earlier pass found."""
    lows, highs = zip(*map(astuple, scan.value_ranges(projection, fences)), strict=True)
    _require_finite(scan, [lows, highs])
    return Ranges(lows, highs, fences)


def _require_finite(scan: Scan, ends: Any) -> None:
    if not np.isfinite(ends).all():
        raise InputError(f"the values of {scan.name} overflow float64; declare its `nodata`")


def bucket_bands(scan: Scan, projection: Projection | None, clip: bool) -> list[Buckets]:
    """One pass, and more only while it is unclear which side of a fence some value lies on."""
    outputs = range(projection.outputs if projection else scan.bands)
    found = list(scan.count_buckets(projection, [Probe(band) for band in outputs]))
    while clip and (probes := [p for band in outputs for p in _unresolved(band, found[band])]):
        for probe, finer in zip(probes, scan.count_buckets(projection, probes), strict=True):
            found[probe.band] = _spliced(found[probe.band], finer)
    _require_finite(scan, ranges_of(found, clip)[:2])
    return found


def exposed(buckets: Buckets) -> Buckets:
    """The values that set the scale of colour: those within one spread of the quantiles. The
    highest may be saturation, however many pixels hold it, so it has no say in the quantiles."""
    if len(buckets.counts) < _RICH:
        return buckets
    lower, upper = _quantile_buckets(buckets.part(np.s_[:-1]))
    low, high = buckets.lows[lower], buckets.highs[upper]
    near = (buckets.lows >= 2 * low - high) & (buckets.highs <= 2 * high - low)
    return buckets.part(near) if high > low else buckets


def without_far_levels(counts: Array, k: int, xp: Any) -> Array:
    """Rows of counts of 16-bit levels without their outliers, unless too few levels would be left.
    On a GPU, this does not synchronise."""
    ends = xp.cumsum(counts, axis=1)
    last = ends[:, -1:] - 1
    low, high = (
        (ends <= rank).sum(axis=1, keepdims=True) for rank in (last // _TAIL, last - last // _TAIL)
    )
    levels, reach = xp.arange(counts.shape[1])[None], (high - low) * _SPREADS
    kept = counts * ((levels >= low - reach) & (levels <= high + reach))
    return xp.where((kept != 0).sum(axis=1, keepdims=True) >= max(k, _RICH), kept, counts)


def ranges_of(found: Sequence[Buckets], clip: bool, projected: bool = False) -> Ranges:
    outer = [_fences(buckets)[0] if clip else (-np.inf, np.inf) for buckets in found]
    kept = [
        (b.lows >= low) & (b.highs <= high) for b, (low, high) in zip(found, outer, strict=True)
    ]
    inliers = [(b.lows[keep], b.highs[keep]) for b, keep in zip(found, kept, strict=True)]
    lows, highs = as_matrix(np.nan_to_num(outer).T)  # finite, to be stored as JSON
    return Ranges(
        tuple(float(least[0]) for least, _ in inliers),
        tuple(float(greatest[-1]) for _, greatest in inliers),
        None if all(keep.all() for keep in kept) else Fences(lows, highs, projected),
        all((least == greatest).all() and not (least % 1).any() for least, greatest in inliers),
    )


def _quantile_buckets(buckets: Buckets) -> list[int]:
    ends = np.cumsum(buckets.counts)
    last = int(ends[-1]) - 1
    return list(np.searchsorted(ends, [last // _TAIL, last - last // _TAIL], side="right"))


def _fences(buckets: Buckets) -> tuple[tuple[float, float], tuple[float, float]]:
    """The outermost and innermost places of the fences, given each quantile's bucket."""
    lower, upper = _quantile_buckets(buckets)
    low, high = float(buckets.lows[lower]), float(buckets.highs[upper])
    if low == high:
        return (-np.inf, np.inf), (-np.inf, np.inf)
    outer = low - _SPREADS * (high - low), high + _SPREADS * (high - low)
    low, high = float(buckets.highs[lower]), float(buckets.lows[upper])
    spread = max(0.0, high - low)
    return outer, (low - _SPREADS * spread, high + _SPREADS * spread)


def _unresolved(band: int, buckets: Buckets) -> list[Probe]:
    """The buckets to split, if any value may lie on either side of a fence."""
    (outer, inner), lows, highs = _fences(buckets), buckets.lows, buckets.highs
    surely_in = (lows >= inner[0]) & (highs <= inner[1])
    if (surely_in | (highs < outer[0]) | (lows > outer[1])).all():
        return []
    astride = ((lows < outer[0]) & (highs >= outer[0])) | ((lows <= outer[1]) & (highs > outer[1]))
    split = sorted({*_quantile_buckets(buckets), *np.flatnonzero(astride)})
    return [Probe(band, lows[i], highs[i]) for i in split if lows[i] < highs[i]]


def _spliced(buckets: Buckets, finer: Buckets) -> Buckets:
    at = int(np.searchsorted(buckets.lows, finer.lows[0]))
    pairs = zip(vars(buckets).values(), vars(finer).values(), strict=True)
    return Buckets(*(np.concatenate([old[:at], new, old[at + 1 :]]) for old, new in pairs))

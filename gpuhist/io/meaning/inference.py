"""The few rules for what an image shows unmistakably and does not declare."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpuhist.core.blocks import Block, HostArray, Window
from gpuhist.io.meaning.sampling import ENOUGH, valid_pixels

Look = Callable[[Sequence[Window]], Iterable[Block]]  # stored pixels of windows, on the host

_LOW_FILLS = (-999, -9999, -32767, -32768, -99999, -999999, 1 - 2**31, -(2**31))
FILLS = (*_LOW_FILLS, 32767, 65535, 99999, 2**31 - 1, 2**32 - 1)
HUGE = 1e18  # beyond this lie the ends of the float and 64-bit types, 1e20, and NetCDF's 1e37
_RICH = 16  # distinct values

_STOPS, _RUN = 16, 8  # places along each side that are tested for a border, and their length
_LEAST_STOPS = {"black": 4, "white": 14}  # roofs and snow are white, and little is pure black
_LEAST_STEP = 0.03  # of the spread
_ALPHA_SHARE, _SOFT_ALPHA_SHARE = 0.85, 0.6


class Finding(NamedTuple):
    """Nodata that was inferred: a "fill" value, or that of a "black" or "white" border."""

    kind: str
    value: float
    image: str


def is_customary(values: HostArray) -> HostArray:
    wide = values.astype(np.float64)
    return np.asarray(np.isin(wide, FILLS) | (np.abs(wide) >= HUGE))


def ordinary_ranges(looks: Iterable[Sequence[Window]], look: Look) -> HostArray:
    """For each band, the least and greatest value that is too near the rest to be a fill.

    `look` gives NaN for a band's nodata.
    """
    for windows in looks:
        pixels = valid_pixels(look(windows))
        if (np.isfinite(pixels) & ~is_customary(pixels)).sum(axis=0).max() >= ENOUGH:
            break
    return np.array([_ordinary_range(band[np.isfinite(band)]) for band in pixels.T])


def _ordinary_range(band: HostArray) -> tuple[float, float]:
    customary = is_customary(band)
    values = band[~customary]
    if len(np.unique(band[customary])) >= _RICH:  # the data themselves are huge
        return -np.inf, np.inf
    if not len(values):  # a tile of nothing but fill
        return 0.0, 0.0
    if len(np.unique(values)) < _RICH:
        return -np.inf, np.inf
    low, high = np.quantile(values, [0.01, 0.99])
    spread = high - low
    # A high value may be a true saturation, so it must lie further out.
    return float(values.min() - spread / 2), float(values.max() + 2 * spread)


def borders(
    shape: tuple[int, int],
    dtype: np.dtype,
    looks: Callable[[], Iterable[Sequence[Window]]],
    look: Look,
) -> dict[str, int]:
    """The solid black or white that takes in a corner and a good part of the edge."""
    if min(shape) < 2 * _RUN:
        return {}
    values = {"black": 0, "white": int(np.iinfo(dtype).max)} if dtype.kind == "u" else {"black": 0}

    def solid(stops: int) -> dict[str, int]:
        seen = np.array([block.pixels.ravel() for block in look(_edge_runs(shape, stops))])
        return {kind: int((seen == value).all(axis=1).sum()) for kind, value in values.items()}

    at_corners = solid(2)
    if not any(at_corners.values()):
        return {}
    along_edges = solid(_STOPS)
    return {
        kind: value
        for kind, value in values.items()
        if at_corners[kind]
        and along_edges[kind] >= _LEAST_STOPS[kind]
        and _stands_apart(value, looks(), look)
    }


@lru_cache(maxsize=8)
def _edge_runs(shape: tuple[int, int], stops: int) -> list[Window]:
    rows, columns = (np.linspace(0, size - _RUN, stops).astype(int).tolist() for size in shape)
    runs = [Window(y, x, y + 1, x + _RUN) for y in (0, shape[0] - 1) for x in columns]
    return sorted(runs + [Window(y, x, y + _RUN, x + 1) for x in (0, shape[1] - 1) for y in rows])


def _stands_apart(value: int, looks: Iterable[Sequence[Window]], look: Look) -> bool:
    """Neither one colour of two, as in a drawing, nor where one band fades out, as at a coast."""
    for windows in looks:
        blocks = list(look(windows))
        pixels = valid_pixels(blocks)
        others = pixels[(pixels != value).any(axis=1) & np.isfinite(pixels).all(axis=1)]
        steps = _steps_from(value, blocks) if pixels.shape[1] == 1 else None
        if len(others) >= ENOUGH and (steps is None or len(steps)):
            break
    if not len(others):
        return True
    if (others == others[0]).all():
        return False
    if steps is None or not len(steps):
        return True
    low, high = np.quantile(others.astype(np.float64), [0.01, 0.99])
    return bool(np.median(steps) > _LEAST_STEP * (high - low))


def _steps_from(value: int, blocks: Sequence[Block]) -> HostArray:
    """How far from `value` the pixels are that lie next to it."""
    steps = []
    for block in blocks:
        away = np.abs(block.pixels[..., 0].astype(np.float64) - value)
        for first, second in ((away[1:], away[:-1]), (away[:, 1:], away[:, :-1])):
            step = (first + second)[(first == 0) != (second == 0)]
            steps.append(step[np.isfinite(step)])
    return np.concatenate(steps)


def looks_like_alpha(values: HostArray) -> bool:
    """Nearly all 0 or full; or with soft edges, mostly so and with plenty of both."""
    if not len(values):
        return True
    clear, full = (values == 0).mean(), ((values == values.max()) & (values != 0)).mean()
    return bool(clear + full >= (_SOFT_ALPHA_SHARE if min(clear, full) >= 0.1 else _ALPHA_SHARE))


def described(findings: Iterable[Finding]) -> str | None:
    """One note for all that was inferred."""
    images: dict[str, list[str]] = {}
    for kind, value, image in sorted(findings):
        what = f"the fill value {value:.10g}" if kind == "fill" else f"a {kind} border ({value})"
        images.setdefault(what, []).append(image)
    parts = [
        f"{what} in {names[0]}" + (f" and {len(names) - 1} more" if names[1:] else "")
        for what, names in images.items()
    ]
    if not parts:
        return None
    return f"Taken as nodata, though not declared: {'; '.join(parts)}. `nodata='none'` undoes this"

"""The colours in which classes and previews are shown."""

from collections.abc import Sequence

import numpy as np

from gpuhist.core.blocks import Block, HostArray
from gpuhist.engine.labeller import Labeller
from gpuhist.engine.preview import Preview
from gpuhist.engine.scans.array_paths import WholeArrayScan
from gpuhist.solvers.color import sum_classes

_TOLD_APART = 16  # levels of red, green or blue
_RAMP = np.array([(38, 42, 94), (40, 104, 142), (48, 163, 132), (158, 208, 84), (250, 232, 120)])


def ramp(k: int) -> HostArray:
    """Dark to light, for classes that have no colour of their own."""
    places = np.linspace(0, len(_RAMP) - 1, k)
    return (
        np.array([np.interp(places, range(len(_RAMP)), band) for band in _RAMP.T])
        .T.round()
        .astype(np.uint8)
    )


def mean_colors(labeller: Labeller, previews: Sequence[Preview], otherwise: HostArray) -> HostArray:
    """Each class's mean colour in the previews, as far as they have colour and show the class."""
    colors, colored = otherwise.copy(), [preview for preview in previews if preview.has_colors]
    if not colored:
        return colors
    used, rgb, valid = (
        _in_one_row([getattr(preview, name) for preview in colored])
        for name in ("used", "colors", "valid")
    )
    labels = WholeArrayScan.of(Block(used, valid), threads=1).render(labeller)
    sums = np.zeros((256, 4), np.int64)
    sum_classes(to_display(rgb, valid)[0], valid[0], labels[0], sums)
    sums = sums[sorted(set(labeller.labels or range(1, len(colors) + 1)))]
    totals, sizes = sums[:, :3], sums[:, 3]
    colors[sizes > 0] = (totals[sizes > 0] / sizes[sizes > 0, None]).round()
    return colors


def _in_one_row(images: Sequence[HostArray]) -> HostArray:
    return np.hstack([image.reshape(1, -1, *image.shape[2:]) for image in images])


def to_display(values: HostArray, valid: HostArray | None = None) -> HostArray:
    """8-bit values as they are; wider ones stretched, with one scale for all bands."""
    if values.dtype == np.uint8:
        return values
    finite = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
    judged = finite if valid is None else finite[valid]
    if not judged.size:
        return np.zeros(values.shape, np.uint8)
    low, high = np.quantile(judged, [0.001, 0.999], method="nearest")
    if low >= 0 and high <= 255 and values.shape[-1] == 3 and not (judged % 1).any():
        low, high = 0, 255
    elif 0 < low <= high / 2 and values.shape[-1] == 3:
        low = 0
    return np.asarray(
        ((finite.clip(low, high) - low) / (high - low or 1) * 255).round().astype(np.uint8)
    )


def look_alike(colors: HostArray) -> bool:
    """Mean colours may: with `distance`, each class mixes darker and lighter pixels."""
    apart = np.abs(colors[:, None].astype(int) - colors).max(axis=2)
    close = apart[np.triu_indices(len(colors), 1)] < _TOLD_APART
    return bool(close.any()) and not np.array_equal(colors, ramp(len(colors)))

"""The colours in which classes and previews are shown."""

from collections.abc import Sequence

import numpy as np

from gpuhist.blocks import HostArray
from gpuhist.engine.arrays import ArrayScan
from gpuhist.engine.preview import Preview
from gpuhist.io.validity import Selection
from gpuhist.model import Model

_RAMP = np.array([(38, 42, 94), (40, 104, 142), (48, 163, 132), (158, 208, 84), (250, 232, 120)])


def ramp(k: int) -> HostArray:
    """Dark to light, for classes that have no colour of their own."""
    places = np.linspace(0, len(_RAMP) - 1, k)
    return (
        np.array([np.interp(places, range(len(_RAMP)), band) for band in _RAMP.T])
        .T.round()
        .astype(np.uint8)
    )


def own_colors(model: Model) -> HostArray:
    """What a model alone can tell."""
    if model.colors is not None:
        return model.colors
    if model.space and not model.binning.scale.projection:
        return np.asarray(model.centers.round().astype(np.uint8))
    return ramp(model.k)


def mean_colors(model: Model, previews: Sequence[Preview]) -> HostArray:
    """Each class's mean colour in the previews, where the images have colour."""
    colors = own_colors(model).copy()
    exact = model.space and all(preview.shows_only_rgb8 for preview in previews)
    seen = (
        [(p.used[p.valid], rgb[p.valid]) for p in previews if (rgb := p.colors) is not None]
        if not exact
        else []
    )
    if not sum(len(used) for used, _ in seen):
        return colors
    used, rgb = (np.concatenate(parts) for parts in zip(*seen, strict=True))
    scan = ArrayScan(used[None], None, Selection(tuple(range(used.shape[1]))), threads=1)
    labels = scan.label(model.labeller())[0].astype(np.intp)
    sizes = np.bincount(labels, minlength=model.k + 1)[1:]
    sums = np.array([np.bincount(labels, band, model.k + 1)[1:] for band in to_display(rgb).T]).T
    colors[sizes > 0] = (sums[sizes > 0] / sizes[sizes > 0, None]).round()
    return colors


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

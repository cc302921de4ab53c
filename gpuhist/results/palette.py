"""The colours in which classes and previews are shown."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from types import MappingProxyType

import numpy as np

from gpuhist import backends
from gpuhist.core.blocks import Block, HostArray
from gpuhist.core.colors import UNIT, from_codes, lab_tables
from gpuhist.engine.labeller import Labeller
from gpuhist.engine.preview import Preview
from gpuhist.solvers.color import sum_classes
from gpuhist.solvers.spacing import spaced

# Each is lighter than the last and of another hue, so that dark classes differ too.
_RAMP = from_codes(np.array([0x30121C, 0x2A5ADC, 0x1EAA6E, 0xF5A028, 0xFFF5B4]))
_FIRST_DISTINCT = from_codes(
    np.array([0x1F64C8, 0xF5A01E, 0x289646, 0xD22837, 0xF0EBAA, 0x3C2346, 0x69D2E6, 0xE678C8])
)
_STEPS = 4  # to a unit of CIELAB. Whole steps keep distances exact in float32, on any machine.
_WIDEST_GAP = 32  # in CIELAB: small patches need far more than large ones to be told apart
_GAP_OF_ONE = 72  # over the cube root of k, this is a gap that sRGB has room for
_TO_LAB = np.array([[0, 116, 0], [500, -500, 0], [0, 200, -200]])
_ENOUGH_PIXELS, _ENOUGH_OF_A_CLASS = 16_384, 100


def chosen(
    means: HostArray | None,
    k: int,
    name: str | None,
    fixed: Mapping[int, Sequence[int]] = MappingProxyType({}),
) -> HostArray:
    """The classes' colours as uint8 `(k, 3)`. Those in `fixed`, by place, stay as they are."""
    if name == "distinct":
        colors = _distinct(k).copy()
    else:
        colors = _ramp(k) if means is None else means.round().astype(np.uint8)
    for place, color in fixed.items():
        colors[place] = color
    return colors if name else _moved_apart(colors, list(fixed))


def _ramp(k: int) -> HostArray:
    """Dark to light, for classes that have no colour of their own."""
    return _between(np.linspace(0, len(_RAMP) - 1, k), np.arange(len(_RAMP)), _RAMP)


def _between(places: HostArray, known: HostArray, colors: HostArray) -> HostArray:
    bands = [np.interp(places, known, band) for band in colors.T]
    return np.column_stack(bands).round().astype(np.uint8)


@cache
def _distinct(k: int) -> HostArray:
    """After the first few, each is the colour farthest from all before it, and from white."""
    choices, points = _choices()
    colors = list(_FIRST_DISTINCT[:k])
    room = np.full(len(choices), np.inf, np.float32)
    for point in _lab(np.array([*colors, (255, 255, 255), (0, 0, 0)])).T:
        np.minimum(room, np.square(points.T - point).sum(axis=1), out=room)
    while len(colors) < k:
        best = room.argmax()
        colors.append(choices[best])
        np.minimum(room, np.square(points.T - points[:, best]).sum(axis=1), out=room)
    return np.array(colors)


def _moved_apart(colors: HostArray, fixed: list[int]) -> HostArray:
    """Colours that are too close give way to one another. Then each takes the nearest
    colour that has room around it, which also keeps it within sRGB."""
    gap = round(min(_WIDEST_GAP, _GAP_OF_ONE / len(colors) ** (1 / 3)) * _STEPS)
    (choices, points), movable = _choices(), np.ones(len(colors), bool)
    movable[fixed] = False
    picks = spaced(np.concatenate([_lab(colors), points], axis=1), movable, gap)
    return np.asarray(np.concatenate([colors, choices])[picks])


@cache
def _choices() -> tuple[HostArray, HostArray]:
    """A grid through sRGB, and its points in CIELAB."""
    colors = np.indices((16, 16, 16), np.uint8).reshape(3, -1).T * np.uint8(17)
    return np.ascontiguousarray(colors), _lab(colors)


def _lab(colors: HostArray) -> HostArray:
    """As `(3, colour)`."""
    light, root = lab_tables()
    packed = light[np.arange(3), colors].sum(axis=1).astype("<u8")
    roots = root[packed.view("<u2").reshape(-1, 4)[:, :3]].astype(np.int64)
    return np.ascontiguousarray(_TO_LAB @ roots.T * _STEPS // (500 * UNIT), np.float32)


def mean_colors(
    previews: Sequence[Preview], labeller: Labeller, labels: Sequence[int]
) -> HostArray:
    """The mean colour of each of `labels`, in previews that have colour.

    A class that they do not show gets a colour between its neighbours'.
    """
    planes = [(preview.colors, preview.used, preview.valid) for preview in previews]
    pixels, cpu = sum(preview.valid.size for preview in previews), backends.load("cpu")
    # A few rows are enough, unless a class is rare. An odd step does not keep time with tiles.
    for step in dict.fromkeys((pixels // _ENOUGH_PIXELS | 1, 1)):
        rgb, used, valid = (_in_one_row(images, step) for images in zip(*planes, strict=True))
        load = partial(backends.brought, Block(used[None], valid[None]), cpu)
        classes, sums = labeller.render(cpu, load).pixels.ravel(), np.zeros((256, 4), np.int64)
        sum_classes(to_display(rgb, valid), valid, classes, sums)
        totals, sizes = sums[list(labels), :3], sums[list(labels), 3]
        if sizes.min() >= _ENOUGH_OF_A_CLASS:
            break
    if not (seen := np.flatnonzero(sizes)).size:
        return _ramp(len(labels))
    return _between(np.arange(len(labels)), seen, totals[seen] / sizes[seen, None])


def displayed(centers: HostArray, preview: Preview) -> HostArray | None:
    """Values of the bands in use as the preview would show them, if those bands have colour."""
    if (rgb := preview.colors_of(centers)) is None:
        return None
    return to_display(np.vstack([preview.colors[preview.valid], rgb]))[-len(rgb) :]


def _in_one_row(images: Sequence[HostArray], step: int) -> HostArray:
    return np.concatenate([image[::step].reshape(-1, *image.shape[2:]) for image in images])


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

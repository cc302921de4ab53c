"""Pictures of an image and its classes, as data URLs."""

import base64
import io
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from gpuhist.core.blocks import HostArray
from gpuhist.io.meaning.bands import RGB, Bands, color_bands, words

_STRETCH = (0.02, 0.98)
_VEIL = 232  # the opacity of what hides the other classes
_NANOMETRES = (650, 550, 470)
_WAVELENGTH = re.compile(r"(\d+(?:\.\d+)?)\s*(nm|nanom|um|µm|microm)", re.IGNORECASE)


class Composite(NamedTuple):
    """`places` are those of its bands among the pixels': red, green and blue, or a gray one."""

    rgb: HostArray
    places: tuple[int, ...]
    kind: str
    is_stretched: bool


def composite(pixels: HostArray, valid: HostArray, bands: Bands, is_photo: bool) -> Composite:
    """A photo, which is 8-bit colour and no more, is shown as it is."""
    places, kind = _shown_bands(pixels, valid, bands)
    if is_photo and kind == "true colour":
        return Composite(pixels[..., places], places, kind, is_stretched=False)
    planes = np.dstack([_stretched(pixels[..., place], valid) for place in places])
    return Composite(np.broadcast_to(planes, (*valid.shape, 3)), places, kind, is_stretched=True)


def _shown_bands(pixels: HostArray, valid: HostArray, bands: Bands) -> tuple[tuple[int, ...], str]:
    roles = tuple(band.role for band in bands)
    if places := color_bands(roles) or _visible([band.name for band in bands]):
        return places, "true colour"
    if {"nir", *RGB[:2]} <= set(roles):
        return tuple(map(roles.index, ("nir", *RGB[:2]))), "colour infrared"
    if len(bands) == 1:
        return (0,), "gray"
    if len(bands) <= 3:
        return (0, 1, len(bands) - 1), "false colour"
    # Bands usually go by wavelength, and those at the ends are the noisiest. Some are blank.
    varied = np.flatnonzero((pixels[valid] != pixels[valid][:1]).any(axis=0))
    varied = varied if len(varied) >= 3 else np.arange(len(bands))
    return tuple(int(varied[len(varied) * sixths // 6]) for sixths in (5, 3, 1)), "false colour"


def _visible(names: Sequence[str]) -> tuple[int, ...] | None:
    """Red, green and blue, by the wavelengths in bands' names or by Sentinel-2's numbers."""
    spelled = ["".join(words(name)) for name in names]
    if {"b8a", "b4", "b3", "b2"} <= set(spelled):
        return tuple(map(spelled.index, ("b4", "b3", "b2")))
    lengths = np.full(len(names), np.inf)
    for place, name in enumerate(names):
        if found := _WAVELENGTH.search(name):
            lengths[place] = float(found[1]) * (1 if found[2][0] in "nN" else 1000)
    misses = np.abs(lengths[:, None] - _NANOMETRES)
    return tuple(misses.argmin(axis=0).tolist()) if misses.min(axis=0).max() < 40 else None


def _stretched(plane: HostArray, valid: HostArray) -> HostArray:
    values = plane.astype(np.float64)
    judged = values[valid & np.isfinite(values)]
    if not judged.size:
        return np.zeros(plane.shape, np.uint8)
    low, high = np.quantile(judged, _STRETCH, method="nearest")
    if low == high:
        low, high = judged.min(), judged.max()
    shares = (np.nan_to_num(values.clip(low, high), nan=low) - low) / (high - low or 1)
    return np.asarray((shares * 255).round().astype(np.uint8))


def photo(rgb: HostArray, valid: HostArray) -> str:
    return _encoded(Image.fromarray(np.dstack([rgb, valid * np.uint8(255)])), "png")


def backdrop(rgb: HostArray, valid: HostArray) -> str:
    """What lies under each class's veil. The page holds it once."""
    return _encoded(Image.fromarray(np.where(valid[..., None], rgb, 128)), "jpeg", quality=85)


def class_map(labels: HostArray, numbers: Sequence[int], colors: HostArray) -> str:
    table = np.zeros((256, 4), np.uint8)
    table[list(numbers)] = np.column_stack([colors, np.full(len(colors), 255)])
    return _indexed(labels, table)


def veil(rgb: HostArray, inside: HostArray, step: int) -> str:
    """Hides all but one class: light around a dark one, and dark around a light one."""
    shade = 20 if inside.any() and rgb[inside].mean() > 120 else 255
    table = np.array([(shade, shade, shade, _VEIL), (0, 0, 0, 0)], np.uint8)
    return _indexed(inside[::step, ::step].astype(np.uint8), table)


def _indexed(entries: HostArray, table: HostArray) -> str:
    image = Image.fromarray(entries)
    image.putpalette(table[:, :3].tobytes())
    return _encoded(image, "png", transparency=table[:, 3].tobytes())


def _encoded(image: Image.Image, kind: str, **options: Any) -> str:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return data_url(file, kind)


def data_url(file: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"

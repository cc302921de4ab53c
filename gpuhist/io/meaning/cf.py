"""What the attributes of a Zarr array or a DataArray declare, by CF and as rioxarray keeps them."""

import base64
import struct
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from gpuhist.io.meaning.bands import RGB, Band, Bands, named_bands

_NODATA = ("_FillValue", "nodata", "missing_value", "fill_value")


def bands(
    count: int, dtype: np.dtype, attributes: Mapping[str, Any], labels: Any, literal: bool
) -> Bands:
    """`labels` is the coordinate along the bands, or None."""
    listed = [] if labels is None else _listed(np.asarray(labels[...]))
    each = partial(_each, attributes, listed or [0] * count)
    if labels is not None and labels.dtype.kind in "SUTO":
        names = [_text(name) for name in listed]
    else:
        names = [] if literal else each("long_name")
    found = named_bands(
        [_text(name or "") for name in names] if len(names) == count else [""] * count
    )
    if count == 4 and dtype == np.uint8 and not any(band.role for band in found):
        roles = (*RGB, "alpha")
        found = tuple(band._replace(role=role) for band, role in zip(found, roles, strict=True))
    if not attributes:
        return found

    declared = [attributes[key] for key in _NODATA if attributes.get(key) is not None]
    if literal or attributes.get("fill_value") == 0:
        declared = declared[:1]
    nodata = tuple(dict.fromkeys(_number(item) for value in declared for item in _listed(value)))
    found = tuple(band._replace(nodata=nodata) for band in found)
    return found if literal else _packed(found, attributes, each)


def _packed(found: Bands, attributes: Mapping[str, Any], each: Callable[[str], list[Any]]) -> Bands:
    def numbers(each_band: str, for_all: str, default: float) -> list[float]:
        listed = each(each_band)
        return [float(item) for item in listed or _listed(attributes.get(for_all, default))]

    scales, offsets = (
        np.resize(numbers(*keys), len(found)).tolist()
        for keys in (("scales", "scale_factor", 1.0), ("offsets", "add_offset", 0.0))
    )
    return tuple(
        Band(band.name, band.role, band.nodata, scale or 1.0, offset)
        for band, scale, offset in zip(found, scales, offsets, strict=True)
    )


def _listed(value: Any) -> list[Any]:
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, list | tuple) else [value]


def _each(attributes: Mapping[str, Any], numbers: list[Any], key: str) -> list[Any]:
    """An attribute's item for each band, or nothing. Choosing bands leaves rioxarray's lists as
    they were in the file, so they go by the bands' numbers, from 1."""
    items = [] if attributes.get(key) is None else _listed(attributes[key])
    if all(isinstance(number, int) and 0 < number <= len(items) for number in numbers):
        return [items[number - 1] for number in numbers]
    return items if len(items) == len(numbers) else []


def _text(name: object) -> str:
    return name.decode(errors="replace") if isinstance(name, bytes) else str(name)


def _number(value: Any) -> float:
    if isinstance(value, str) and len(value) == 12 and value.endswith("="):
        return float(struct.unpack("<d", base64.b64decode(value))[0])  # xarray, Zarr format 3
    return value if isinstance(value, int) else float(value)

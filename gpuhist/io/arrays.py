"""Arrays as users hold them: NumPy, masked, CuPy, Dask and xarray."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuhist.backends import holding, on_gpu
from gpuhist.errors import InputError, OptionError
from gpuhist.io.axes import find_axes
from gpuhist.io.inputs import names_files
from gpuhist.io.source import check_dtype
from gpuhist.io.validity import Roles, array_roles
from gpuhist.settings import Settings

_NODATA_ATTRIBUTES = ("_FillValue", "nodata", "missing_value")
_PLACE_ATTRIBUTES = ("crs", "transform", "grid_mapping", "AREA_OR_POINT")


class Image(NamedTuple):
    """`wrap` takes a `(y, x)` result and its nodata value to the kind of array that came in."""

    pixels: Any  # (y, x, band)
    mask: Any
    roles: Roles
    nodata: float | None
    wrap: Callable[[Any, int | None], Any]


def is_lazy(array: object) -> bool:
    dask_array = sys.modules.get("dask.array")
    return dask_array is not None and isinstance(array, dask_array.Array)


def _is_labelled(array: object) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(array, xarray.DataArray)


def bare(image: Any) -> Any:
    """The NumPy, masked, CuPy or Dask array within."""
    if names_files(image):
        raise OptionError("this call takes an array; for files, use segment_file or distance_file")
    data = image.data if _is_labelled(image) else image
    if on_gpu(data) or is_lazy(data) or isinstance(data, np.ma.MaskedArray):
        return data
    try:
        return np.asarray(data)
    except (TypeError, ValueError) as error:
        raise InputError(f"a {type(image).__name__} cannot be read as an image: {error}") from None


def as_image(image: Any, mask: Any, settings: Settings) -> Image:
    data, labelled = bare(image), _is_labelled(image)
    check_dtype("the image", data.dtype)
    if data.size == 0:
        raise InputError(f"the image has no pixels: its shape is {data.shape}")
    dimensions = image.dims if labelled else None
    axes = find_axes(
        "the image", data.shape, dimensions, settings.channel_axis, settings.select, False
    )
    pixels = axes.arranged(data[axes.key()])
    if not labelled:
        roles = array_roles(pixels.shape[2], data.dtype)
        return Image(pixels, _mask(mask, pixels), roles, settings.nodata, lambda result, _: result)

    plane = image.dims[axes.y], image.dims[axes.x]
    names = [] if axes.band is None else image[image.dims[axes.band]].values.tolist()
    declared = (image.attrs[key] for key in _NODATA_ATTRIBUTES if image.attrs.get(key) is not None)
    nodata = next(map(_number, declared), None) if settings.nodata is None else settings.nodata
    if _is_labelled(mask) and set(mask.dims) == set(plane):
        mask = mask.transpose(*plane)
    fixed = image.isel({image.dims[axis]: position for axis, position in axes.fixed.items()})
    roles = array_roles(pixels.shape[2], data.dtype, names)
    return Image(pixels, _mask(mask, pixels), roles, nodata, partial(_like, fixed, plane))


def _number(value: Any) -> float:
    number: float = np.ravel(float(value) if isinstance(value, str) else value)[0].item()
    return number


def _mask(mask: Any, pixels: Any) -> Any:
    """A boolean mask, held where the pixels are."""
    if mask is None:
        return None
    mask = bare(mask)
    if mask.shape != pixels.shape[:2]:
        raise InputError(f"`mask` has shape {mask.shape}, but the image is {pixels.shape[:2]}")
    mask = mask.filled(0) if isinstance(mask, np.ma.MaskedArray) else mask
    mask = mask if mask.dtype == bool else mask != 0
    return mask if is_lazy(pixels) else beside(mask.compute() if is_lazy(mask) else mask, pixels)


def beside(array: Any, other: Any) -> Any:
    """An array on the device of another."""
    holder = holding(other)
    with holder.session(other):
        return holder.upload(array) if on_gpu(other) else holding(array).download(array)


def _like(image: Any, plane: tuple[str, str], result: Any, nodata: int | None) -> Any:
    coordinates = {name: c for name, c in image.coords.items() if set(c.dims) <= set(plane)}
    attributes = {
        key: value
        for key, value in image.attrs.items()
        if key in _PLACE_ATTRIBUTES or key.startswith(("proj:", "spatial:"))
    }
    if nodata is not None:
        attributes["_FillValue"] = np.uint8(nodata)
    name = "distance" if nodata is None else "labels"
    wrapped = type(image)(result, coordinates, plane, name, attributes)
    if "grid_mapping" in image.encoding:
        wrapped.encoding["grid_mapping"] = image.encoding["grid_mapping"]
    return wrapped.transpose(*(dimension for dimension in image.dims if dimension in plane))

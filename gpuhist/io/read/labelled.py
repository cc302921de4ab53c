"""What xarray objects declare, and results in their likeness."""

import sys
from typing import Any

import numpy as np

from gpuhist.core.settings import Settings
from gpuhist.errors import InputError
from gpuhist.io.georeference import Georeference
from gpuhist.io.meaning import cf
from gpuhist.io.meaning.bands import Bands, called, named_bands
from gpuhist.io.read.axes import Axes

_PLACE_ATTRIBUTES = ("crs", "transform", "grid_mapping", "AREA_OR_POINT")


def is_array(value: object) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(value, xarray.DataArray)


def is_dataset(value: object) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(value, xarray.Dataset)


def bands(image: Any, axes: Axes, literal: bool) -> Bands:
    if axes.band is None:
        return cf.bands(1, image.dtype, image.attrs, image.coords.get("band"), literal)
    labels = image.coords.get(image.dims[axes.band])
    return cf.bands(image.shape[axes.band], image.dtype, image.attrs, labels, literal)


def as_bands(dataset: Any, settings: Settings) -> tuple[Any, Bands | None]:
    """A Dataset's one image; or its variables as the bands of one, with what each declares."""
    grids = {str(name): item for name, item in dataset.data_vars.items() if item.ndim > 1}
    if not grids:
        raise InputError("the Dataset has no variable with rows and columns")
    dataset = dataset.set_coords([name for name in dataset.data_vars if not dataset[name].ndim])
    names, every = list(grids), named_bands(list(grids))
    asked = [called(band, every) if isinstance(band, str) else [] for band in settings.bands or ()]
    if len(names) > 1 and asked and all(asked):  # the others need not be copied
        names = [names[place] for place in sorted({place for found in asked for place in found})]
    if len(grids) == 1:
        only = dataset[names[0]]
        return only.copy(deep=False).assign_attrs({**dataset.attrs, **only.attrs}), None
    if len({frozenset(grids[name].dims) for name in names}) > 1 or "band" in grids[names[0]].dims:
        shapes = ", ".join(f"{name} {grids[name].dims}" for name in names)
        raise InputError(
            f"the Dataset's variables are not bands of one image: {shapes}. Choose some"
        )
    declared = tuple(
        cf.bands(1, grids[name].dtype, grids[name].attrs, None, settings.literal)[0]._replace(
            name=name, role=band.role
        )
        for name, band in zip(names, named_bands(names), strict=True)
    )
    image = dataset[names].to_dataarray("band")
    image.attrs = _place_attributes({**dataset.attrs, **grids[names[0]].attrs})
    image.encoding = dict(grids[names[0]].encoding)
    return image, declared


def stored_dtype(image: Any) -> np.dtype | None:
    """The type in which gpuhist would read the file that xarray decoded into these floats."""
    encoding = image.encoding
    stored = np.dtype(encoding.get("rasterio_dtype") or encoding.get("dtype") or image.dtype)
    if image.dtype.kind != "f" or stored.kind not in "iu":
        return None
    unpacked = encoding.get("scale_factor", 1) != 1 or encoding.get("add_offset", 0) != 0
    return np.result_type(stored, np.float32) if unpacked or "scales" in encoding else stored


def is_placed(image: Any) -> bool:
    """Whether it is georeferenced, and did not have its nodata turned into NaN."""
    if image is None or image.encoding.get("_FillValue") is not None:
        return False
    holder = image.coords.get(_attributes(image).get("grid_mapping", "spatial_ref"))
    mapping = {} if holder is None else holder.attrs
    if mapping.keys() == {"GeoTransform"}:  # rioxarray gives a plain picture the identity
        return [*map(float, mapping["GeoTransform"].split())] != [0, 1, 0, 0, 0, 1]
    return bool(mapping) or any(key in image.attrs for key in ("crs", "transform", "proj:code"))


def georeference(image: Any, axes: Axes) -> Georeference:
    from gpuhist.io import zarr_georeference

    plane = image.dims[axes.y], image.dims[axes.x]
    return zarr_georeference.read(_attributes(image), plane, dict(image.coords).get)


def _attributes(image: Any) -> dict[str, Any]:
    mapping = image.encoding.get("grid_mapping")
    return {"grid_mapping": mapping, **image.attrs} if mapping else dict(image.attrs)


def _place_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in attributes.items()
        if key in _PLACE_ATTRIBUTES or key.startswith(("proj:", "spatial:"))
    }


def in_order(mask: Any, image: Any, axes: Axes) -> Any:
    """A mask with the image's rows first."""
    plane = image.dims[axes.y], image.dims[axes.x]
    mask = mask.squeeze([name for name in mask.dims if name not in plane and mask.sizes[name] == 1])
    return mask.transpose(*plane) if set(mask.dims) == set(plane) else mask


def like(image: Any, axes: Axes, result: Any, nodata: int | None) -> Any:
    plane = image.dims[axes.y], image.dims[axes.x]
    fixed = image.isel({image.dims[axis]: position for axis, position in axes.fixed.items()})
    coordinates = {name: c for name, c in fixed.coords.items() if set(c.dims) <= set(plane)}
    attributes = _place_attributes(image.attrs)
    if nodata is not None:
        attributes["_FillValue"] = np.uint8(nodata)
    name = "distance" if nodata is None else "labels"
    wrapped = type(image)(result, coordinates, plane, name, attributes)
    if "grid_mapping" in image.encoding:
        wrapped.encoding["grid_mapping"] = image.encoding["grid_mapping"]
    return wrapped.transpose(*(dimension for dimension in image.dims if dimension in plane))

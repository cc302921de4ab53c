"""From locations to sources: one image, a mosaic, a stack, or separate images."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuhist.core.locations import is_remote, is_virtual, shown
from gpuhist.core.settings import Settings
from gpuhist.errors import (
    GridError,
    InputError,
    MissingInputError,
    Notice,
    OptionError,
    SeveralArraysError,
)
from gpuhist.io.georeference import Georeference
from gpuhist.io.read.arrays import Held, is_lazy
from gpuhist.io.read.kinds import refuse_other_kinds
from gpuhist.io.read.source import FileSource, Raster, Source, declare
from gpuhist.io.storage.access import each
from gpuhist.io.storage.listing import Inputs, expand, is_zarr, locations

if TYPE_CHECKING:
    from gpuhist.io.read.layers import Mask

_VARIABLE = re.compile(r"(.+\.(?:nc4?|cdf|netcdf))/([^?]+)", re.IGNORECASE)
CLASS_MAP = Settings(literal=True)


def list_images(inputs: Inputs, settings: Settings) -> list[str]:
    """A stack takes a folder's files in natural order. A mask in a folder is no image of it."""
    images: list[str] = []
    for location in locations(inputs):
        found = expand(location)
        if found != [location]:
            found = [image for image in found if image != settings.mask]
        images += sorted(found, key=_natural) if settings.stack else found
    return list(dict.fromkeys(images))


def _natural(location: str) -> list[str | int]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", location))]


def file_and_variable(location: str) -> tuple[str, str | None]:
    found = _VARIABLE.fullmatch(location)
    return (found[1], found[2]) if found and not Path(found[1]).is_dir() else (location, None)


def open_file(location: str, settings: Settings, as_colors: bool = True) -> FileSource:
    """One file, store, or variable of a NetCDF file, as it describes itself."""
    location, variable = file_and_variable(location)
    path = None if is_remote(location) or is_virtual(location) else Path(location)
    is_file = path is not None and path.is_file()
    if path and not (is_file or path.exists()):
        raise MissingInputError(f"{location} does not exist; check the path")
    if path and is_file and not path.stat().st_size:
        raise InputError(f"{location} is empty; copy it again")
    if not is_file and is_zarr(location):
        from gpuhist.io.read.zarr import ZarrSource

        return ZarrSource(location, settings)
    if settings.channel_axis is not None:
        raise OptionError(f"`channel_axis` applies to arrays and Zarr, not to {shown(location)}")
    from gpuhist.io.read.gdal import GdalSource

    try:
        return GdalSource(location, settings, as_colors, variable)
    except InputError:
        refuse_other_kinds(location)
        raise


def open_image(location: str, settings: Settings, as_colors: bool = True) -> Source:
    return open_mosaic([location], settings, as_colors)


def open_mosaic(inputs: Inputs, settings: Settings, as_colors: bool = True) -> Source:
    """All the inputs as one image."""
    return finished(_joined(_open_parts(inputs, settings, as_colors), settings), settings)


def open_array(image: Any, settings: Settings, client: Any) -> Source:
    """An array as the input of a job that writes a file."""
    if settings.stack:
        raise OptionError("`stack` applies to files; a Dataset's variables are bands without it")
    held = Held(image, settings).georeferenced()
    held.client = client
    source = _joined([held], settings)
    if not isinstance(settings.mask, str):  # an array, which it holds already
        settings = replace(settings, mask=None)
    return finished(source, settings)


def open_to_count(inputs: Inputs, settings: Settings) -> list[Source]:
    """One image if the inputs make one, so that overlaps count once; otherwise separate ones."""
    parts = _open_parts(inputs, settings)
    try:
        whole = _joined(parts, settings)
    except GridError as error:
        if len(parts) == 1 or settings.stack:
            raise
        if all(part.raster.georeference.transform for part in parts):
            cause = str(error).partition(";")[0]
            warnings.warn(f"Counted as separate images: {cause}", Notice, stacklevel=4)
        return [finished(_joined([part], settings), settings) for part in parts]
    return [finished(whole, settings)]


def _open_parts(inputs: Inputs, settings: Settings, as_colors: bool = True) -> list[Source]:
    named = set(locations(inputs))
    parts: list[list[FileSource]] = []
    images = list_images(inputs, settings)
    opened = each(partial(_open_layers, settings=settings, as_colors=as_colors), images)
    for image, layers in zip(images, opened, strict=True):
        if image in named or not (as_colors and layers[0].raster.is_map):
            parts.append(layers)
    if not parts:
        raise InputError(f"{shown(min(named))} holds only maps that gpuhist wrote, and no imagery")
    if settings.stack:
        parts = [[layer for layers in parts for layer in layers]]
    return [_stacked(layers, settings) for layers in parts]


def _open_layers(image: str, settings: Settings, as_colors: bool) -> list[FileSource]:
    """An image; or the variables of a store or NetCDF file, if they are asked for as bands."""
    try:
        return [open_file(image, settings, as_colors)]
    except SeveralArraysError as error:
        names = [band for band in settings.bands or () if isinstance(band, str)]
        if not (settings.stack or names):
            raise
        return [open_file(path, settings) for path in sorted(error.paths, key=_natural)]


def _stacked(layers: Sequence[FileSource], settings: Settings) -> Source:
    declare(layers, settings)
    if len(layers) == 1:
        return layers[0]
    from gpuhist.io.read.layers import Stack

    return Stack(layers, _grid(settings))


def _joined(parts: Sequence[Source], settings: Settings) -> Source:
    if len(parts) == 1 and not settings.grid:
        return parts[0]
    from gpuhist.io.read.mosaic import Mosaic

    mosaic = Mosaic(parts, _grid(settings))
    if pair := mosaic.hidden():
        raise GridError(
            f"{pair[1].name} would hide {pair[0].name}, which has the same footprint; if they are "
            "the bands of one image, use `stack=True`, and for a map of each, use batch"
        )
    return mosaic


def _grid(settings: Settings) -> Georeference | None:
    if not settings.grid:
        return None
    from gpuhist.io.read.grids import grid_of

    return grid_of(open_file(settings.grid, CLASS_MAP).raster)


def finished(source: Source, settings: Settings) -> Source:
    """With the settings' mask and area, and the grid's file among those that it reads."""
    if settings.grid and source.raster.files:
        source.raster = replace(source.raster, files=(*source.raster.files, settings.grid))
    if settings.mask is not None:
        from gpuhist.io.read.layers import Masked

        source = Masked(source, open_mask(source.raster, settings))
    if settings.within is not None:
        from gpuhist.io.read.within import Area, Within

        source = Within(source, Area(settings.within, source.raster))
    return source


def mask_held(held: Held, settings: Settings) -> None:
    """Give an array a mask from a raster's file and from polygons. It keeps its shape."""
    if not isinstance(settings.mask, str) and settings.within is None:
        return
    from gpuhist.io.read.layers import Mask
    from gpuhist.io.read.within import Area

    raster = held.georeferenced().raster
    masks = [open_mask(raster, settings)] if isinstance(settings.mask, str) else []
    if settings.within is not None:
        masks.append(Mask(Area(settings.within, raster), (0,), raster))
    chunks = held.pixels.chunks[:2] if is_lazy(held.pixels) else None
    for mask in masks:
        valid = held.beside(mask.as_array(chunks))
        held.mask = valid if held.mask is None else held.mask & valid


def open_mask(image: Raster, settings: Settings) -> "Mask":
    from gpuhist.io.read.layers import Mask

    if not isinstance(settings.mask, str):
        raise OptionError("with files, `mask` is the path of a raster, and not an array")
    as_stored = replace(CLASS_MAP, nodata=())
    source = open_mosaic(settings.mask, as_stored, as_colors=False)
    return Mask(source, settings.mask_values or (0,), image)

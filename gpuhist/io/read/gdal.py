"""Any file that rasterio opens. It describes them all; common TIFFs are decoded without it."""

import uuid
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from copy import copy
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
from rasterio.enums import MaskFlags

from gpuhist.core import buffers
from gpuhist.core.blocks import HostArray, Window
from gpuhist.core.locations import is_remote, is_virtual, shown, suffix
from gpuhist.core.settings import Settings
from gpuhist.errors import InputError, OptionError, SeveralArraysError
from gpuhist.io import metadata
from gpuhist.io.datasets import Dataset
from gpuhist.io.georeference import Georeference
from gpuhist.io.meaning.bands import Band, Bands, named_bands
from gpuhist.io.read import tiff
from gpuhist.io.read.source import FileSource, Raster, Raw, RawReader
from gpuhist.io.read.surveys import Header, stands_alone
from gpuhist.io.read.tiff_decoder import Decoder, read_mask
from gpuhist.io.storage.access import reading

_TOP_DOWN = {"PNG", "JPEG", "GIF"}
_MOST_KINDS = 64
_described: dict[Hashable, tuple["GdalSource", Header]] = {}


class GdalSource(FileSource):
    """With `as_colors`, palettes and inverted grays are read as the image that they show."""

    _tiles: tiff.Tiles | None
    _mask_tiles: tiff.Tiles | None = None
    _seen: tiff.AsGdalSees

    def __init__(
        self, location: str, settings: Settings, as_colors: bool = True, variable: str | None = None
    ) -> None:
        self._location, self._variable = location, variable
        self._known: dict[str, Any] = {}
        token = uuid.uuid4()
        is_plain = not (settings.select or is_remote(location) or is_virtual(location))
        header = tiff.header(location, token) if is_plain and stands_alone(location) else None
        kind = header and (header.shared, settings.literal, as_colors)
        if header and (twin := _described.get(kind)) and self._take_after(*twin, header, token):
            return
        self._describe(settings, as_colors, token)
        if header and self._tiles:
            if len(_described) >= _MOST_KINDS:
                _described.clear()
            _described[kind] = copy(self), header

    def _take_after(self, twin: "GdalSource", its: Header, own: Header, token: uuid.UUID) -> bool:
        """Describe this file as one whose header differs at most in its place."""
        location, where = self._location, twin.raster.georeference
        if own.tie_point != its.tie_point:
            if not (placed := where.transform and own.placed_like(its, where.transform)):
                return False
            where = replace(where, transform=placed)
        vars(self).update(vars(twin), _location=location)
        self.raster = replace(twin.raster, name=location, files=(location,), georeference=where)
        with reading(location):
            self._tiles = tiff.inspect(location, token, self._seen)
        return True

    def _describe(self, settings: Settings, as_colors: bool, token: uuid.UUID) -> None:
        location = self._location
        name = shown(location) + (f"/{self._variable}" if self._variable else "")
        with reading(name), closing(self._dataset()) as dataset, dataset.use() as file:
            if not file.count:
                raise _several_images(location, file)
            self._indexes = _selected(name, file, settings.select)
            stored = file.dtypes[0].replace("complex_int16", "complex64")
            self._dtype = np.result_type(
                stored, *file.dtypes[1:] if "complex" not in stored else ()
            )
            self._mask_bands = _mask_bands(file)
            self._palette, self._palette_valid = _palette(file) if as_colors else (None, None)

            bands = _bands(file, settings.literal)
            bands = tuple(bands[index - 1] for index in self._indexes)
            if self._palette is not None:
                bands = (Band(),) * self._palette.shape[1]
            tags = file.tags()
            described = {
                "name": name,
                "shape": file.shape,
                "dtype": self._dtype if self._palette is None else self._palette.dtype,
                "bands": bands,
                "chunk": file.block_shapes[0],
                "is_map": metadata.MODEL in tags or "GPUHIST_DISTANCE" in tags,
                "masked": bool(self._mask_bands) or self._palette_valid is not None,
                "georeference": Georeference.of_dataset(file),
                "files": (location, *dataset.sidecars()),
            }
            Raster(**described)  # refuse an absurd header before anything walks its tiles
            self._seen = tiff.AsGdalSees(
                file.count, file.dtypes[0], file.nodata, file.block_shapes[0]
            )
            self._tiles = (
                tiff.inspect(location, token, self._seen, *dataset.remote)
                if file.driver == "GTiff" and not is_virtual(location)
                else None
            )
            top_down = file.driver in _TOP_DOWN or (self._tiles and self._tiles.one_long_strip)
            if self._tiles and self._tiles.decodable:
                described["chunk"] = self._tiles.chunk
                self.uncompressed = not (self._tiles.compressed or is_remote(location))
            if self._tiles and _has_own_mask(file, described["files"]):
                self._mask_tiles = tiff.mask_of(self._tiles, dataset.remote[1])
            self.raster = Raster(**described, sequential=bool(top_down))
            self._stored = self.raster.window
            self._orientation = 1
            if not (settings.literal or self.raster.georeference != Georeference()):
                self._turn(self._tiles.orientation if self._tiles else _exif_orientation(file))

    def _dataset(self, placed: bool = True) -> Dataset:
        return Dataset(self._location, self._variable, self._known, placed)

    def _turn(self, orientation: int) -> None:
        if orientation in range(2, 9):
            self._orientation, raster = orientation, self.raster
            # What decodes from the top down is no longer read in that order.
            shape, chunk = raster.shape, raster.shape if raster.sequential else raster.chunk
            if orientation > 4:
                shape, chunk = shape[::-1], chunk[::-1]
            self.raster = replace(raster, shape=shape, chunk=chunk)

    @contextmanager
    def open_raw(self) -> Iterator[RawReader]:
        with ExitStack() as stack:
            dataset = stack.enter_context(closing(self._dataset(placed=False)))
            pixel_tiles = self._tiles if self._tiles and self._tiles.decodable else None
            with reading(self.raster.name):
                decoder, mask_decoder = (
                    tiles and stack.enter_context(closing(Decoder(tiles)))
                    for tiles in (pixel_tiles, self._mask_tiles)
                )

            def read(window: Window) -> tuple[HostArray, HostArray | None]:
                ranges = (window.top, window.bottom), (window.left, window.right)
                mask = None
                if decoder:
                    pixels = decoder.read(window)
                else:
                    with dataset.use() as file:
                        pixels = self._read(file, window, ranges).transpose(1, 2, 0)
                if mask_decoder:
                    mask = read_mask(mask_decoder, window)
                elif self._mask_bands:
                    with dataset.use() as file:
                        mask = (
                            reduce(np.minimum, file.read_masks(self._mask_bands, window=ranges)) > 0
                        )
                return self._shown(pixels, mask)

            yield read if self._orientation == 1 else partial(self._read_turned, read)

    def _read_turned(self, read: RawReader, window: Window) -> Raw:
        """A window of the picture as viewers show it, by its EXIF orientation."""
        top, left, bottom, right = window
        swapped = self._orientation > 4
        if swapped:
            top, left, bottom, right = left, top, right, bottom
        down = -1 if self._orientation in (3, 4, 6, 7) else 1
        across = -1 if self._orientation in (2, 3, 7, 8) else 1
        if down < 0:
            top, bottom = self._stored.bottom - bottom, self._stored.bottom - top
        if across < 0:
            left, right = self._stored.right - right, self._stored.right - left

        def turned(array: HostArray) -> HostArray:
            flipped = array[::down, ::across]
            return flipped.swapaxes(0, 1) if swapped else flipped

        pixels, mask = read(Window(top, left, bottom, right))
        return turned(pixels), None if mask is None else turned(mask)

    def _read(self, file: Any, window: Window, ranges: Any) -> HostArray:
        if len(set(file.dtypes)) == 1:
            out = buffers.empty((len(self._indexes), *window.shape), self._dtype)
            return np.asarray(file.read(self._indexes, window=ranges, out=out))
        return np.array([file.read(band, window=ranges) for band in self._indexes], self._dtype)

    def _shown(
        self, pixels: HostArray, mask: HostArray | None
    ) -> tuple[HostArray, HostArray | None]:
        if self._palette is None:
            return pixels, mask
        entries = pixels[..., 0]
        tests = [] if mask is None else [mask]
        if self._palette_valid is not None:
            tests.append(self._palette_valid.take(entries))
        return self._palette.take(entries, axis=0), np.all(tests, axis=0) if tests else None


def _several_images(location: str, file: Any) -> InputError:
    name = shown(location)
    if file.driver != "netCDF" or not file.subdatasets:
        return InputError(f"{name} holds several images, or none; make a VRT of one")
    variables = [path.rpartition(":")[2].lstrip("/") for path in file.subdatasets]
    return SeveralArraysError(
        f"{name} holds several variables: {', '.join(variables)}. Choose one by path, as in "
        f"{name}/{variables[0]}, or read them as bands with `stack=True`",
        tuple(f"{location}/{variable}" for variable in variables),
    )


def _selected(name: str, file: Any, select: Mapping[str, int] | None) -> list[int]:
    """GDAL gives each position along the further dimensions of a NetCDF variable as a band."""
    indexes = list(file.indexes)
    for dimension, position in (select or {}).items():
        places = {index: file.tags(index).get(f"NETCDF_DIM_{dimension}") for index in indexes}
        distinct = [place for place in dict.fromkeys(places.values()) if place is not None]
        if not 0 <= position < len(distinct):
            raise OptionError(
                f"cannot select {dimension}={position} in {name}; `select` applies to the further "
                "dimensions of arrays, Zarr and NetCDF"
            )
        indexes = [index for index in indexes if places[index] == distinct[position]]
    return indexes


def _bands(file: Any, literal: bool) -> Bands:
    names = [text or "" for text in file.descriptions]
    tags = [role.name for role in file.colorinterp]
    if literal:
        bands = named_bands([""] * file.count, tags)
        bands = tuple(band._replace(name=name) for band, name in zip(bands, names, strict=True))
    else:
        listed = file.tags(ns="ENVI").get("bbl", "").strip("{} ").split(",")
        usable = map(float, listed) if len(listed) == file.count > 1 else [1] * file.count
        declared = named_bands(names, tags), file.scales, file.offsets, usable
        bands = tuple(
            band._replace(scale=scale or 1.0, offset=offset, bad=not good)
            for band, scale, offset, good in zip(*declared, strict=True)
        )
    return tuple(
        band if value is None else band._replace(nodata=(value,))
        for band, value in zip(bands, file.nodatavals, strict=True)
    )


def _exif_orientation(file: Any) -> int:
    tags = {**file.tags(ns="EXIF"), **file.tags()}
    text = tags.get("EXIF_Orientation", "").strip()
    return int(text) if text.isdecimal() else 1


def _mask_bands(file: Any) -> list[int]:
    """The bands whose stored masks must be read. Alpha and nodata are judged from the pixels."""
    flags = dict(zip(file.indexes, map(set, file.mask_flag_enums), strict=True))
    indexed = file.colorinterp[0].name == "palette"
    if MaskFlags.per_dataset in flags[1] and (indexed or MaskFlags.alpha not in flags[1]):
        return [1]
    return [band for band, found in flags.items() if not found]


def _has_own_mask(file: Any, files: Sequence[str]) -> bool:
    """Whether its mask is one for all bands, and in no sidecar."""
    beside = any(suffix(name) == ".msk" for name in files)
    return not beside and file.mask_flag_enums[0] == [MaskFlags.per_dataset]


def _palette(file: Any) -> tuple[HostArray | None, HostArray | None]:
    """What each stored value shows, and whether it is valid. Grays alone make one band."""
    if file.colorinterp[0].name != "palette" or file.dtypes[0] not in ("uint8", "uint16"):
        return None, None
    size = np.iinfo(file.dtypes[0]).max + 1
    entries = file.colormap(1)
    rgba = np.zeros((size, 4), np.uint8)
    rgba[list(entries)] = list(entries.values())
    valid = rgba[:, 3] > 0
    if file.nodata in entries:
        valid[int(file.nodata)] = False
    colors: HostArray = rgba[:, :1] if (rgba[:, :3] == rgba[:, :1]).all() else rgba[:, :3]
    if file.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE") and size > 256:
        # GDAL's table for these has only 8 bits.
        colors = (len(entries) - 1 - np.arange(size)).astype(np.uint16)[:, None]
    return np.ascontiguousarray(colors), None if valid[: len(entries)].all() else valid

"""Any file that rasterio opens. It describes them all; common TIFFs are decoded by `tiff`."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import reduce
from typing import Any

import numpy as np
from rasterio.enums import MaskFlags

from gpuhist.blocks import HostArray, Window
from gpuhist.errors import InputError
from gpuhist.io import tiff
from gpuhist.io.datasets import Dataset
from gpuhist.io.georeference import Georeference
from gpuhist.io.locations import is_remote, shown
from gpuhist.io.source import FileSource, Raster, RawReader, reading
from gpuhist.io.validity import named_roles

_TOP_DOWN = {"PNG", "JPEG", "GIF"}


class GdalSource(FileSource):
    """With `as_colors`, palettes and inverted grays are read as the image that they show."""

    def __init__(self, location: str, as_colors: bool = True) -> None:
        self._location = location
        name = shown(location)
        with reading(name), closing(Dataset(location)) as dataset, dataset.use() as file:
            if not file.count:
                raise InputError(f"{name} holds several images, or none; make a VRT of one")
            stored = file.dtypes[0].replace("complex_int16", "complex64")
            self._dtype = np.result_type(
                stored, *file.dtypes[1:] if "complex" not in stored else ()
            )
            self._mask_bands = _mask_bands(file)
            self._palette, self._palette_valid = _palette(file) if as_colors else (None, None)

            names = [role.name for role in file.colorinterp]
            nodata = file.nodatavals if any(v is not None for v in file.nodatavals) else ()
            if self._palette is not None:
                names, nodata = [""] * self._palette.shape[1], ()
            described = {
                "name": name,
                "shape": file.shape,
                "dtype": self._dtype if self._palette is None else self._palette.dtype,
                "roles": named_roles(names),
                "chunk": file.block_shapes[0],
                "nodata": nodata,
                "masked": bool(self._mask_bands) or self._palette_valid is not None,
                "georeference": Georeference.of_dataset(file),
                "files": (location,) if is_remote(location) else (location, *file.files[1:]),
            }
            Raster(**described)  # refuse an absurd header before anything walks its tiles
            self._tiles = tiff.inspect(location, file) if file.driver == "GTiff" else None
            top_down = file.driver in _TOP_DOWN or (self._tiles and self._tiles.one_long_strip)
            if self._tiles and self._tiles.decodable:
                described["chunk"] = self._tiles.chunk
            self.raster = Raster(**described, sequential=bool(top_down))

    @contextmanager
    def open_raw(self) -> Iterator[RawReader]:
        with ExitStack() as stack:
            dataset = stack.enter_context(closing(Dataset(self._location)))
            decoder = None
            if self._tiles and self._tiles.decodable:
                with reading(self.raster.name):
                    decoder = stack.enter_context(closing(tiff.Decoder(self._tiles)))

            def read(window: Window) -> tuple[HostArray, HostArray | None]:
                ranges = (window.top, window.bottom), (window.left, window.right)
                mask = None
                if decoder:
                    pixels = decoder.read(window)
                else:
                    with dataset.use() as file:
                        pixels = self._read(file, ranges).transpose(1, 2, 0)
                if self._mask_bands:
                    with dataset.use() as file:
                        mask = (
                            reduce(np.minimum, file.read_masks(self._mask_bands, window=ranges)) > 0
                        )
                return self._shown(pixels, mask)

            yield read

    def _read(self, file: Any, ranges: Any) -> HostArray:
        if len(set(file.dtypes)) == 1:
            return np.asarray(file.read(window=ranges))
        return np.array([file.read(band, window=ranges) for band in file.indexes], self._dtype)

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


def _mask_bands(file: Any) -> list[int]:
    """The bands whose stored masks must be read. Alpha and nodata are judged from the pixels."""
    flags = dict(zip(file.indexes, map(set, file.mask_flag_enums), strict=True))
    indexed = file.colorinterp[0].name == "palette"
    if MaskFlags.per_dataset in flags[1] and (indexed or MaskFlags.alpha not in flags[1]):
        return [1]
    return [band for band, found in flags.items() if not found]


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

"""Writing a Cloud Optimized GeoTIFF from tiles that arrive in any order."""

import itertools
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import tifffile

from gpuhist.core.blocks import HostArray, Window
from gpuhist.io.datasets import gdal_settings
from gpuhist.io.storage.staging import Stage
from gpuhist.io.write.pyramid import TILE, Page, Piece, PyramidEncoder, Tile, Tiler, pixels_due
from gpuhist.io.write.sink import Legend, MapFormat, Sink

# Pixel scale, tie points, matrix, three of GeoTIFF keys, GDAL's metadata and nodata, and RPCs.
_GDAL_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 42112, 42113, 50844)
_NODATA_TAG = 42113
_TEXT = 2


class CogSink(Sink):
    """Spools tiles to a nameless file, then lays them out behind the header, smallest first.

    Tiles that no window reaches are sparse: they have no bytes, and read as nodata.
    """

    tile = TILE

    def __init__(self, stage: Stage, map_format: MapFormat) -> None:
        self._stage, self._format = stage, map_format
        self.encoder = PyramidEncoder(map_format)
        self.expect([Window(0, 0, *map_format.shape)])
        self._spool = tempfile.TemporaryFile(dir=stage.folder)  # noqa: SIM115 (see close)
        self._spooled: dict[Page, HostArray] = {  # each tile's offset and length
            Page(level, is_mask): np.zeros((*window.thinned(TILE).shape, 2), np.int64)
            for level, window in enumerate(self._tiler.levels)
            for is_mask in ((False, True) if map_format.masked else (False,))
        }

    def expect(self, windows: Sequence[Window]) -> None:
        self._due = pixels_due(self._format.shape, windows)
        self._tiler = Tiler(self._format, self._due)

    def receive(self, message: list[Tile] | list[Piece]) -> None:
        for item in message:
            for tile in self._tiler.add(item) if isinstance(item, Piece) else [item]:
                place = self._spool.tell(), self._spool.write(tile.encoded)
                self._spooled[tile.page][tile.row, tile.column] = place

    def finish(self, legend: Legend) -> None:
        path = self._stage.file
        for page, places in self._spooled.items():
            if not places[self._due[page.level] > 0, 1].all():
                raise RuntimeError("a tile of the output never arrived")
        self._write_header(path, legend)
        offsets = {}
        with path.open("ab", buffering=1 << 20) as file:
            for page in sorted(self._spooled, key=lambda page: -page.level):
                places = self._spooled[page].reshape(-1, 2)
                stored = places[:, 1] > 0
                offsets[page] = (file.tell() + np.cumsum(places[:, 1]) - places[:, 1]) * stored
                for offset, length in places[stored]:
                    self._spool.seek(offset)
                    file.write(self._spool.read(length))
        with tifffile.TiffFile(path, mode="r+b") as tiff:
            for page, written in zip(self._spooled, tiff.pages, strict=True):
                lengths = self._spooled[page][..., 1].ravel()
                written.tags["TileOffsets"].overwrite(offsets[page].tolist())
                written.tags["TileByteCounts"].overwrite(lengths.tolist())
        self._stage.publish_file()

    def close(self) -> None:
        self._spool.raw.close()  # without flushing to a full disk

    def _write_header(self, path: Path, legend: Legend) -> None:
        """A whole TIFF whose tiles are all empty."""
        tags = _tags_by_gdal(path, self._format, legend)
        colormap, dtype = None, np.dtype(self._format.dtype).newbyteorder("<")
        if (table := legend.color_table(self._format)) is not None:
            colormap = np.zeros((3, 256**dtype.itemsize), np.uint16)
            colormap[:, : len(table)] = table[:, :3].T * np.uint16(257)
        with tifffile.TiffWriter(path, bigtiff=needs_bigtiff(self._format.shape)) as tiff:
            for page, places in self._spooled.items():
                kept = [tag for tag in tags if not page.level or tag[0] == _NODATA_TAG]
                as_image = {
                    "dtype": dtype,
                    "photometric": "minisblack" if colormap is None else "palette",
                    "colormap": colormap,
                    "extratags": kept,
                }
                tiff.write(
                    itertools.repeat(b"", places.size // 2),
                    shape=self._tiler.levels[page.level].shape,
                    tile=(TILE, TILE),
                    compression="zlib",
                    subfiletype=bool(page.level) + 4 * page.is_mask,
                    metadata=None,
                    software="gpuhist",
                    **({"dtype": bool, "photometric": "mask"} if page.is_mask else as_image),
                )


def needs_bigtiff(shape: tuple[int, int]) -> bool:
    """Whether tiles that do not compress, with their masks and overviews, could pass 4 GiB."""
    return (shape[0] + TILE) * (shape[1] + TILE) * 1.6 > 2**32


def _tags_by_gdal(path: Path, map_format: MapFormat, legend: Legend) -> list[tuple[Any, ...]]:
    """Have GDAL encode the georeferencing in a one-pixel file. What TIFF cannot hold, it puts
    in a sidecar, which stays when the real file takes this path."""
    profile = {"width": 1, "height": 1, "count": 1, "dtype": "uint8"}
    with gdal_settings(), rasterio.open(path, "w", driver="GTiff", **profile) as probe:
        map_format.georeference.apply_to(probe)
        probe.update_tags(**legend.tags)
    with tifffile.TiffFile(path) as tiff:
        tags = [tag.astuple() for tag in tiff.pages.first.tags if tag.code in _GDAL_TAGS]
    if map_format.nodata is not None:
        tags.append((_NODATA_TAG, _TEXT, 0, str(map_format.nodata).encode()))
    # tifffile ends text with a NUL of its own.
    return [(*tag[:3], tag[3].rstrip(b"\0") if tag[1] == _TEXT else tag[3]) for tag in tags]

"""Writing a Cloud Optimized GeoTIFF from tiles that arrive in any order."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import IntEnum
from itertools import accumulate
from pathlib import Path

import numpy as np

from gpuhist.core.blocks import HostArray, Window
from gpuhist.io import metadata
from gpuhist.io.storage.staging import Stage
from gpuhist.io.write import categories, geotiff
from gpuhist.io.write.pyramid import TILE, Page, Piece, PyramidEncoder, Tiler, Tiles, pixels_due
from gpuhist.io.write.sink import Legend, MapFormat, Sink
from gpuhist.io.write.tiff_header import Tags, header, header_size, longs, shorts

_SPOOLED_IN_MEMORY = 4 << 20
_BUFFERED = 1 << 12  # less than most tiles, since copying into a buffer holds the GIL
_COPIED_AT_ONCE = 1 << 19
_GRAY, _PALETTE, _MASK = 1, 3, 4
_UNSIGNED, _SIGNED = 1, 2
_DEFLATE = 8


class _Tag(IntEnum):
    SUBFILE_TYPE = 254
    WIDTH = 256
    HEIGHT = 257
    BITS = 258
    COMPRESSION = 259
    PHOTOMETRIC = 262
    SAMPLES = 277
    SOFTWARE = 305
    COLOR_MAP = 320
    TILE_WIDTH = 322
    TILE_HEIGHT = 323
    TILE_OFFSETS = 324
    TILE_LENGTHS = 325
    SAMPLE_FORMAT = 339
    NODATA = 42113


class CogSink(Sink):
    """Spools tiles, then lays them out behind the header, smallest overview first.

    The spool of a large map is a nameless file. Tiles that no window reaches are sparse: they
    have no bytes, and read as nodata.
    """

    tile = TILE

    def __init__(self, stage: Stage, map_format: MapFormat) -> None:
        self._stage, self._format = stage, map_format
        self.encoder = PyramidEncoder(map_format)
        self._tiler = Tiler(map_format)
        self._due: list[HostArray] | None = None  # None where the whole map is
        self._spool = tempfile.SpooledTemporaryFile(  # noqa: SIM115
            _SPOOLED_IN_MEMORY, buffering=_BUFFERED, dir=str(stage.folder)
        )
        self._spooled: dict[Page, HostArray] = {  # each tile's offset and length
            Page(level, is_mask): np.zeros((*window.thinned(TILE).shape, 2), np.int64)
            for level, window in enumerate(self._tiler.levels)
            for is_mask in ((False, True) if map_format.masked else (False,))
        }

    def expect(self, windows: Sequence[Window]) -> None:
        if sum(window.size for window in windows) < self._tiler.levels[0].size:
            self._due = pixels_due(self._format.shape, windows)
            self._tiler = Tiler(self._format, self._due)

    def receive(self, message: list[Tiles] | list[Piece]) -> None:
        for item in message:
            for tiles in self._tiler.add(item) if isinstance(item, Piece) else [item]:
                lengths = list(map(len, tiles.encoded))
                places = list(zip(accumulate(lengths, initial=self._spool.tell()), lengths))  # noqa: B905
                self._spool.writelines(tiles.encoded)
                self._spooled[tiles.page][tiles.row, tiles.column :][: len(places)] = places

    def finish(self, legend: Legend) -> None:
        path = self._stage.file
        for page, places in self._spooled.items():
            due = places[self._due[page.level] > 0] if self._due else places
            if not due[..., 1].all():
                raise RuntimeError("a tile of the output never arrived")
        georeferencing, sidecar = geotiff.encoded(self._format.georeference)
        smallest_first = sorted(self._spooled, key=lambda page: -page.level)
        with path.open("wb", buffering=1 << 16) as file:
            file.write(self._header(smallest_first, georeferencing, legend))
            for page in smallest_first:
                for start, end in _spans(self._spooled[page]):
                    self._spool.seek(start)
                    file.write(self._spool.read(end - start))
        if sidecar:
            Path(f"{path}.aux.xml").write_bytes(sidecar)
        # A TIFF has no place for category names, and its colour table has 256 entries, which QGIS
        # would list. A batch's folder is not doubled just for that.
        if legend.names or (legend.colors and metadata.JOB not in legend.tags):
            categories.add_to_sidecar(path, legend, self._format)
        self._stage.publish_file()

    def close(self) -> None:
        with suppress(OSError):  # it flushes first, perhaps to a full disk
            self._spool.close()

    def _header(self, order: Sequence[Page], georeferencing: Tags, legend: Legend) -> bytes:
        """For a file in which the tiles of the pages follow in this order."""
        dtype = np.dtype(self._format.dtype)
        big = needs_bigtiff(self._format.shape, dtype.itemsize)
        of_image: dict[int, HostArray | bytes] = {
            _Tag.BITS: shorts(8 * dtype.itemsize),
            _Tag.PHOTOMETRIC: shorts(_GRAY),
            _Tag.SAMPLE_FORMAT: shorts(_SIGNED if dtype.kind == "i" else _UNSIGNED),
        }
        if (table := legend.color_table(self._format)) is not None:
            colors = np.zeros((3, 256**dtype.itemsize), "<u2")
            colors[:, : len(table)] = table[:, :3].T * np.uint16(257)
            of_image |= {_Tag.PHOTOMETRIC: shorts(_PALETTE), _Tag.COLOR_MAP: colors}
        if self._format.nodata is not None:
            of_image[_Tag.NODATA] = str(self._format.nodata).encode()
        of_mask: Tags = {_Tag.BITS: shorts(1), _Tag.PHOTOMETRIC: shorts(_MASK)}

        pages: dict[Page, dict[int, HostArray | bytes]] = {}
        tables = {}
        for page, places in self._spooled.items():
            lengths = places[..., 1].ravel().astype("<u4")
            offsets = np.zeros(len(lengths), "<u8" if big else "<u4")
            tables[page] = offsets, lengths
            kind = of_mask if page.is_mask else of_image
            pages[page] = {**kind, **self._layout(page, offsets, lengths)}
        described = categories.embedded(legend).encode()
        pages[Page(0, is_mask=False)] |= {**georeferencing, categories.TIFF_TAG: described}

        start = header_size(list(pages.values()), big)
        for page in order:
            offsets, lengths = tables[page]
            ends = start + np.cumsum(lengths, dtype=np.int64)
            offsets[:], start = (ends - lengths) * (lengths > 0), int(ends[-1])
        return header(list(pages.values()), big)

    def _layout(self, page: Page, offsets: HostArray, lengths: HostArray) -> Tags:
        height, width = self._tiler.levels[page.level].shape
        return {
            _Tag.SUBFILE_TYPE: longs(bool(page.level) + 4 * page.is_mask),
            _Tag.WIDTH: longs(width),
            _Tag.HEIGHT: longs(height),
            _Tag.COMPRESSION: shorts(_DEFLATE),
            _Tag.SAMPLES: shorts(1),
            _Tag.SOFTWARE: b"gpuhist",
            _Tag.TILE_WIDTH: longs(TILE),
            _Tag.TILE_HEIGHT: longs(TILE),
            _Tag.TILE_OFFSETS: offsets,
            _Tag.TILE_LENGTHS: lengths,
        }


def _spans(places: HostArray) -> Iterator[tuple[int, int]]:
    """Where a page's tiles are in the spool, in order. Neighbours there are taken together."""
    start = end = 0
    for offset, length in places[places[..., 1] > 0].tolist():
        if offset != end or end - start > _COPIED_AT_ONCE:
            yield start, end
            start = offset
        end = offset + length
    yield start, end


def needs_bigtiff(shape: tuple[int, int], itemsize: int = 1) -> bool:
    """Whether tiles that do not compress, with their masks and overviews, could pass 4 GiB."""
    return (shape[0] + TILE) * (shape[1] + TILE) * itemsize * 1.6 > 2**32

"""Windows of a TIFF, decoded with tifffile and imagecodecs, which is faster than through GDAL."""

import io
import logging
import math
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import IO, Any, NamedTuple

import imagecodecs
import numpy as np
import tifffile

from gpuhist.core.blocks import HostArray, Window
from gpuhist.core.locations import is_remote, shown
from gpuhist.errors import InputError
from gpuhist.io.read.predictors import place
from gpuhist.io.read.surveys import Header, header_of

# Codecs whose output is the bare samples. LERC is absent because tifffile drops its mask.
_PLAIN = {1: None, 5: "lzw", 8: "deflate", 32946: "deflate", 50000: "zstd"}
_PREDICTED = {5, 8, 32946, 34925, 50000}  # with other codecs or none, GDAL ignores the predictor
_LZW, _JPEG, _LERC = 5, 7, 34887
_JPEG_LAYOUTS = {(1, 1, 1), (2, 3, 1), (6, 3, 1)}  # gray, RGB and YCbCr, each in one plane
_LARGEST_STRIP = 32 << 20  # tifffile decodes a strip whole; GDAL can stream a larger one
_MERGED_GAP = 1 << 14
_DOUBTFUL_RATIO = 20  # of a tile's bytes, decoded and stored

# It reports oddities that GDAL, which has the say here, accepts.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Tiles:
    """A TIFF as it was when described. Its tables of tiles are read again in each process."""

    location: str
    size: int
    token: uuid.UUID  # a later job must not take this one's index, since the file may change
    chunk: tuple[int, int]
    fill: float
    decodable: bool
    one_long_strip: bool
    orientation: int


def _open(location: str, size: int | None) -> tuple[IO[bytes], int]:
    """The file and its size, which a server is asked for only if it is not known."""
    if is_remote(location):
        from gpuhist.io.storage.remote import open_remote

        file: IO[bytes] = open_remote(location, size)
    else:
        file = open(location, "rb")  # noqa: PTH123, SIM115
    return file, file.seek(0, io.SEEK_END)


def _first_page(file: IO[bytes]) -> Any:
    file.seek(0)
    with tifffile.TiffFile(file, name="image.tif") as tiff:
        page = tiff.pages.first
        if page.compression not in _PREDICTED:
            page.predictor = 1
        page.is_only = not tiff.pages.is_multipage
        page.decode  # noqa: B018 (it is made on first use, from the open file)
        return page


@lru_cache(maxsize=8)
def _index(location: str, size: int, token: uuid.UUID) -> Any:
    with _open(location, size)[0] as file:
        return _first_page(file)


def header(location: str, token: uuid.UUID) -> Header | None:
    """None also if it is damaged, which GDAL tells better."""
    with suppress(Exception):
        file, size = _open(location, None)
        with file:
            return header_of(file, _index(location, size, token))
    return None


class AsGdalSees(NamedTuple):
    bands: int
    dtype: str
    nodata: float | None
    chunk: tuple[int, int]


def inspect(location: str, token: uuid.UUID, dataset: AsGdalSees, size: int | None) -> Tiles:
    """Check that the file holds the tiles it claims, and decide which library decodes it."""
    file, size = _open(location, size)
    with file:
        page = _index(location, size, token)
        _check_large_tile(location, file, size, page, dataset)
    rows, columns = _chunk(page)
    offsets, lengths = np.array(page.dataoffsets), np.array(page.databytecounts)
    planes = page.samplesperpixel if page.planarconfig == 2 else 1
    expected = planes * -(-page.imagelength // rows) * -(-page.imagewidth // columns)
    if min(len(offsets), len(lengths)) < expected:
        raise InputError(
            f"{shown(location)} is damaged: its header claims {page.imagewidth:,} x "
            f"{page.imagelength:,} pixels, or {expected:,} tiles, but lists {len(offsets):,}"
        )
    needed = int((offsets + lengths)[lengths > 0].max(initial=0))
    if page.compression == 1 and not page.is_tiled and lengths.all():
        needed = page.imagelength * page.imagewidth * page.samplesperpixel * page.bitspersample // 8
    if needed > size:
        raise InputError(
            f"{shown(location)} is truncated: it has {size:,} bytes of {needed:,}; copy it again"
        )
    large = not page.is_tiled and rows * columns * page.samplesperpixel > _LARGEST_STRIP
    if page.compression == _JPEG:
        known = (page.photometric, page.samplesperpixel, planes) in _JPEG_LAYOUTS
    else:
        predictors = (1, 2, 3) if _is_native(page) else (1, 2)
        known = page.compression in _PLAIN and page.photometric <= 3
        known = known and page.predictor in predictors
    # GDAL decodes LZW a quarter sooner, which is worth less than merged reads from a server.
    known = known and (page.compression != _LZW or is_remote(location))
    whole_bytes = page.dtype is not None and page.bitspersample == 8 * page.dtype.itemsize
    as_gdal_sees = whole_bytes and page.dtype == dataset.dtype and page.fillorder == 1
    return Tiles(
        location,
        size,
        token,
        (rows, columns),
        fill=dataset.nodata or 0,
        decodable=known and as_gdal_sees and page.samplesperpixel == dataset.bands and not large,
        one_long_strip=large and page.compression != 1 and rows >= page.imagelength,
        orientation=int(page.tags.valueof("Orientation", 1)),
    )


def _check_large_tile(
    location: str, file: IO[bytes], size: int, page: Any, dataset: AsGdalSees
) -> None:
    """Try a tile that is huge for its bytes. GDAL would fill all the memory that a damaged
    header claims before it failed; a bare codec touches only as much as the tile holds."""
    rows, columns = dataset.chunk
    samples = 1 if page.planarconfig == 2 else page.samplesperpixel
    row_bytes = columns * samples * int(np.max(page.bitspersample)) // 8
    if rows * row_bytes <= _LARGEST_STRIP or not any(page.databytecounts):
        return
    index = int(np.flatnonzero(page.databytecounts)[0])
    if not page.is_tiled:  # the last strip may be shorter
        top = index % math.ceil(page.imagelength / rows) * rows
        rows = min(rows, page.imagelength - top)
    claimed, length = rows * row_bytes, min(page.databytecounts[index], size)
    if claimed < _DOUBTFUL_RATIO * length:
        return
    file.seek(page.dataoffsets[index])
    try:
        held = _decoded_bytes(page, file.read(length), claimed)
    except (KeyError, RuntimeError, ValueError):
        return  # GDAL may know the codec better
    if held < claimed // 4:  # subsampled colour may take under half
        raise InputError(
            f"{shown(location)} is damaged: its header claims tiles of {columns:,} x {rows:,} "
            "pixels, but they hold fewer; copy it again"
        )


def _decoded_bytes(page: Any, encoded: bytes, most: int) -> int:
    decode = tifffile.TIFF.DECOMPRESSORS[page.compression]
    if page.compression == _JPEG:
        return int(decode(encoded, tables=page.jpegtables).nbytes)
    if page.compression in (_LERC, *tifffile.TIFF.IMAGE_COMPRESSIONS):
        return int(decode(encoded).nbytes)
    return len(decode(encoded, out=most))


def _is_native(page: Any) -> bool:
    return bool(np.dtype(page.parent.byteorder + "u2").isnative)


def _chunk(page: Any) -> tuple[int, int]:
    if page.is_tiled:
        return page.tilelength, page.tilewidth
    return min(page.rowsperstrip or page.imagelength, page.imagelength), page.imagewidth


class Decoder:
    """Reads windows for one thread."""

    def __init__(self, tiles: Tiles) -> None:
        self._tiles = tiles
        self._file, size = _open(tiles.location, tiles.size)
        try:
            if size != tiles.size:
                raise InputError(f"{shown(tiles.location)} is not the file that the job began with")
            self._page = page = _index(tiles.location, size, tiles.token)
        except BaseException:
            self._file.close()
            raise
        self._planes = page.samplesperpixel if page.planarconfig == 2 else 1
        self._samples = page.samplesperpixel // self._planes
        self._swapped = page.dtype.itemsize > 1 and not _is_native(page)
        self._encoded, codec = np.empty(0, np.uint8), _PLAIN.get(page.compression)
        self._inflate = getattr(imagecodecs, f"{codec}_decode") if codec else None

    def close(self) -> None:
        self._file.close()

    def read(self, window: Window) -> HostArray:
        out = np.empty((self._planes, *window.shape, self._samples), self._page.dtype)
        if self._page.is_tiled or self._page.compression == _JPEG:
            self._read_chunks(window, list(out))
        else:
            self._read_strips(window, out)
        return out[0] if self._planes == 1 else out[..., 0].transpose(1, 2, 0)

    def _index_of(self, plane: int, chunk: Window) -> int:
        page, (rows, columns) = self._page, self._tiles.chunk
        down, across = -(-page.imagelength // rows), -(-page.imagewidth // columns)
        return int((plane * down + chunk.top // rows) * across + chunk.left // columns)

    def _read_chunks(self, window: Window, planes: list[HostArray]) -> None:
        page, shape = self._page, self._tiles.chunk
        tile = np.empty((*shape, self._samples), page.dtype)
        room = tile.reshape(-1).view(np.uint8)
        places = {
            self._index_of(plane, chunk): (planes[plane], chunk)
            for plane in range(self._planes)
            for chunk in window.cells(*shape)
        }
        for index, encoded in self._fetch(list(places)):
            out, chunk = places[index]
            part = chunk & window
            source, target = (
                part.moved(-chunk.top, -chunk.left),
                part.moved(-window.top, -window.left),
            )
            if not len(encoded):
                out[target.slices] = self._tiles.fill
            elif page.compression == _JPEG:
                decoded = page.decode(encoded.data, index, jpegtables=page.jpegtables)[0][0]
                out[target.slices] = decoded[source.slices]
            else:
                samples = self._decompressed(encoded, room, len(room)).view(tile.dtype)
                self._place(samples.reshape(tile.shape), source, out, target)

    def _read_strips(self, window: Window, planes: HostArray) -> None:
        """As one tall chunk, since a strip may be too small to repay its own steps."""
        rows, height = self._tiles.chunk[0], self._page.imagelength
        around = window.snapped(*self._tiles.chunk)
        tall = np.empty((*around.shape, self._samples), planes.dtype)
        rooms, row_bytes = tall.view(np.uint8).reshape(len(tall) // rows, -1), tall[0].nbytes
        source = window.moved(-around.top, 0)
        for plane, out in enumerate(planes):
            first, absent = self._index_of(plane, around), []
            for index, encoded in self._fetch(range(first, first + len(rooms))):
                room, top = rooms[index - first], around.top + (index - first) * rows
                if not len(encoded):
                    absent.append(window & around._replace(top=top, bottom=top + rows))
                    continue
                samples = self._decompressed(encoded, room, min(rows, height - top) * row_bytes)
                if not self._inflate:
                    room[: len(samples)] = samples
            self._place(tall, source, out, Window(0, 0, *window.shape))
            for gap in absent:
                out[gap.within(window)] = self._tiles.fill

    def _fetch(self, indices: Sequence[int]) -> Iterator[tuple[int, HostArray]]:
        """Each tile's bytes, valid until the next. Neighbours in the file share one read."""
        offsets, lengths = self._page.dataoffsets, self._page.databytecounts
        runs: list[list[int]] = []
        end = -1 - _MERGED_GAP
        for index in sorted(indices, key=offsets.__getitem__):
            if not (offsets[index] and lengths[index]):
                yield index, self._encoded[:0]
                continue
            if offsets[index] > end + _MERGED_GAP:
                runs.append([])
            runs[-1].append(index)
            end = offsets[index] + lengths[index]
        for run in runs:
            start = offsets[run[0]]
            size = min(max(offsets[i] + lengths[i] for i in run), self._tiles.size) - start
            if size > len(self._encoded):
                self._encoded = np.empty(size * 5 // 4, np.uint8)
            self._file.seek(start)
            fetched = self._encoded[: self._file.readinto(self._encoded[:size].data)]  # type: ignore[attr-defined]
            for index in run:
                if offsets[index] - start >= len(fetched):
                    raise EOFError("a tile lies beyond the end of the file")
                yield index, fetched[offsets[index] - start :][: lengths[index]]

    def _decompressed(self, encoded: HostArray, room: HostArray, size: int) -> HostArray:
        """A chunk's first `size` bytes. They are in `room`, if there is a codec."""
        held = len(self._inflate(encoded, out=room) if self._inflate else encoded)
        if held < size:
            raise EOFError(f"a tile holds {held:,} of its {size:,} bytes")
        return (room if self._inflate else encoded)[:size]

    def _place(self, chunk: HostArray, source: Window, out: HostArray, target: Window) -> None:
        place(
            chunk.byteswap() if self._swapped else chunk, source, self._page.predictor, out, target
        )

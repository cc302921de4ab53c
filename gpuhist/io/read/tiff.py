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

from gpuhist.core import buffers
from gpuhist.core.blocks import HostArray, Window
from gpuhist.core.locations import is_remote, shown
from gpuhist.errors import InputError
from gpuhist.io.read.surveys import Header, header_of
from gpuhist.io.read.tiff_chunks import Corner, place, place_stored

# Codecs whose output is the bare samples. LERC is absent because tifffile drops its mask.
_PLAIN = {1: None, 5: "lzw", 8: "deflate", 32946: "deflate", 50000: "zstd"}
_PREDICTED = {5, 8, 32946, 34925, 50000}  # with other codecs or none, GDAL ignores the predictor
_LZW, _JPEG, _LERC = 5, 7, 34887
_JPEG_LAYOUTS = {(1, 1, 1), (2, 3, 1), (6, 3, 1)}  # gray, RGB and YCbCr, each in one plane
_LARGEST_STRIP = 32 << 20  # tifffile decodes a strip whole; GDAL can stream a larger one
_MERGED_GAP = 1 << 14
_DECODED_BYTES = 24 << 20  # chunks are placed together, up to this many bytes of them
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
    compressed: bool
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
        if page.compression == _JPEG:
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
        compressed=page.compression != 1,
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


_Chunk = tuple[int, int, Corner, int]  # its offset and length in the file, its place and its index


class Decoder:
    """Reads windows for one thread. For each chunk, Python does little but call the codec."""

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
        self._row_bytes = tiles.chunk[1] * self._samples * page.dtype.itemsize
        self._swapped = page.dtype.itemsize > 1 and not _is_native(page)
        self._encoded = self._decoded = np.empty(0, np.uint8)
        codec = _PLAIN.get(page.compression)
        self._inflate: Any = getattr(imagecodecs, f"{codec}_decode") if codec else None

    def close(self) -> None:
        self._file.close()

    def read(self, window: Window) -> HostArray:
        out = buffers.empty((self._planes, *window.shape, self._samples), self._page.dtype)
        chunks = self._chunks(window)
        decode = self._decompress if self._inflate else self._copy
        if self._page.compression == _JPEG:
            decode = self._decode_jpeg
        for fetched, run in self._fetch([chunk for chunk in chunks if chunk[0] and chunk[1]]):
            decode(fetched, run, window, out)
        if self._swapped and not self._inflate:
            out.byteswap(inplace=True)
        for offset, length, corner, _ in chunks:
            if not (offset and length):
                out[corner[0]][(self._window(corner) & window).within(window)] = self._tiles.fill
        return out[0] if self._planes == 1 else out[..., 0].transpose(1, 2, 0)

    def _chunks(self, window: Window) -> list[_Chunk]:
        """Those that the window touches, in the order of the file."""
        page, (rows, columns) = self._page, self._tiles.chunk
        offsets, lengths = page.dataoffsets, page.databytecounts
        down, across = -(-page.imagelength // rows), -(-page.imagewidth // columns)
        return sorted(
            (offsets[index], lengths[index], (plane, y * rows, x * columns), index)
            for plane in range(self._planes)
            for y in range(window.top // rows, -(-window.bottom // rows))
            for x in range(window.left // columns, -(-window.right // columns))
            for index in [(plane * down + y) * across + x]
        )

    def _window(self, corner: Corner) -> Window:
        return Window(0, 0, *self._tiles.chunk).moved(*corner[1:])

    def _fetch(self, chunks: Sequence[_Chunk]) -> Iterator[tuple[memoryview, list[_Chunk]]]:
        """Neighbours in the file, and the bytes from the first one on, valid until the next."""
        runs: list[list[_Chunk]] = []
        end = -1 - _MERGED_GAP
        for chunk in chunks:
            if chunk[0] > end + _MERGED_GAP:
                runs.append([])
            runs[-1].append(chunk)
            end = chunk[0] + chunk[1]
        for run in runs:
            start = run[0][0]
            size = min(max(chunk[0] + chunk[1] for chunk in run), self._tiles.size) - start
            if size > len(self._encoded):
                self._encoded = np.empty(size * 5 // 4, np.uint8)
            self._file.seek(start)
            room = self._encoded.data[: max(0, size)]
            fetched = room[: self._file.readinto(room)]  # type: ignore[attr-defined]
            if run[-1][0] - start >= len(fetched):
                raise EOFError("a tile lies beyond the end of the file")
            yield fetched, run

    def _decode_jpeg(
        self, fetched: memoryview, run: list[_Chunk], window: Window, out: HostArray
    ) -> None:
        page = self._page
        for offset, length, corner, index in run:
            encoded, chunk = fetched[offset - run[0][0] :][:length], self._window(corner)
            decoded = page.decode(encoded, index, jpegtables=page.jpegtables)[0][0]
            part = chunk & window
            out[0][part.within(window)] = decoded[part.within(chunk)]

    def _copy(self, fetched: memoryview, run: list[_Chunk], window: Window, out: HostArray) -> None:
        starts = [chunk[0] - run[0][0] for chunk in run]
        for start, (_, length, corner, _) in zip(starts, run, strict=True):
            self._check(corner, min(length, len(fetched) - start))
        corners = [chunk[2] for chunk in run]
        place_stored(np.asarray(fetched), starts, corners, self._tiles.chunk, window, out)

    def _decompress(
        self, fetched: memoryview, run: list[_Chunk], window: Window, out: HostArray
    ) -> None:
        start, size = run[0][0], self._tiles.chunk[0] * self._row_bytes
        at_once = min(len(run), max(1, _DECODED_BYTES // size))
        if at_once * size > len(self._decoded):
            self._decoded = np.empty(at_once * size, np.uint8)
        rooms, inflate = self._decoded.data, self._inflate
        decoded = self._decoded[: at_once * size].view(out.dtype)
        decoded = decoded.reshape(at_once, *self._tiles.chunk, self._samples)
        for first in range(0, len(run), at_once):
            corners: list[Corner] = []
            for offset, length, corner, _ in run[first : first + at_once]:
                encoded = fetched[offset - start : offset - start + length]
                room = rooms[len(corners) * size : (len(corners) + 1) * size]
                if (held := len(inflate(encoded, out=room))) < size:
                    self._check(corner, held)
                corners.append(corner)
            if self._swapped:
                decoded.byteswap(inplace=True)
            place(decoded[: len(corners)], corners, self._page.predictor, window, out)

    def _check(self, corner: Corner, held: int) -> None:
        """That a chunk is whole. The last strip may be shorter than the others."""
        page, rows = self._page, self._tiles.chunk[0]
        size = self._row_bytes * (
            rows if page.is_tiled else min(rows, page.imagelength - corner[1])
        )
        if held < size:
            raise EOFError(f"a tile holds {held:,} of its {size:,} bytes")

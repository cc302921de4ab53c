"""How a TIFF is laid out, whether it is whole, and whether it can be decoded without GDAL."""

import io
import logging
import math
import uuid
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import IO, Any, NamedTuple

import numpy as np
import tifffile

from gpuhist.core.blocks import ceil_div
from gpuhist.core.locations import is_remote, shown
from gpuhist.errors import InputError
from gpuhist.io.read.surveys import Header, header_of

# Codecs whose output is the bare samples. LERC is absent because tifffile drops its mask.
CODECS = {1: None, 5: "lzw", 8: "deflate", 32946: "deflate", 50000: "zstd"}
_PREDICTED = {5, 8, 32946, 34925, 50000}  # with other codecs or none, GDAL ignores the predictor
JPEG, _LERC = 7, 34887
_JPEG_LAYOUTS = {(1, 1, 1), (2, 3, 1), (6, 3, 1)}  # gray, RGB and YCbCr, each in one plane
_MASK = 4  # as the type of a page
_LARGEST_STRIP = 32 << 20  # tifffile decodes a strip whole; GDAL can stream a larger one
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
    is_mask: bool = False  # the second page, with each eight pixels as one byte


def open_bytes(location: str, size: int | None, head: bytes = b"") -> tuple[IO[bytes], int]:
    """The file and its size, which a server is asked for only if it is not known."""
    if is_remote(location):
        from gpuhist.io.storage.remote import open_remote

        file: IO[bytes] = open_remote(location, size, head)
    else:
        file = open(location, "rb")  # noqa: PTH123, SIM115
    return file, file.seek(0, io.SEEK_END)


@lru_cache(maxsize=64)
def _pages(token: uuid.UUID) -> dict[bool, Any]:
    """A place for the pages of one file that this process has parsed."""
    return {}


def page_of(file: IO[bytes], token: uuid.UUID, is_mask: bool = False) -> Any:
    if is_mask not in (pages := _pages(token)):
        pages[is_mask] = _parsed(file, is_mask)
    return pages[is_mask]


def _parsed(file: IO[bytes], is_mask: bool) -> Any:
    file.seek(0)
    with tifffile.TiffFile(file, name="image.tif") as tiff:
        page = tiff.pages[int(is_mask)]
        page.is_only = not tiff.pages.is_multipage
        if page.compression not in _PREDICTED:
            page.predictor = 1
        if page.compression == JPEG:
            page.decode  # noqa: B018 (it is made on first use, from the open file)
    if is_mask:
        page.imagewidth, page.tilewidth = ceil_div(page.imagewidth, 8), page.tilewidth // 8
        page.dtype = np.dtype(np.uint8)
    return page


def header(location: str, token: uuid.UUID) -> Header | None:
    """None also if it is damaged, which GDAL tells better."""
    with suppress(Exception), open_bytes(location, None)[0] as file:
        return header_of(file, page_of(file, token))
    return None


class AsGdalSees(NamedTuple):
    bands: int
    dtype: str
    nodata: float | None
    chunk: tuple[int, int]


def inspect(
    location: str, token: uuid.UUID, dataset: AsGdalSees, size: int | None = None, head: bytes = b""
) -> Tiles:
    """Check that the file holds the tiles it claims, and decide which library decodes it."""
    file, size = open_bytes(location, size, head)
    with file:
        page = page_of(file, token)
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
    if page.compression == JPEG:
        known = (page.photometric, page.samplesperpixel, planes) in _JPEG_LAYOUTS
    else:
        predictors = (1, 2, 3) if is_native(page) else (1, 2)
        known = page.compression in CODECS and page.photometric <= 3
        known = known and page.predictor in predictors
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


def mask_of(image: Tiles, head: bytes) -> Tiles | None:
    """The mask that follows the image, if it is as GDAL writes them: one bit in the same chunks."""
    with open_bytes(image.location, image.size, head)[0] as file:
        first = page_of(file, image.token)
        if first.is_only or not image.decodable:
            return None
        page = page_of(file, image.token, is_mask=True)
    chunk = image.chunk[0], ceil_div(image.chunk[1], 8)
    alike = page.shape == (first.imagelength, first.imagewidth) and _chunk(page) == chunk
    form = page.subfiletype, page.bitspersample, page.fillorder, page.predictor
    if alike and form == (_MASK, 1, 1, 1) and page.compression in CODECS:
        return replace(image, chunk=chunk, fill=0, is_mask=True)
    return None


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
    if page.compression == JPEG:
        return int(decode(encoded, tables=page.jpegtables).nbytes)
    if page.compression in (_LERC, *tifffile.TIFF.IMAGE_COMPRESSIONS):
        return int(decode(encoded).nbytes)
    return len(decode(encoded, out=most))


def is_native(page: Any) -> bool:
    return bool(np.dtype(page.parent.byteorder + "u2").isnative)


def _chunk(page: Any) -> tuple[int, int]:
    if page.is_tiled:
        return page.tilelength, page.tilewidth
    return min(page.rowsperstrip or page.imagelength, page.imagelength), page.imagewidth

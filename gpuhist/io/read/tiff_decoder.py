"""Windows of a TIFF, decoded with imagecodecs, which is faster than through GDAL."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import imagecodecs
import numpy as np

from gpuhist.core import buffers
from gpuhist.core.blocks import HostArray, Window, ceil_div
from gpuhist.core.locations import is_remote, shown
from gpuhist.errors import InputError
from gpuhist.io.read.tiff import CODECS, JPEG, Tiles, is_native, open_bytes, page_of
from gpuhist.io.read.tiff_chunks import Corner, place, place_stored

_MERGED_GAP = 1 << 14
_DECODED_BYTES = 24 << 20  # chunks are placed together, up to this many bytes of them

# Readers that wait for a server outnumber the cores. If they all decoded at once, they would end
# together, and then all wait together.
_few_at_once = threading.Semaphore(os.cpu_count() or 1)

_Chunk = tuple[int, int, Corner, int]  # its offset and length in the file, its place and its index


class Decoder:
    """Reads windows for one thread. For each chunk, Python does little but call the codec."""

    def __init__(self, tiles: Tiles) -> None:
        self._tiles = tiles
        self._file, size = open_bytes(tiles.location, tiles.size)
        try:
            if size != tiles.size:
                raise InputError(f"{shown(tiles.location)} is not the file that the job began with")
            self._page = page = page_of(self._file, tiles.token, tiles.is_mask)
        except BaseException:
            self._file.close()
            raise
        self._planes = page.samplesperpixel if page.planarconfig == 2 else 1
        self._samples = page.samplesperpixel // self._planes
        self._row_bytes = tiles.chunk[1] * self._samples * page.dtype.itemsize
        self._swapped = page.dtype.itemsize > 1 and not is_native(page)
        self._turn = _few_at_once if is_remote(tiles.location) else nullcontext()
        codec = CODECS.get(page.compression)
        self._inflate: Any = getattr(imagecodecs, f"{codec}_decode") if codec else None

    def close(self) -> None:
        self._file.close()

    def read(self, window: Window) -> HostArray:
        out = buffers.empty((self._planes, *window.shape, self._samples), self._page.dtype)
        chunks = self._chunks(window)
        decode = self._decompress if self._inflate else self._copy
        if self._page.compression == JPEG:
            decode = self._decode_jpeg
        for fetched, run in self._fetch([chunk for chunk in chunks if chunk[0] and chunk[1]]):
            with self._turn:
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
        """Neighbours in the file, and the bytes from the first one on."""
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
            room = buffers.empty((1 << size.bit_length(),), np.uint8).data[: max(0, size)]
            self._file.seek(start)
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
        decoded = buffers.empty((at_once, *self._tiles.chunk, self._samples), out.dtype)
        rooms, inflate = decoded.data.cast("B"), self._inflate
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


def read_mask(decoder: Decoder, window: Window) -> HostArray | None:
    """Where pixels are valid, from the decoder of a mask's bytes. None if all are."""
    top, left, bottom, right = window
    packed = decoder.read(Window(top, left // 8, bottom, ceil_div(right, 8)))[..., 0]
    if packed.min() == 255:
        return None
    return np.unpackbits(packed, axis=1)[:, left % 8 :][:, : right - left].view(bool)

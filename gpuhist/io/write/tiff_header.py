"""The directories of a TIFF, all ahead of its pixels. tifffile would put each beside its own."""

import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gpuhist.core.blocks import HostArray

Tags = Mapping[int, HostArray | bytes]  # by code. Bytes are text.

_CODES = {"<u1": 2, "<u2": 3, "<u4": 4, "<f8": 12, "<u8": 16}
_TYPES = {np.dtype(name): code for name, code in _CODES.items()}


def shorts(*values: int) -> HostArray:
    return np.array(values, "<u2")


def longs(*values: int) -> HostArray:
    return np.array(values, "<u4")


class _Layout(NamedTuple):
    start: bytes
    entries: struct.Struct  # their number in a directory
    entry: struct.Struct
    width: int  # of an offset, and so of the longest value that an entry holds itself

    def directories_end(self, pages: Sequence[Tags]) -> int:
        """Each has a link before it, and the last one after it too."""
        sizes = (self.width + self.entries.size + self.entry.size * len(tags) for tags in pages)
        return len(self.start) + sum(sizes) + self.width


_CLASSIC = _Layout(b"II*\0", struct.Struct("<H"), struct.Struct("<HHI4s"), 4)
_BIG = _Layout(b"II+\0\x08\0\0\0", struct.Struct("<Q"), struct.Struct("<HHQ8s"), 8)


def header_size(pages: Sequence[Tags], big: bool) -> int:
    layout = _BIG if big else _CLASSIC
    values = (value for tags in pages for value in tags.values())
    sizes = (len(value) + 1 if isinstance(value, bytes) else value.nbytes for value in values)
    return layout.directories_end(pages) + sum(n + n % 2 for n in sizes if n > layout.width)


def header(pages: Sequence[Tags], big: bool) -> bytes:
    """Little-endian. Values too long for their entries follow all the directories."""
    start, entries, entry, width = layout = _BIG if big else _CLASSIC
    directories, long_values, end = bytearray(start), bytearray(), layout.directories_end(pages)
    for tags in pages:
        directories += (len(directories) + width).to_bytes(width, "little")
        directories += entries.pack(len(tags))
        for code, value in sorted(tags.items()):
            array = np.frombuffer(value + b"\0", np.uint8) if isinstance(value, bytes) else value
            content = array.tobytes()
            if len(content) > width:
                offset = end + len(long_values)
                long_values += content + bytes(len(content) % 2)
                content = offset.to_bytes(width, "little")
            directories += entry.pack(code, _TYPES[array.dtype], array.size, content)
    return bytes(directories + bytes(width) + long_values)

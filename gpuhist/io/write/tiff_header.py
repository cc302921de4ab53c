"""The directories of a TIFF, all ahead of its pixels. tifffile would put each beside its own."""

import struct
from collections.abc import Mapping, Sequence

import numpy as np

from gpuhist.core.blocks import HostArray

Tags = Mapping[int, HostArray | bytes]  # by code. Bytes are text.

_TYPES = {"u1": 2, "u2": 3, "u4": 4, "f8": 12, "u8": 16}


def shorts(*values: int) -> HostArray:
    return np.array(values, "<u2")


def longs(*values: int) -> HostArray:
    return np.array(values, "<u4")


def header(pages: Sequence[Tags], big: bool) -> bytes:
    """Little-endian. Its length depends on the types and lengths of the values alone."""
    start, count, place = (b"II+\0\x08\0\0\0", "<Q", "Q") if big else (b"II*\0", "<H", "I")
    width = struct.calcsize(place)
    entry = struct.Struct(f"<HH{place}{width}s")
    # Each directory has a link before it, and values too long for their entries follow them all.
    sizes = [width + struct.calcsize(count) + entry.size * len(tags) for tags in pages]
    directories, long_values = bytearray(start), bytearray()
    end = len(start) + sum(sizes) + width
    for tags in pages:
        directories += (len(directories) + width).to_bytes(width, "little")
        directories += struct.pack(count, len(tags))
        for code, value in sorted(tags.items()):
            array = np.frombuffer(value + b"\0", np.uint8) if isinstance(value, bytes) else value
            content = array.tobytes()
            if len(content) > width:
                offset = end + len(long_values)
                long_values += content + bytes(len(content) % 2)
                content = offset.to_bytes(width, "little")
            directories += entry.pack(code, _TYPES[array.dtype.str[1:]], array.size, content)
    return bytes(directories + bytes(width) + long_values)

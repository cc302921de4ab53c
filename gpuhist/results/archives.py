"""Reading a NumPy archive that may be damaged. `np.load` would allocate whatever it claims."""

import io
import math
import zipfile

import numpy as np

from gpuhist.core.blocks import HostArray

_HEADER_BYTES = 1 << 16
_NUMPY_CODECS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # zipfile unpacks others unbounded


def read_array(content: bytes, name: str, kinds: str, most_values: int) -> HostArray:
    """An array whose dtype is of one of these kinds. Raises ValueError, or what zipfile does."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        member = archive.getinfo(f"{name}.npy")
        most_bytes = 8 * most_values + _HEADER_BYTES
        if member.file_size > most_bytes or member.compress_type not in _NUMPY_CODECS:
            raise ValueError(f"`{name}` is too large, or oddly packed")
        with archive.open(member) as file:
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            values = math.prod(shape)
            fills_member = values * dtype.itemsize == member.file_size - file.tell()
            if dtype.kind not in kinds or values > most_values or not fills_member:
                raise ValueError(f"`{name}` is not valid")
            file.seek(0)
            return np.asarray(np.lib.format.read_array(file))

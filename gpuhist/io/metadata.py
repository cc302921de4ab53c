"""The text that gpuhist stores with a map, in any format."""

from contextlib import closing, suppress

import numpy as np

from gpuhist.core.blocks import Window
from gpuhist.core.locations import shown, suffix
from gpuhist.errors import InputError, StorageError
from gpuhist.io.storage.access import reading
from gpuhist.io.storage.staging import is_map_store, load_bytes

MAP_SUFFIXES = (".tif", ".tiff", ".zarr", ".png")
MODEL = "GPUHIST_MODEL"
COUNTS = "GPUHIST_COUNTS"
JOB = "GPUHIST_JOB"  # a digest of the input's version and of the settings
_HEADER_BYTES = 4096  # these hold the name of the software that wrote a TIFF
_CELL = (1024, 16384)


def read(location: str) -> dict[str, str]:
    with reading(shown(location)):
        if suffix(location) == ".zarr":
            from gpuhist.io.zarr_store import open_node

            stored = open_node(location)["labels"].attrs
            return {
                key: stored[key.lower()] for key in (MODEL, COUNTS, JOB) if key.lower() in stored
            }
        from gpuhist.io.datasets import Dataset

        with closing(Dataset(location, placed=False)) as dataset, dataset.use() as file:
            return dict(file.tags())


def is_map(location: str) -> bool:
    """Whether gpuhist wrote this. One small read tells, so it suits thousands of files."""
    with suppress(InputError, StorageError), reading(shown(location)):
        if suffix(location) == ".zarr":
            return is_map_store(location)
        if suffix(location) == ".png":
            return b'key="GPUHIST_' in load_bytes(f"{location}.aux.xml")
        if suffix(location) in MAP_SUFFIXES and b"gpuhist" in load_bytes(location, _HEADER_BYTES):
            with suppress(InputError):
                tags = read(location)
                return MODEL in tags or tags.get("TIFFTAG_SOFTWARE") == "gpuhist"
            return True  # a damaged one
    return False


def is_stump(location: str) -> bool:
    """Whether this is empty, or a TIFF cut off within its header, as a crash may leave a map."""
    try:
        start = load_bytes(location, _HEADER_BYTES)
    except (InputError, StorageError):
        return False
    if len(start) == _HEADER_BYTES or start[:2] not in (b"", b"II"):
        return False
    with suppress(InputError):
        read(location)
        return False
    return True


def labelled_pixels(location: str) -> int:
    """How many pixels of a map have a class. Reading them all shows any damage."""
    with reading(shown(location)):
        if suffix(location) == ".zarr":
            from gpuhist.io.zarr_store import open_node

            labels = open_node(location)["labels"]
            whole = Window(0, 0, *labels.shape)
            return sum(int(np.count_nonzero(labels[cell.slices])) for cell in whole.split(*_CELL))
        from gpuhist.io.datasets import Dataset

        with closing(Dataset(location, placed=False)) as dataset, dataset.use() as file:
            whole = Window(0, 0, *file.shape)
            # A PNG decodes only from the top down, in whole rows.
            cells = whole.split(*(file.shape if file.driver == "PNG" else _CELL))
            ranges = (((cell.top, cell.bottom), (cell.left, cell.right)) for cell in cells)
            return sum(int(np.count_nonzero(file.read(1, window=part))) for part in ranges)

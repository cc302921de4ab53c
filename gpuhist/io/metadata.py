"""The text that gpuhist stores with a map, in any format."""

from contextlib import closing

from gpuhist.io.locations import shown, suffix
from gpuhist.io.source import reading

MAP_SUFFIXES = (".tif", ".tiff", ".zarr", ".png")
MODEL = "GPUHIST_MODEL"
COUNTS = "GPUHIST_COUNTS"
JOB = "GPUHIST_JOB"  # a digest of the input's version and of the settings


def read(location: str) -> dict[str, str]:
    with reading(shown(location)):
        if suffix(location) == ".zarr":
            from gpuhist.io.zarr_store import open_node

            stored = open_node(location)["labels"].attrs
            return {
                key: stored[key.lower()] for key in (MODEL, COUNTS, JOB) if key.lower() in stored
            }
        from gpuhist.io.datasets import Dataset

        with closing(Dataset(location)) as dataset, dataset.use() as file:
            return dict(file.tags())

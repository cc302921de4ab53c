"""Class maps of large orthophoto mosaics, by k-means over their histogram."""

import importlib
from typing import TYPE_CHECKING

from gpuhist._version import __version__
from gpuhist.errors import GpuhistError, InputError, Notice, OptionError, OutputError

if TYPE_CHECKING:
    from gpuhist.api.arrays import distance_map, fit, histogram, segment, segment_stack
    from gpuhist.api.batches import batch
    from gpuhist.api.files import distance_file, segment_file
    from gpuhist.api.otsu import threshold_multiotsu
    from gpuhist.api.patches import polygons, sieve
    from gpuhist.api.sample import sample_image
    from gpuhist.api.scores import evaluate
    from gpuhist.api.zones import stats
    from gpuhist.maps.metrics import Scores
    from gpuhist.maps.tables import Table
    from gpuhist.results.batch import BatchResult
    from gpuhist.results.histogram import Histogram
    from gpuhist.results.model import Model
    from gpuhist.results.result import Result

__all__ = [
    "BatchResult",
    "GpuhistError",
    "Histogram",
    "InputError",
    "Model",
    "Notice",
    "OptionError",
    "OutputError",
    "Result",
    "Scores",
    "Table",
    "__version__",
    "batch",
    "distance_file",
    "distance_map",
    "evaluate",
    "fit",
    "histogram",
    "polygons",
    "sample_image",
    "segment",
    "segment_file",
    "segment_stack",
    "sieve",
    "stats",
    "threshold_multiotsu",
]

# Imported on first use, so that `gpuhist --help` does not wait for NumPy and Numba.
_HOMES = {
    "api.arrays": ["distance_map", "fit", "histogram", "segment", "segment_stack"],
    "api.batches": ["batch"],
    "api.files": ["distance_file", "segment_file"],
    "api.otsu": ["threshold_multiotsu"],
    "api.patches": ["polygons", "sieve"],
    "api.sample": ["sample_image"],
    "api.scores": ["evaluate"],
    "api.zones": ["stats"],
    "maps.metrics": ["Scores"],
    "maps.tables": ["Table"],
    "results.batch": ["BatchResult"],
    "results.histogram": ["Histogram"],
    "results.model": ["Model"],
    "results.result": ["Result"],
}


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            found = getattr(importlib.import_module(f"gpuhist.{module}"), name)
            return globals().setdefault(name, found)
    raise AttributeError(f"module 'gpuhist' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

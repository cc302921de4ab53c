"""What this installation has to work with."""

import platform
from contextlib import suppress
from importlib import metadata
from typing import Any

from gpuhist import __version__, backends
from gpuhist.engine.runners.machine import cores, memory_budget

_CORE = ("numpy", "numba", "dask", "tifffile", "imagecodecs", "rasterio", "zarr")
_OPTIONAL = ("distributed", "s3fs", "matplotlib", "cupy")


def findings() -> dict[str, Any]:
    import rasterio

    found = (item for item in metadata.distributions() if item.name)
    installed = {item.name.lower().partition("-cuda1")[0]: item.version for item in found}
    versions = {name: installed.get(name) for name in _CORE + _OPTIONAL}
    own = {"gpuhist": __version__, "python": platform.python_version()}
    problem = backends.why_no_cuda() or _why_kernels_fail()
    return {
        "versions": {**own, **versions, "gdal": rasterio.__gdal_version__},
        "threads": cores(),
        "memory": f"{memory_budget(None) / 1e9:.3g} GB by default",
        "gpus": _gpus(),
        "cuda": f"not in use: {problem}"
        if problem
        else "in use for CuPy arrays, --device cuda, and long jobs where it wins a trial",
    }


def _gpus() -> list[str]:
    """Those that the driver finds, usable or not."""
    with suppress(Exception):  # `why_no_cuda` tells what is wrong
        from gpuhist.backends.cuda.device import names

        return names()
    return []


def _why_kernels_fail() -> str | None:
    """A small job of gpuhist's own, on both devices."""
    import numpy as np

    from gpuhist.api.arrays import segment

    image = np.arange(192, dtype=np.uint8).reshape(8, 8, 3)
    try:
        labels = segment(image, 3, method="distance", smooth=3, device="cuda")
    except Exception as error:
        return f"a test kernel failed ({error}); reinstall the `cuda12` or `cuda13` extra"
    expected = segment(image, 3, method="distance", smooth=3, device="cpu")
    return None if (labels == expected).all() else "a test kernel gave a wrong answer"

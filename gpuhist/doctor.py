"""What this installation has to work with."""

import platform
from importlib import metadata
from typing import Any

from gpuhist import __version__, backends
from gpuhist.engine.plan import memory_budget
from gpuhist.engine.runners import local_threads

_PACKAGES = ("numpy", "numba", "dask", "distributed", "tifffile", "imagecodecs", "rasterio", "zarr")
_PACKAGES += ("s3fs", "matplotlib", "cupy", "cupy-cuda12x", "cupy-cuda13x")  # type: ignore[assignment]


def findings() -> dict[str, Any]:
    import rasterio

    installed = {item.name.lower(): item.version for item in metadata.distributions() if item.name}
    versions = {name.partition("-")[0]: installed[name] for name in _PACKAGES if name in installed}
    versions = {name: versions.get(name) for name in _PACKAGES if "-" not in name}  # type: ignore[misc]
    own = {"gpuhist": __version__, "python": platform.python_version()}
    gpus, problem = [], backends.why_no_cuda()
    if problem is None:
        from gpuhist.backends.cuda import device

        gpus, problem = device.names(), _why_kernels_fail()
    return {
        "versions": {**own, **versions, "gdal": rasterio.__gdal_version__},
        "threads": local_threads(),
        "memory": f"{memory_budget(None) / 1e9:.3g} GB by default",
        "gpus": gpus,
        "cuda": f"not in use: {problem}"
        if problem
        else "in use for CuPy arrays, large jobs and --device cuda",
    }


def _why_kernels_fail() -> str | None:
    """A driver is not enough: kernels also need the toolkit's compiler."""
    import numpy as np

    from gpuhist.api import segment

    image = np.arange(192, dtype=np.uint8).reshape(8, 8, 3)
    try:
        labels = segment(image, 3, method="distance", smooth=3, device="cuda")
    except Exception as error:
        return f"a test kernel failed ({error}); reinstall the `cuda12` or `cuda13` extra"
    expected = segment(image, 3, method="distance", smooth=3, device="cpu")
    return None if (labels == expected).all() else "a test kernel gave a wrong answer"

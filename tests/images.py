"""Test images, and files written and read by rasterio."""

import numpy as np
import rasterio

from gpuhist import sample_image

CRS, TRANSFORM = "EPSG:32632", rasterio.Affine(0.5, 0, 500_000, 0, -0.5, 5_400_000)


def scene(height=150, width=203, seed=0):
    whole = sample_image(512, seed)
    return np.ascontiguousarray(
        np.tile(whole, (height // 512 + 1, width // 512 + 1, 1))[::-1][:height, :width]
    )


def noise(shape, dtype, seed=0):
    generator = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return generator.normal(0, 50, shape).astype(dtype)
    limits = np.iinfo(dtype)
    return generator.integers(
        max(limits.min, -(2**40)), min(limits.max, 2**40), shape, dtype, endpoint=True
    )


def write(path, image, driver="GTiff", colors=None, mask=None, **profile):
    bands = np.atleast_3d(image).transpose(2, 0, 1)
    shape = dict(zip(("count", "height", "width"), bands.shape, strict=True))
    profile = {"crs": CRS, "transform": TRANSFORM, **shape, **profile}
    with rasterio.open(path, "w", driver=driver, dtype=bands.dtype, **profile) as file:
        if colors:
            file.colorinterp = [rasterio.enums.ColorInterp[name] for name in colors.split()]
        file.write(bands)
        if mask is not None:
            file.write_mask(mask)
    return path


def read(path):
    if str(path).lower().endswith(".zarr"):
        import zarr

        return zarr.open(zarr.storage.LocalStore(path, read_only=True), mode="r")["labels"][:]
    with rasterio.open(path) as file:
        return file.read(1)

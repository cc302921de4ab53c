"""A made-up orthophoto, so that there is something to try gpuhist on."""

from __future__ import annotations

import numpy as np

from gpuhist.core.blocks import HostArray
from gpuhist.core.locations import PathLike, absolute
from gpuhist.core.options import checked, documented
from gpuhist.core.values import whole
from gpuhist.io.storage.staging import Stage, check_target, writing

_WATER, _FOREST, _GRASS, _SOIL = (46, 84, 122), (36, 72, 40), (112, 150, 74), (178, 140, 98)
_PAVING = (208, 208, 204)


@documented()
def sample_image(size: int = 1024, seed: int = 0) -> HostArray:
    """Make up an orthophoto of fields, woods, a river, roads and roofs.

    Parameters
    ----------
    size : int, default 1024
        Pixels a side.
    seed : int, default 0
        The same seed gives the same image.

    Returns
    -------
    numpy.ndarray
        uint8 `(size, size, 3)`.

    {raises OptionError}

    Examples
    --------
    >>> sample_image(64).shape
    (64, 64, 3)
    """
    from scipy.ndimage import zoom

    size = checked("size", size, whole(1, 1 << 20))
    generator = np.random.default_rng(checked("seed", seed, whole(0, 2**64 - 1)))

    def noise(grain: int) -> HostArray:
        coarse = generator.standard_normal((size // grain + 2,) * 2, np.float32)
        return np.asarray(zoom(coarse, grain, order=1 if grain < 16 else 3)[:size, :size])

    y, x = np.ogrid[:size, :size]
    across, along = (x + y // 5) // 150, (y - x // 5 + size) // 110
    crops = generator.random((across.max() + 1, along.max() + 1))[across, along]
    image = np.where(crops[..., None] < 0.55, _GRASS, _SOIL).astype(np.float32)
    image *= (0.92 + 0.16 * (crops * 7 % 1) + 0.03 * np.sin((x + y / 5) * 0.9))[..., None]
    woods = noise(160) + 0.25 * noise(24) + 0.12 * noise(6) > 0.75
    image[woods] = np.outer(1 + 0.22 * noise(4)[woods], _FOREST)
    from_road = np.minimum((x + y // 5) % 450, (y - x // 5 + size) % 440)
    roofs = (
        (from_road > 14) & (from_road < 34) & ((x + y // 5) % 37 < 22) & ((y - x // 5) % 37 < 24)
    )
    image[roofs & ~woods & (noise(200) > 0.1)] = _PAVING
    image[np.abs((y - x / 3 + 70 * np.sin(x / 130)) % 1024 - 420 + 9 * noise(48)) < 34] = _WATER
    image[from_road < 8] = _PAVING
    image *= (1 + 0.04 * noise(64) + 0.03 * noise(3))[..., None]
    image += 3 * generator.standard_normal(image.shape, np.float32)
    return np.asarray(image.clip(0, 255).astype(np.uint8))


def write_sample(path: PathLike, size: int = 1024, overwrite: bool = False) -> None:
    import rasterio

    target = absolute(path)
    check_target(target, (), overwrite)
    place = {"crs": "EPSG:32632", "transform": rasterio.Affine(0.25, 0, 5e5, 0, -0.25, 54e5)}
    shape = {"width": size, "height": size, "count": 3, "dtype": "uint8"}
    with Stage(target, overwrite) as stage, writing(target):
        with rasterio.open(
            stage.file, "w", "GTiff", tiled=True, compress="deflate", **shape, **place
        ) as file:
            file.write(sample_image(size).transpose(2, 0, 1))
        stage.publish_file()

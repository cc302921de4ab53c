"""The patchwork, stored in each form that users have."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import rasterio
import zarr
from rasterio.windows import Window

from benchmarks.scenes import PATCH, Patchwork, heights, one_band, widened

_TILED = {"tiled": True, "blockxsize": PATCH, "blockysize": PATCH}
_DEFLATE = {**_TILED, "compress": "deflate", "predictor": 2}
_JPEG = {**_TILED, "compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 90}


def _surveyed(stripe):
    """Valid pixels, between ragged edges."""
    rows, columns = np.ogrid[: len(stripe), : stripe.shape[1]]
    margin = stripe.shape[1] // 20 + rows % 97
    return (columns >= margin) & (columns < stripe.shape[1] - margin)


def _with_alpha(rgb):
    return np.dstack([rgb, np.full(rgb.shape[:2], 255, np.uint8)]) * _surveyed(rgb)[..., None]


class Form(NamedTuple):
    profile: dict
    pixels: Callable = np.asarray
    masked: bool = False
    files_across: int = 1


FORMS = {
    "Deflate tiles": Form(_DEFLATE),
    "JPEG tiles": Form(_JPEG),
    "Zstd tiles": Form({**_DEFLATE, "compress": "zstd", "zstd_level": 3}),
    "raw tiles": Form(_TILED),
    "LZW strips": Form({"compress": "lzw", "predictor": 2}),
    "planar Deflate": Form({**_DEFLATE, "interleave": "band"}),
    "RGBA Deflate": Form({**_DEFLATE, "photometric": "rgb", "alpha": "yes"}, _with_alpha),
    "JPEG with mask": Form(_JPEG, masked=True),
    "16-bit RGB Deflate": Form({**_DEFLATE, "photometric": "rgb"}, widened),
    "8-bit band Deflate": Form(_DEFLATE, one_band),
    "float32 band Deflate": Form({**_DEFLATE, "predictor": 3}, heights),
    "64 files Deflate": Form(_DEFLATE, files_across=8),
    "Zarr Zstd": Form({"driver": "zarr"}),
}


@dataclass
class Bench:
    """What all suites share. Mosaics are written on first use, and kept in `folder`."""

    scene: Patchwork
    folder: Path
    size: int
    k: int
    repeats: int

    def stored(self, name, side=None):
        form, side = FORMS[name], side or self.size
        is_zarr = form.profile.get("driver") == "zarr"
        ending = ".zarr" if is_zarr else ".tif" * (form.files_across == 1)
        path = self.folder / f"{name.replace(' ', '-')}-{side}{ending}"
        if not path.exists():
            draft = path.with_name(f"draft-{path.name}")
            (_write_zarr if is_zarr else _write_tiffs)(draft, self.scene, form, side)
            draft.rename(path)
        return path


def _write_zarr(path, scene, form, side):
    layout = {"shape": (3, side, side), "chunks": (3, PATCH, PATCH), "dtype": "uint8"}
    array = zarr.create_array(path, dimension_names=("band", "y", "x"), overwrite=True, **layout)
    for top, stripe in scene.stripes(side):
        array[:, top : top + PATCH] = stripe.transpose(2, 0, 1)


def _write_tiffs(path, scene, form, side):
    step = -(-side // (form.files_across * PATCH)) * PATCH
    if form.files_across > 1:
        path.mkdir(exist_ok=True)
    with ExitStack() as stack:
        files = {}
        for top, rgb in scene.stripes(side):
            bands = np.atleast_3d(form.pixels(rgb)).transpose(2, 0, 1)
            for left in range(0, side, step):
                part = bands[..., left : left + step]
                if top % step == 0:
                    target = path / f"{top:06}-{left:06}.tif" if path.is_dir() else path
                    file = _create(target, form, part, top, left, min(step, side - top))
                    files[left] = stack.enter_context(file)
                window = Window(0, top % step, part.shape[2], part.shape[1])
                files[left].write(part, window=window)
                if form.masked:
                    files[left].write_mask(_surveyed(rgb), window=window)


def _create(path, form, bands, top, left, height):
    transform = rasterio.Affine(0.125, 0, 4e5 + left / 8, 0, -0.125, 56e5 - top / 8)
    shape = bands.shape[2], height, len(bands)
    options = {"bigtiff": "if_safer", "num_threads": "all_cpus", **form.profile}
    return rasterio.open(
        path, "w", "GTiff", *shape, "EPSG:25832", transform, bands.dtype, **options
    )

"""File to file without gpuhist: k classes, a 3 x 3 median, and a tiled Deflate GeoTIFF.

python -m benchmarks.peers {script,batch,dask,vips,grass} METHOD K INPUT OUTPUT

Each imports only what it needs, since it is timed as a whole process.
"""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

CORES = len(os.sched_getaffinity(0))
OUTPUT = {"tiled": True, "blockxsize": 512, "blockysize": 512, "compress": "deflate", "zlevel": 1}


def script(method, k, source, target, threads=CORES):
    """rasterio windows on threads, through a recipe. Smoothing leaves seams between windows."""
    import cv2
    import rasterio
    from rasterio.windows import Window, subdivide

    from benchmarks.recipes import RECIPES

    cv2.setNumThreads(1)
    handles = {}

    def pixels(window):
        thread = threading.get_ident()
        if thread not in handles:
            handles[thread] = rasterio.open(source)
        return cv2.merge(tuple(handles[thread].read(window=window)))

    with rasterio.open(source) as file:
        profile, (height, width) = file.meta | OUTPUT | {"count": 1}, file.shape
        shape = (2048, 2048) if file.profile["tiled"] else (512, width)
    windows = subdivide(Window(0, 0, width, height), *shape)
    with rasterio.Env(GDAL_CACHEMAX=1 << 27), ThreadPoolExecutor(threads) as pool:
        if len(windows) == 1:
            pixels = {windows[0]: pixels(windows[0])}.get
        label = RECIPES[method](lambda f: list(pool.map(lambda w: f(pixels(w)), windows)), k)
        pieces = pool.map(lambda window: cv2.medianBlur(label(pixels(window)), 3), windows)
        with rasterio.open(target, "w", num_threads=threads, **profile) as file:
            for window, piece in zip(windows, pieces, strict=True):
                file.write(piece, 1, window)
            halvings = ((max(height, width) - 1) // 512).bit_length()
            file.build_overviews([2 << n for n in range(halvings)])


def batch(method, k, sources, targets):
    """The script, an image to a thread."""
    Path(targets).mkdir()
    with ThreadPoolExecutor(CORES) as pool:
        images = Path(sources).iterdir()
        list(pool.map(lambda path: script(method, k, path, Path(targets, path.name), 1), images))


def lazy_labels(image, method, k):
    """The usual Dask stack, on an array `(y, x, band)`."""
    import dask.array as da
    from dask_image.ndfilters import median_filter
    from skimage.filters import threshold_multiotsu

    bands = [image[..., band].astype(np.float32) for band in range(3)]
    if method == "gray":
        values = sum(w * band for w, band in zip((0.299, 0.587, 0.114), bands, strict=True))
    else:
        means = da.compute(*(band.mean(dtype=np.float64) for band in bands))
        values = da.sqrt(sum((b - float(m)) ** 2 for b, m in zip(bands, means, strict=True)))
        least, most = da.compute(values.min(), values.max())
        values = (values - least) * (255 / (most - least))
    levels = (values + 0.5).astype(np.uint8)
    cuts = threshold_multiotsu(hist=da.bincount(levels.ravel(), minlength=256).compute(), classes=k)
    table = np.uint8(np.digitize(range(256), cuts, right=True) + 1)
    return median_filter(levels.map_blocks(table.take, dtype=np.uint8), size=3)


def dask(method, k, source, target):
    import rioxarray

    image = rioxarray.open_rasterio(source, chunks=(-1, 2048, 2048), lock=False)
    labels = lazy_labels(image.data.transpose(1, 2, 0), method, k)
    image.isel(band=0).copy(data=labels).rio.to_raster(target, lock=threading.Lock(), **OUTPUT)


def vips(method, k, source, target):
    """`gray` only, and without georeferencing or overviews."""
    from pyvips import Image

    from benchmarks.recipes import class_of_level, optimal_cuts

    first, second = (
        Image.tiffload(source, access="sequential").recomb([[0.299, 0.587, 0.114]]).cast("uchar")
        for _ in range(2)
    )
    table = class_of_level(optimal_cuts(first.hist_find().numpy().ravel(), k))
    tiles = {"tile": True, "tile_width": 512, "tile_height": 512}
    labels = second.maplut(Image.new_from_array([table.tolist()]).cast("uchar")).median(3)
    labels.tiffsave(target, compression="deflate", level=1, predictor="none", **tiles)


def grass(method, k, source, target):
    """`color` only: i.cluster on its default sample, and i.maxlik. It does not smooth."""
    import subprocess

    group = "group=rgb subgroup=rgb signaturefile=classes"
    steps = [
        'r.external input="$0" output=band',
        "g.region raster=$(g.list raster separator=comma)",
        "i.group group=rgb subgroup=rgb input=$(g.list raster separator=comma)",
        f"i.cluster {group} classes={k}",
        f"i.maxlik {group} output=classes",
        'r.out.gdal -c --overwrite input=classes output="$1" createopt=TILED=YES,COMPRESS=DEFLATE',
    ]
    command = ["grass", "--tmp-location", source, "--exec", "sh", "-ec", "\n".join(steps)]
    subprocess.run([*command, source, target], check=True, capture_output=True)


if __name__ == "__main__":
    name, method, k, source, target = sys.argv[1:]
    {peer.__name__: peer for peer in (script, batch, dask, vips, grass)}[name](
        method, int(k), source, target
    )

"""The least that a file-to-file job can take: one decode, and encoding its map."""

import threading
from concurrent.futures import ThreadPoolExecutor

import rasterio
import tifffile
import zarr
from isal import isal_zlib

from benchmarks.timing import call_seconds
from gpuhist.engine.runners.machine import cores


def floor_seconds(source, class_map, repeats):
    """Decoding with the faster of tifffile and rasterio, and encoding as gpuhist does."""
    decoders = [_by_zarr] if source.suffix == ".zarr" else [_by_tifffile, _by_rasterio]
    decoding = min(call_seconds(lambda d=decode: d(source), repeats) for decode in decoders)
    with tifffile.TiffFile(class_map) as tiff:
        tiles = [tile for page in tiff.pages for tile, _, _ in page.segments()]
    return decoding + call_seconds(
        lambda: _on_all_cores(lambda tile: isal_zlib.compress(tile, 1), tiles), repeats
    )


def _on_all_cores(work, items):
    def run(share):
        for item in share:
            work(item)

    with ThreadPoolExecutor(cores()) as pool:
        list(pool.map(run, [items[i :: cores()] for i in range(cores())]))


def _files(source):
    return sorted(source.iterdir()) if source.is_dir() else [source]


def _by_tifffile(source):
    for path in _files(source):
        with tifffile.TiffFile(path) as tiff:
            tiff.filehandle.set_lock(True)
            for page in tiff.pages:  # the image, and its mask
                # The decoder is made before the threads start, since making it moves the handle.
                def decode(index, page=page, handle=tiff.filehandle, decoder=page.decode):
                    with handle.lock:
                        handle.seek(page.dataoffsets[index])
                        encoded = handle.read(page.databytecounts[index])
                    decoder(encoded, index, jpegtables=page.jpegtables)

                _on_all_cores(decode, range(len(page.dataoffsets)))


def _by_rasterio(source):
    for path in _files(source):
        opened = threading.local()

        def read(window, path=path, opened=opened):
            file = vars(opened).get("file") or vars(opened).setdefault("file", rasterio.open(path))
            file.read(window=window)
            if file.mask_flag_enums[0] == [rasterio.enums.MaskFlags.per_dataset]:
                file.read_masks(1, window=window)

        with rasterio.open(path) as file:
            shape = (512, 2048) if file.profile["tiled"] else (64, file.width)
            whole = rasterio.windows.Window(0, 0, file.width, file.height)
        with rasterio.Env(GDAL_CACHEMAX=64 << 20):
            _on_all_cores(read, rasterio.windows.subdivide(whole, *shape))


def _by_zarr(source):
    array = zarr.open_array(source, mode="r")
    corners = [
        (y, x) for y in range(0, array.shape[1], 512) for x in range(0, array.shape[2], 4096)
    ]
    _on_all_cores(lambda at: array[:, at[0] : at[0] + 512, at[1] : at[1] + 4096], corners)

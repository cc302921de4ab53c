"""Many files as one image, and one image as many tasks."""

import gc
import itertools
import pickle
import resource
from collections import Counter
from functools import partial

import imagecodecs
import numpy as np
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import gpuhist
from gpuhist import InputError
from gpuhist.core.settings import Settings
from gpuhist.engine import plan
from gpuhist.engine.runners import machine
from gpuhist.engine.runners.cluster import _Ticket
from gpuhist.engine.runners.graph import add_up
from gpuhist.engine.runners.machine import cores
from gpuhist.inputs.scans import stored_scan
from gpuhist.io.read import source, tiff_decoder
from gpuhist.io.read.opening import open_image
from tests import reference
from tests.images import TRANSFORM, read, scene, write


def at(top, left):
    return TRANSFORM @ TRANSFORM.translation(left, top)


def test_one_model_for_all_tiles(tmp_path):
    tiles = [
        write(tmp_path / f"{i}.tif", np.uint8([row]), transform=at(0, 2 * i))
        for i, row in enumerate([(10, 20), (200, 210)])
    ]
    gpuhist.segment_file(tiles, tmp_path / "map.tif", 2)
    assert read(tmp_path / "map.tif").tolist() == [[1, 1, 2, 2]]


def test_gaps_and_overlaps(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 900_000)
    (tmp_path / "tiles/deeper").mkdir(parents=True)
    whole, valid = np.zeros((1300, 1500, 3), np.uint8), np.zeros((1300, 1500), bool)
    places = {"a.tif": (300, 0), "b.TIF": (0, 411), "deeper/c.tif": (599, 777)}
    for seed, (name, (top, left)) in enumerate(places.items()):
        tile, nodata = scene(701, 723, seed).clip(3, 250), (0, 255, 1)[seed]
        tile[100:400, 50:150] = nodata
        write(
            tmp_path / "tiles" / name, tile, transform=at(top, left), nodata=nodata, tiled=seed > 0
        )
        region, good = np.s_[top : top + 701, left : left + 723], tile[..., 0] != nodata
        whole[region][good], valid[region][good] = tile[good], True
    (tmp_path / "tiles/notes.txt").write_text("not an image")
    (tmp_path / "tiles/._a.tif").write_text("nor this")

    result = gpuhist.segment_file(
        tmp_path / "tiles", tmp_path / "map.tif", 4, method="distance", smooth=3
    )
    with rasterio.open(tmp_path / "map.tif") as file:
        assert file.transform == TRANSFORM
        assert_array_equal(file.read(1), reference.segment(whole, 4, "distance", 3, valid))
    assert gpuhist.fit(tmp_path / "tiles", 4, method="distance") == result.model


@pytest.mark.filterwarnings("ignore:Counted as separate")
def test_separate_images_are_all_counted(tmp_path):
    same_place = [write(tmp_path / f"{seed}.tif", scene(seed=seed)) for seed in range(2)]
    nowhere = write(tmp_path / "c.png", scene(20, 30), "PNG", crs=None, transform=None)
    assert gpuhist.histogram(same_place) == gpuhist.histogram(scene()) + gpuhist.histogram(
        scene(seed=1)
    )
    assert gpuhist.histogram([*same_place, nowhere]).total == 2 * 150 * 203 + 600


@pytest.mark.parametrize(
    ("image", "profile", "words"),
    [
        (scene()[..., 0], {}, "bands"),
        (scene().astype(np.uint16), {}, "bands"),
    ],
)
def test_a_mismatch_names_both_files(tmp_path, image, profile, words):
    files = write(tmp_path / "first.tif", scene()), write(tmp_path / "second.tif", image, **profile)
    with pytest.raises(InputError, match=f"first.tif and .*second.tif differ in .*{words}"):
        gpuhist.segment_file(files, tmp_path / "map.tif")


def test_more_files_than_handles(tmp_path, cli):
    image = scene(200, 200)
    (tmp_path / "tiles").mkdir()
    for top, left in itertools.product(range(0, 200, 10), repeat=2):
        tile = image[top : top + 10, left : left + 10]
        write(
            tmp_path / f"tiles/{top}-{left}.tif",
            tile,
            transform=at(top, left),
            mask=np.ones((10, 10), bool),
        )
    limited = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))}
    cli("segment", "tiles", "-o", "map.tif", "-k", 3, "--method", "gray", **limited)
    assert_array_equal(read(tmp_path / "map.tif"), reference.segment(image, 3))


@settings(max_examples=10)
@given(
    shape=st.sampled_from([(1025, 1537), (1023, 514), (2049, 40), (3, 2100)]),
    chunk=st.sampled_from([(16, 16), (208, 336), (512, 512), (5, None), (600, None)]),
    window=st.sampled_from([None, 3, 9]),
    memory=st.sampled_from(["1MB", "2GB"]),
    method=st.sampled_from(["gray", "distance", "color"]),
    output=st.sampled_from(["map.tif", "map.zarr"]),
)
def test_no_seams_between_cells_stripes_or_tasks(
    tmp_path, device, shape, chunk, window, memory, method, output
):
    image = scene(*shape)
    image[image[..., 0] % 29 == 0] = 0
    image[:520, :520][:-1] = 0
    layout = {"tiled": True, "blockxsize": chunk[1]} if chunk[1] else {}
    # With a CRS, a Zarr map would need pyproj, which ci/gpu-check has no room to carry.
    path = write(tmp_path / "a.tif", image, crs=None, nodata=0, blockysize=chunk[0], **layout)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "BLOCK_BYTES", 800_000)
        patch.setattr(plan, "task_shape", lambda raster, workers, tile, *_: (max(tile, 512),) * 2)
        options = {"method": method, "smooth": window, "memory": memory, "device": device.name}
        result = gpuhist.segment_file(path, tmp_path / output, 4, overwrite=True, **options)
    wanted = gpuhist.segment(image, 4, method=method, smooth=window, nodata=0, channel_axis=-1)
    assert_array_equal(read(tmp_path / output), wanted)
    assert (result.counts.tolist(), result.device) == (
        np.bincount(wanted.ravel())[1:].tolist(),
        device.name,
    )


@pytest.mark.parametrize(
    ("dtype", "method", "bands"),
    [
        ("uint16", "color", 3),
        ("uint8", "color", 6),
        ("float32", "gray", 1),
        ("float32", "pca", 3),
        ("uint16", "distance", 1),
        ("uint8", "exg", 3),
    ],
)
@pytest.mark.filterwarnings("ignore:.*stray")
def test_files_and_arrays_agree(tmp_path, dtype, method, bands):
    image = np.dstack([scene(1100, 1100), scene(1100, 1100, 1)])[..., :bands].astype(dtype) * (
        1 if dtype == "uint8" else 99
    )
    if dtype == "float32":
        image[5, 5] = 1e15
    path = write(tmp_path / "a.tif", image, tiled=True, photometric="minisblack")
    gpuhist.segment_file(path, tmp_path / "map.tif", 4, method=method, smooth=3)
    assert_array_equal(
        read(tmp_path / "map.tif"), gpuhist.segment(image, 4, method=method, smooth=3)
    )


@pytest.mark.parametrize("method", ["gray", "distance", "color"])
@pytest.mark.parametrize(("memory", "least", "most"), [("2GB", 1, 1), ("1MB", 2, 2.3)])
def test_tiles_are_decoded_once_if_they_fit_and_else_twice(
    tmp_path, monkeypatch, method, memory, least, most
):
    decoded, decode = Counter(), imagecodecs.zstd_decode
    monkeypatch.setattr(
        imagecodecs, "zstd_decode", lambda tile, out: decoded.update("t") or decode(tile, out=out)
    )
    path = write(tmp_path / "a.tif", scene(3072, 3072), tiled=True, compress="zstd", zstd_level=1)
    gpuhist.segment_file(path, tmp_path / "map.tif", 4, method=method, smooth=3, memory=memory)
    corners = 4 * cores()  # each thread may look for a border
    assert least * 12**2 <= decoded["t"] <= most * 12**2 + corners


def test_five_bands_are_decoded_once_for_all_their_passes(tmp_path, monkeypatch):
    decoded, decode = Counter(), imagecodecs.zstd_decode
    monkeypatch.setattr(
        imagecodecs, "zstd_decode", lambda tile, out: decoded.update("t") or decode(tile, out=out)
    )
    image = np.dstack([scene(2304, 2304), scene(2304, 2304, seed=1)[..., :2]])
    profile = {"tiled": True, "compress": "zstd", "zstd_level": 1, "photometric": "minisblack"}
    path = write(tmp_path / "a.tif", image, **profile)
    result = gpuhist.segment_file(path, tmp_path / "map.tif", 4, nodata="none", memory="2GB")
    assert decoded["t"] == 9**2
    labels = read(tmp_path / "map.tif")
    assert_array_equal(labels, gpuhist.segment(image, 4, nodata="none"))
    means = [image[labels == label].mean(axis=0) for label in range(1, 5)]
    assert result.model.centers == pytest.approx(np.array(means))


@pytest.mark.parametrize(("compress", "kept"), [("none", 0), ("zstd", 2100**2)])
def test_only_what_is_costly_to_read_again_is_kept(tmp_path, compress, kept):
    path = write(tmp_path / "a.tif", scene(2100, 2100), tiled=True, compress=compress)
    scan = stored_scan(
        [open_image(str(path), Settings())],
        Settings(),
        None,
        client=None,
        progress=None,
        writes=True,
    )
    assert scan.count(None, None).counts.sum() == 2100**2
    assert scan._cache.pixels == kept


def test_a_preview_holds_no_block_of_a_wide_file(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 100_000)
    path = write(tmp_path / "a.tif", scene(40, 30_000), blockysize=1)
    image = open_image(str(path), Settings())
    scan = stored_scan([image], Settings(), None, client=None, progress=None)
    scan.count(None, None)
    assert scan.preview_step > image.raster.block_shape[0]
    assert {block.pixels.base is None for _, block in scan.seen.samples} == {True}


def test_no_pixels_wait_for_the_garbage_collector(tmp_path):
    """The command seldom runs it."""
    path = write(tmp_path / "a.tif", scene(2100, 2100), tiled=True)
    job = partial(gpuhist.segment_file, path, tmp_path / "map.tif", 4, smooth=3, overwrite=True)
    job()  # compiling makes garbage of its own
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        job()
        gc.collect()
        held = [item for item in gc.get_referents(*gc.garbage) if isinstance(item, np.ndarray)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert not held


def test_large_blocks_give_the_same_map(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 60_000)
    monkeypatch.setattr(plan, "_MANY_BLOCKS", 16)
    image = scene(2100, 2100)
    path = write(tmp_path / "a.tif", image, tiled=True, blockxsize=64, blockysize=64)
    shapes, blocks = set(), tiff_decoder.Decoder.read
    monkeypatch.setattr(
        tiff_decoder.Decoder, "read", lambda *a: shapes.add(a[1].shape) or blocks(*a)
    )
    gpuhist.segment_file(path, tmp_path / "map.tif", 4, smooth=3, memory="9GB")
    assert max(rows * columns for rows, columns in shapes) > 60_000 or cores() > 4
    assert_array_equal(read(tmp_path / "map.tif"), gpuhist.segment(image, 4, smooth=3))


@pytest.mark.parametrize(
    ("side", "workers", "room", "factor"),
    [(52_000, 32, 10**11, 4), (52_000, 64, 10**11, 2), (52_000, 8, 10**9, 1), (9000, 2, 10**10, 1)],
)
def test_blocks_grow_as_far_as_threads_and_memory_allow(side, workers, room, factor):
    assert plan.with_large_blocks(raster(side, (512, 512)), workers, room).block_factor == factor


def raster(side, chunk):
    return source.Raster("a", (side, side), np.dtype("uint8"), ("",) * 3, chunk)


@pytest.mark.parametrize("workers", [1, 2, 8, 200])
@pytest.mark.parametrize("chunk", [(512, 512), (256, 256), (1, 52_000)])
def test_halos_decode_at_most_three_tenths_more(workers, chunk):
    mosaic = raster(52_000, chunk)
    windows = mosaic.window.split(*plan.task_shape(mosaic, workers, 512, 1))
    touched = sum(len(list((w.grown(1) & mosaic.window).cells(*chunk))) for w in windows)
    assert touched / len(list(mosaic.window.cells(*chunk))) <= (1.3 if workers < 200 else 1.7)
    assert len(windows) >= min(workers, 100)


def test_the_plan_of_a_terapixel_is_small():
    mosaic = raster(1_000_000, (512, 512))
    windows = mosaic.window.split(*plan.task_shape(mosaic, 256))
    graph = {task.key: task for task in map(_Ticket("job", {}).task, range(len(windows)))}
    graph |= add_up(list(graph))[0]
    assert sum(window.size for window in windows) == 10**12
    assert len(graph) + len(mosaic.window.split(*plan.task_shape(mosaic, 256, 512, 1))) < 100_000
    assert len(pickle.dumps(graph)) < 50e6


def test_memory_caps_the_tasks_and_yields_to_limits():
    one = plan.task_bytes(raster(16384, (512, 512)))
    assert [machine.tasks_at_once(budget, one, 64) for budget in (10**6, 10**12)] == [1, 64]
    assert 1 < machine.tasks_at_once(10**9, one, 64) <= 10**9 // one
    assert machine.memory_budget(None, limit=10**9) < 10**9
    assert machine.memory_budget(5 * 10**8, limit=10**10) == 5 * 10**8

"""What is written, as other readers see it; and what is refused."""

import errno
import json
import os
import resource
import struct

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import rioxarray  # noqa: F401 (it adds .rio)
import tifffile
import xarray
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from rio_cogeo.cogeo import cog_validate

import gpuhist
from gpuhist import InputError, Model, OutputError
from gpuhist.engine.journal import Journal
from gpuhist.io.storage.staging import Stage
from gpuhist.io.write import cog
from gpuhist.io.write.zarr import ZarrSink
from tests import reference
from tests.images import CRS, TRANSFORM, noise, read, scene, write

CUSTOM = "+proj=laea +lat_0=47.3 +lon_0=11.1 +x_0=1000 +ellps=GRS80 +units=us-ft"
ROTATED = TRANSFORM @ rasterio.Affine.rotation(17)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("big", [False, True])
def test_a_valid_cog_of_exactly_the_inputs_size(tmp_path, monkeypatch, big):
    monkeypatch.setattr(cog, "needs_bigtiff", lambda *size: big)
    image = scene(1001, 2503)
    result = gpuhist.segment_file(
        write(tmp_path / "a.tif", image), tmp_path / "b.tif", 5, method="gray"
    )
    assert cog_validate(tmp_path / "b.tif", strict=True) == (True, [], [])
    labels = reference.segment(image, 5)
    with rasterio.open(tmp_path / "b.tif") as made, rasterio.open(tmp_path / "a.tif") as given:
        assert (made.shape, made.bounds, made.crs, made.nodata) == (
            given.shape,
            given.bounds,
            CRS,
            0,
        )
        assert made.overviews(1) == [2, 4, 8]
        colors = [made.colormap(1)[label][:3] for label in range(1, 6)]
    assert_array_equal(colors, result.model.colors)
    means = [image[labels == label].mean(axis=0) for label in range(1, 6)]
    assert_allclose(colors[0], means[0], atol=1.5)  # no other looks like it, so it is not moved
    with tifffile.TiffFile(tmp_path / "b.tif") as file:
        assert file.is_bigtiff == big
        for level, page in enumerate(file.pages):
            assert_array_equal(page.asarray(), labels[:: 2**level, :: 2**level])
    assert Model.load(tmp_path / "b.tif") == result.model
    assert names(tmp_path) == ["a.tif", "b.tif", "b.tif.aux.xml"]


def test_bigtiff_is_chosen_where_4_gib_could_be_passed():
    assert cog.needs_bigtiff((56_000, 56_000))
    assert cog.needs_bigtiff((28_000, 28_000), itemsize=4)
    assert not cog.needs_bigtiff((16_384, 16_384))


def test_overviews_hold_only_real_classes(tmp_path):
    model = gpuhist.fit(np.uint8([[10, 20, 30, 40, 50]]), 5)
    gpuhist.segment_file(
        write(tmp_path / "a.tif", np.tile(np.uint8([10, 50]), (1100, 700))),
        tmp_path / "b.tif",
        model=model,
    )
    with rasterio.open(tmp_path / "b.tif") as file:
        for factor in file.overviews(1):
            assert set(file.read(1, out_shape=(1100 // factor, 1400 // factor)).flat) <= {1, 5}


@pytest.mark.parametrize(
    ("crs", "transform"),
    [(CRS, TRANSFORM), (CUSTOM, ROTATED), ("+proj=eqearth +datum=WGS84", TRANSFORM)],
)
def test_tiff_to_zarr_to_tiff_and_png(tmp_path, crs, transform):
    chain = [write(tmp_path / "a.tif", scene(1100, 1200), crs=crs, transform=transform)]
    for name in ("b.zarr", "c.tif", "d.png"):
        gpuhist.segment_file(chain[-1], tmp_path / name, 3, method="gray")
        chain.append(tmp_path / name)
    with rasterio.open(chain[0]) as given:
        for path in chain[2:]:
            with rasterio.open(path) as made:
                assert (made.crs, made.transform, made.nodata) == (given.crs, transform, 0)
                assert_array_equal(made.read(1), read(chain[1]))
        labels = xarray.open_zarr(chain[1], decode_coords="all", mask_and_scale=False)["labels"]
        assert (labels.rio.crs, labels.rio.transform(), labels.rio.nodata) == (
            given.crs,
            transform,
            0,
        )
        with rasterio.open(f'ZARR:"{chain[1]}":/labels') as by_gdal:
            assert (by_gdal.crs, by_gdal.nodata) == (given.crs, 0)
            assert by_gdal.transform == transform or transform is ROTATED
            assert_array_equal(by_gdal.read(1), labels)
    assert Model.load(chain[1]).k == Model.load(chain[3]).k == 3


@pytest.mark.parametrize("through", [[], ["between.zarr"]])
def test_gcps_and_rpcs(tmp_path, through):
    gcps = [
        GroundControlPoint(y, x, 7 + x / 999, 50 - y / 999, 3.5)
        for y, x in [(0, 0), (0, 200), (150, 0)]
    ]
    scalars = {
        f"{axis}_{kind}": 1.5
        for axis in ("height", "lat", "line", "long", "samp")
        for kind in ("off", "scale")
    }
    series = {
        f"{axis}_{part}_coeff": [1 / 8] * 20 for axis in ("line", "samp") for part in ("num", "den")
    }
    path = first = write(
        tmp_path / "a.tif",
        scene(),
        gcps=gcps,
        rpcs=RPC(**scalars, **series),
        crs="EPSG:4326",
        transform=None,
    )
    for name in [*through, "b.tif"]:
        path = gpuhist.segment_file(path, tmp_path / name, 3).output
    with rasterio.open(first) as given, rasterio.open(path) as made:
        assert [p.asdict() for p in made.gcps[0]] == [p.asdict() for p in given.gcps[0]]
        assert (made.gcps[1], made.rpcs) == (given.gcps[1], given.rpcs)
        assert len(made.gcps[0]) == 3


@pytest.mark.parametrize("name", ["d.tif", "d.png", "d.zarr"])
@pytest.mark.parametrize("masked", [False, True])
def test_the_distance_map_keeps_nodata_apart_from_level_0(tmp_path, name, masked):
    image = scene(700, 1100)
    valid = noise(image.shape[:2], "uint8") >= 30 * masked
    gpuhist.distance_file(
        write(tmp_path / "a.tif", image, mask=valid if masked else None), tmp_path / name
    )
    if name == "d.zarr":
        group = zarr.open_group(tmp_path / name)
        levels, mask = group["distance"][:], group["mask"][:] if masked else valid
    else:
        with rasterio.open(tmp_path / name) as file:
            levels, mask = file.read(1), file.dataset_mask()
    assert_array_equal(levels, reference.distance_levels(image, valid))
    assert_array_equal(mask > 0, valid)
    assert name != "d.tif" or cog_validate(tmp_path / name, strict=True)[0]


@pytest.mark.parametrize("name", ["b.tif", "b.zarr", "b.png"])
def test_nothing_is_replaced_without_overwrite(tmp_path, name):
    path = write(tmp_path / "a.tif", scene())
    gpuhist.segment_file(path, tmp_path / name, 2)
    with pytest.raises(FileExistsError, match="`overwrite=True`"):
        gpuhist.segment_file(path, tmp_path / name, 3)
    assert read(tmp_path / name).max() == 2
    gpuhist.segment_file(path, tmp_path / name, 3, overwrite=True)
    assert read(tmp_path / name).max() == 3


def test_a_replaced_files_sidecars_go_with_it(tmp_path):
    write(tmp_path / "b.tif", scene())
    (tmp_path / "b.tif.aux.xml").write_text("<PAMDataset><SRS>EPSG:4326</SRS></PAMDataset>")
    gpuhist.segment_file(write(tmp_path / "a.tif", scene()), tmp_path / "b.tif", overwrite=True)
    assert "4326" not in (tmp_path / "b.tif.aux.xml").read_text()
    gpuhist.distance_file(tmp_path / "a.tif", tmp_path / "b.tif", overwrite=True)
    assert names(tmp_path) == ["a.tif", "b.tif"]


def test_outputs_that_would_destroy_something_are_refused(tmp_path):
    path = write(tmp_path / "a.tif", scene())
    (tmp_path / "link.tif").symlink_to(path)
    (tmp_path / "work.zarr").mkdir()
    (tmp_path / "work.zarr/thesis.txt").write_text("only copy")
    zarr.create_group(tmp_path / "store.zarr").create_array("image", data=scene())
    rasterio.shutil.copy(path, tmp_path / "a.vrt", driver="VRT")
    before = {p: p.read_bytes() for p in tmp_path.rglob("*") if p.is_file()}
    for given, output in [
        ("a.tif", "a.tif"),
        ("link.tif", "a.tif"),
        ("a.tif", "link.tif"),
        (".", "a.tif"),
        ("a.vrt", "a.tif"),
        ("a.tif", "work.zarr"),
        ("store.zarr/image", "store.zarr"),
        ("a.tif", "no/folder.tif"),
    ]:
        with pytest.raises(OutputError):
            gpuhist.segment_file(tmp_path / given, tmp_path / output, overwrite=True)
    assert {p: p.read_bytes() for p in tmp_path.rglob("*") if p.is_file()} == before


def test_two_runs_do_not_write_one_output(tmp_path):
    with Stage(str(tmp_path / "b.tif"), False), pytest.raises(OutputError, match="another run"):
        gpuhist.segment_file(write(tmp_path / "a.tif", scene()), tmp_path / "b.tif")


def patched(path, **tags):
    with tifffile.TiffFile(
        write(path, scene(), tiled=True, compress="deflate"), mode="r+b"
    ) as file:
        for name, value in tags.items():
            file.pages[0].tags[name].overwrite(value, dtype="I")


def cut_short(path, driver="GTiff", **profile):
    content = write(path, scene(600, 600), driver, crs=None, transform=None, **profile).read_bytes()
    path.write_bytes(content[: len(content) // 2])


def garbled(path):
    with tifffile.TiffFile(write(path, scene(600, 600), tiled=True, compress="deflate")) as file:
        offset = file.pages[0].dataoffsets[4]
    with path.open("r+b") as file:
        file.seek(offset + 50)
        file.write(bytes(300))


def bad_chunk(path):
    zarr.create_array(path, data=scene(), chunks=(50, 50, 3))
    (path / "c/1/1/0").write_bytes(b"rubbish")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda p: None, "does not exist"),
        (lambda p: p.write_bytes(b""), "empty"),
        (lambda p: p.mkdir(), "no images"),
        (lambda p: p.write_text("<html>Sign in</html>"), "not a raster"),
        (lambda p: p.write_bytes(b"II*\0" + struct.pack("<I", 10**9)), "not a raster"),
        (cut_short, "truncated"),
        (lambda p: cut_short(p, tiled=True, compress="jpeg"), "truncated"),
        (lambda p: cut_short(p, "PNG"), "truncated"),
        (lambda p: cut_short(p, "JPEG"), "truncated"),
        (garbled, "damaged"),
        (bad_chunk, "damaged"),
        (lambda p: write(p, np.ones((9, 9), np.complex64)), "complex"),
        (lambda p: write(p, np.zeros((9, 9), np.uint8), nodata=0), "no valid pixels"),
        (lambda p: patched(p, ImageWidth=2**31 - 1), "limits|damaged"),
        (lambda p: patched(p, ImageWidth=900_000, ImageLength=900_000), "damaged"),
        (lambda p: patched(p, TileWidth=2**20, TileLength=2**20), "limit|damaged"),
        (
            lambda p: zarr.create_array(p, shape=(10**8, 10**8), dtype="u1", chunks=(99, 99)),
            "limits",
        ),
    ],
)
@pytest.mark.parametrize("output", ["map.tif", "map.zarr"])
def test_bad_input_is_one_message_and_leaves_nothing(tmp_path, capfd, spoil, words, output):
    spoil(tmp_path / "bad.tif")
    before = names(tmp_path)
    with pytest.raises(InputError, match=words) as raised:
        gpuhist.segment_file(tmp_path / "bad.tif", tmp_path / output, 2)
    assert "bad.tif" in str(raised.value)
    assert (names(tmp_path), capfd.readouterr().err) == (before, "")


@pytest.mark.parametrize("output", ["map.tif", "map.zarr"])
def test_a_bad_tile_while_writing_keeps_the_old_map_and_a_retry_works(tmp_path, output):
    model = gpuhist.segment_file(write(tmp_path / "a.tif", scene()), tmp_path / output, 3).model
    garbled(tmp_path / "a.tif")
    before = names(tmp_path)
    with pytest.raises(InputError, match=r"a\.tif"):
        gpuhist.segment_file(tmp_path / "a.tif", tmp_path / output, model=model, overwrite=True)
    assert (names(tmp_path), read(tmp_path / output).shape) == (before, (150, 203))
    gpuhist.segment_file(
        write(tmp_path / "a.tif", scene(99, 99)), tmp_path / output, model=model, overwrite=True
    )
    assert read(tmp_path / output).shape == (99, 99)


@pytest.mark.parametrize("output", ["map.tif", "map.zarr", "map.png"])
@pytest.mark.parametrize("room", [500, 60_000])
def test_a_full_disk_keeps_the_old_map(tmp_path, cli, output, room):
    write(tmp_path / "a.tif", noise((900, 900), "uint8"))
    cli("segment", "a.tif", "-o", output, "-k", 2)
    full = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))}
    failed = cli("segment", "a.tif", "-o", output, "-k", 9, "--overwrite", code=1, **full)
    assert f"cannot write {tmp_path / output}" in failed.stderr
    assert read(tmp_path / output).max() == 2
    cli("segment", "a.tif", "-o", output, "-k", 9, "--overwrite")
    assert not [name for name in names(tmp_path) if "partial" in name]


def test_the_main_job_on_a_real_orthophoto(shared, tmp_path, cli):
    path = shared / "ortho/koeln_50.tif"
    printed = cli(
        "segment",
        path,
        "-o",
        "classes.tif",
        "-k",
        5,
        "--method",
        "distance",
        "--smooth",
        3,
        "--json",
    )
    with rasterio.open(path) as file:
        wanted = reference.segment(file.read().transpose(1, 2, 0), 5, "distance", 3)
    assert_array_equal(read(tmp_path / "classes.tif"), wanted)
    assert json.loads(printed.stdout)["counts"] == np.bincount(wanted.ravel())[1:].tolist()


@pytest.mark.parametrize("holds_a_map", [False, True])
def test_a_store_with_other_arrays_is_never_replaced(tmp_path, holds_a_map):
    path, store = write(tmp_path / "a.tif", scene()), tmp_path / "project.zarr"
    if holds_a_map:
        gpuhist.segment_file(path, store)
    name = "dem" if holds_a_map else "labels"
    zarr.open_group(store, mode="a", zarr_format=2).create_array(name, data=np.ones((9, 9)))
    with pytest.raises(OutputError, match="not just a map"):
        gpuhist.segment_file(path, store, overwrite=True)
    assert zarr.open_array(store / name)[:].sum() == 81


def test_a_name_is_not_a_pattern(tmp_path):
    (tmp_path / ".m1.zarr.partial/jobs").mkdir(parents=True)
    gpuhist.segment_file(write(tmp_path / "a.tif", scene()), tmp_path / "m[1].zarr")
    assert (tmp_path / ".m1.zarr.partial/jobs").exists()


WORLD = "1\n0\n0\n-1\n100\n100\n"


@pytest.mark.parametrize("ending", ["pgw", "PGW", "pngw", "wld"])
def test_an_old_world_file_does_not_move_a_new_map(tmp_path, ending):
    (tmp_path / f"b.{ending}").write_text(WORLD)
    gpuhist.segment_file(write(tmp_path / "a.tif", scene()), tmp_path / "b.png")
    with rasterio.open(tmp_path / "b.png") as file:
        assert file.transform == TRANSFORM


def test_another_images_world_file_stays(tmp_path):
    write(tmp_path / "b.jpg", scene(), "JPEG", crs=None, transform=None)
    (tmp_path / "b.wld").write_text(WORLD)
    gpuhist.segment_file(write(tmp_path / "a.tif", scene(), transform=ROTATED), tmp_path / "b.png")
    assert (tmp_path / "b.wld").read_text() == WORLD
    with rasterio.open(tmp_path / "b.png") as file:
        assert file.transform.almost_equals(ROTATED, 1e-8)


@pytest.mark.parametrize("name", ["b.tif", "b.zarr"])
def test_without_file_locks(tmp_path, monkeypatch, name):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "not implemented")

    monkeypatch.setattr("fcntl.flock", unsupported)
    gpuhist.segment_file(write(tmp_path / "a.tif", scene()), tmp_path / name, 3)
    assert_array_equal(read(tmp_path / name), gpuhist.segment(scene(), 3))
    assert set(names(tmp_path)) - {"b.tif.aux.xml"} == {"a.tif", name}


@pytest.mark.parametrize("name", ["b.tif", "b.png", "b.zarr"])
def test_every_file_is_flushed_before_it_takes_its_name(tmp_path, monkeypatch, name):
    flushed = set()

    def fsync(descriptor):
        assert not (tmp_path / name).exists()
        flushed.add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", fsync)
    gpuhist.segment_file(path := write(tmp_path / "a.tif", scene()), tmp_path / name)
    assert flushed == {p.stat().st_ino for p in tmp_path.rglob("*") if p.is_file() and p != path}


def test_a_run_that_died_between_its_two_renames_loses_nothing(tmp_path):
    path, store = write(tmp_path / "a.tif", scene()), tmp_path / "b.zarr"
    gpuhist.segment_file(path, store, 2)
    (tmp_path / ".b.zarr.partial").mkdir()
    store.rename(tmp_path / ".b.zarr.partial/old")
    with pytest.raises(FileExistsError):
        gpuhist.segment_file(path, store, 3)
    assert read(store).max() == 2


def test_a_second_rename_that_fails_puts_the_old_store_back(tmp_path):
    store = tmp_path / "b.zarr"
    gpuhist.segment_file(write(tmp_path / "a.tif", scene()), store, 2)
    with pytest.raises(FileNotFoundError), Stage(str(store), overwrite=True) as stage:
        stage.publish_folder(str(stage.folder / "vanished"))
    assert read(store).max() == 2


def test_an_input_is_not_removed_as_a_sidecar(tmp_path):
    with pytest.raises(OutputError, match="is an input"):
        gpuhist.segment_file(write(tmp_path / "b.tif.ovr", scene()), tmp_path / "b.tif")
    assert names(tmp_path) == ["b.tif.ovr"]


def test_a_store_whose_chunks_another_run_discarded_is_not_published(tmp_path, monkeypatch):
    finish = ZarrSink.finish

    def overtaken(sink, legend):
        Journal(Stage(str(tmp_path / "b.zarr"), False), "another job", resume=False)
        finish(sink, legend)

    monkeypatch.setattr(ZarrSink, "finish", overtaken)
    with pytest.raises(OutputError, match="another run"):
        gpuhist.segment_file(write(tmp_path / "a.tif", scene()), tmp_path / "b.zarr")
    assert not (tmp_path / "b.zarr").exists()

"""What a job reads, and what makes it another job."""

import os
import zipfile
from contextlib import closing
from dataclasses import fields, replace

import pytest
import rasterio.shutil
import zarr
from numpy.testing import assert_array_equal

import gpuhist
from gpuhist.core.settings import Settings
from gpuhist.io.datasets import Dataset
from gpuhist.io.read.opening import open_image
from gpuhist.io.storage.listing import expand
from gpuhist.pipeline.identity import Snapshot
from gpuhist.pipeline.versions import versions
from tests.images import scene, write

NODATA = """<PAMDataset><PAMRasterBand band="1">
<NoDataValue>7</NoDataValue></PAMRasterBand></PAMDataset>"""


def snapshot(path):
    return Snapshot([str(path)], open_image(str(path), Settings()).raster)


def fingerprint(path):
    return snapshot(path).fingerprint(Settings(), None)


def test_every_setting_counts_but_where_the_job_runs(tmp_path):
    taken, usual = snapshot(write(tmp_path / "a.tif", scene())), Settings(k=3)
    ignored = {
        item.name
        for item in fields(Settings)
        if taken.fingerprint(replace(usual, **{item.name: (7,)}), None)
        == taken.fingerprint(usual, None)
    }
    assert ignored == {"device", "memory", "scheduler"}


def test_a_rerun_sees_smooth_and_the_model(tmp_path):
    path = write(tmp_path / "a.tif", scene())
    first, second = (gpuhist.fit(scene(seed=seed), 3) for seed in (0, 1))
    runs = [(first, 1), (first, 1), (first, 3), (second, 3), (second, 3)]
    assert [
        gpuhist.batch(path, tmp_path / "maps", model=model, smooth=smooth, overwrite=True)
        .rows[0]
        .status
        for model, smooth in runs
    ] == ["done", "skipped", "done", "done", "skipped"]


def test_an_image_without_files_has_no_identity(tmp_path):
    raster = open_image(str(write(tmp_path / "a.tif", scene())), Settings()).raster
    assert Snapshot([], replace(raster, files=())).fingerprint(Settings(), None) is None


@pytest.mark.parametrize("name", ["a.tif", "inner.vrt", "outer.vrt"])
def test_members_and_sidecars_count_at_any_depth(tmp_path, name):
    member = write(tmp_path / "a.tif", scene())
    rasterio.shutil.copy(member, tmp_path / "inner.vrt", driver="VRT")
    inner = (tmp_path / "inner.vrt").read_text()
    (tmp_path / "outer.vrt").write_text(inner.replace("a.tif", "inner.vrt"))
    seen = [fingerprint(tmp_path / name)]
    assert fingerprint(tmp_path / name) == seen[0]

    before = member.stat()
    write(member, 255 - scene())
    os.utime(member, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert member.stat().st_size == before.st_size
    seen.append(fingerprint(tmp_path / name))
    (tmp_path / "a.tif.aux.xml").write_text(NODATA)
    assert len({*seen, fingerprint(tmp_path / name)}) == 3


def test_a_stores_chunks_and_its_groups_count(tmp_path):
    group = zarr.create_group(tmp_path / "a.zarr")
    array = group.create_array("image", data=scene())
    seen = [fingerprint(tmp_path / "a.zarr")]
    array[:] = 9
    seen.append(fingerprint(tmp_path / "a.zarr"))
    group.attrs["spatial:transform"] = [2, 0, 9, 0, -2, 9]
    assert len({*seen, fingerprint(tmp_path / "a.zarr")}) == 3


@pytest.mark.parametrize("output", ["map.tif", "map.zarr", None])
@pytest.mark.parametrize("height", [150, 20])
def test_an_input_replaced_during_a_job_gives_no_result(tmp_path, output, height):
    path, new = write(tmp_path / "a.tif", scene()), write(tmp_path / "b.tif", scene(height, seed=1))

    def progress(title, pixels):
        if new.exists():
            new.replace(path)
        return lambda done: None

    with pytest.raises(gpuhist.InputError, match=r"a\.tif changed while"):  # noqa: PT012
        if output:
            gpuhist.segment_file(path, tmp_path / output, progress=progress)
        else:
            gpuhist.batch(path, tmp_path / "maps", shared_model=True, progress=progress)
    assert list(tmp_path.iterdir()) == [path]


def test_links_that_loop_count_a_file_once(tmp_path):
    (tmp_path / "tiles/real").mkdir(parents=True)
    for name in ("outside.tif", "tiles/real/a.tif"):
        (tmp_path / name).touch()
    for link, target in {"alias": "real", "real/back": "..", "up": "..", "self": "self"}.items():
        (tmp_path / "tiles" / link).symlink_to(target)
    assert expand(tmp_path / "tiles") == [str(tmp_path / "tiles/real/a.tif")]


def test_file_uris_and_paths_into_a_file(tmp_path):
    path = write(tmp_path / "a b#é.tif", scene())
    for uri in (path.as_uri(), path.as_uri().replace("//", "//localhost", 1), f"file:{path}"):
        assert expand(uri) == [str(path)]
    assert expand(path / "Band2") == [str(path / "Band2")]


def test_a_file_in_an_archive(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    seen = set()
    for seed in range(2):
        with zipfile.ZipFile("tiles.zip", "w") as archive:
            archive.write(write(tmp_path / "a.tif", scene(seed=seed)), "a.tif")
        (location,) = expand("/vsizip/tiles.zip/a.tif")
        seen |= set(versions([location]))
    assert [version.lasting for version in seen] == [True, True]
    assert location == f"/vsizip/{tmp_path}/tiles.zip/a.tif"
    with closing(Dataset(location)) as dataset, dataset.use() as file:
        assert_array_equal(file.read(1), scene(seed=1)[..., 0])

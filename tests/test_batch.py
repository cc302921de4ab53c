import csv
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio.shutil
from numpy.testing import assert_array_equal

import gpuhist
from gpuhist import OptionError
from gpuhist.methods import METHODS
from gpuhist.methods.base import Method, color_or_data_bands, index_scale
from gpuhist.pipeline import batch_jobs
from tests.clusters import until
from tests.images import read, scene, write
from tests.test_outputs import garbled

IMAGES = {
    f"{'sub/' * (seed % 2)}{seed}": scene(60 + seed, 80, seed) // (1 + seed % 3)
    for seed in range(6)
}


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos/sub").mkdir(parents=True)
    for name, image in IMAGES.items():
        write(tmp_path / f"photos/{name}.tif", image)
    return tmp_path / "photos"


def statuses(result):
    return [row.status for row in result.rows]


@pytest.mark.parametrize("format", ["tif", "zarr", "png"])
def test_a_model_each_and_a_rerun(photos, format):
    maps = photos / "maps"  # within the input, so a rerun must not take the maps for images
    assert (
        statuses(first := gpuhist.batch(photos, maps, 3, smooth=3, format=format)) == ["done"] * 6
    )
    for name, image in IMAGES.items():
        assert_array_equal(read(maps / f"{name}.{format}"), gpuhist.segment(image, 3, smooth=3))

    write(photos / "0.tif", scene(9, 9))
    again = gpuhist.batch(photos, maps, 3, smooth=3, format=format)
    assert statuses(again) == ["failed", *["skipped"] * 5]
    assert "`overwrite=True`" in again.rows[0].error
    assert [row.counts for row in again.rows[1:]] == [row.counts for row in first.rows[1:]]
    assert statuses(gpuhist.batch(photos, maps, 4, format=format)) == ["failed"] * 6
    assert statuses(gpuhist.batch(photos, maps, 4, format=format, overwrite=True)) == ["done"] * 6


def test_a_shared_model_counts_every_good_image(photos, tmp_path):
    garbled(photos / "garbled.tif")
    (photos / "empty.png").touch()
    write(photos / "gray.tif", scene()[..., 0])
    result = gpuhist.batch(photos, tmp_path / "maps", 4, shared_model=True, method="distance")
    assert sorted(row.input.rpartition("/")[2] for row in result.failed) == [
        "empty.png",
        "garbled.tif",
        "gray.tif",
    ]
    model = gpuhist.fit(sum(map(gpuhist.histogram, IMAGES.values())), 4, method="distance")
    assert_array_equal(result.model.thresholds, model.thresholds)
    for name, image in IMAGES.items():
        assert_array_equal(read(tmp_path / f"maps/{name}.tif"), model.predict(image))
    assert (
        statuses(
            gpuhist.batch(photos, tmp_path / "maps", 4, shared_model=True, method="distance")
        ).count("skipped")
        == 6
    )


def test_the_command_lists_a_bad_image_and_goes_on(photos, tmp_path, cli):
    (photos / "[red]=bad.tif").write_text("rubbish")
    cli("fit", photos / "0.tif", "-o", "model.json", "-k", 3)
    done = cli("batch", photos, "-o", "maps", "--model", "model.json", "--json", code=1)
    assert "[red]=bad.tif" in done.stderr
    printed = json.loads(done.stdout)
    assert (printed["k"], sum(printed["counts"])) == (3, sum(i.size // 3 for i in IMAGES.values()))
    with (tmp_path / "maps/summary.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["status"] for row in rows] == ["done"] * 3 + ["failed"] + ["done"] * 3
    assert [int(rows[0][f"class_{n}"]) for n in (1, 2, 3)] == np.bincount(
        read(rows[0]["output"]).ravel()
    )[1:].tolist()


def test_two_inputs_never_share_an_output(tmp_path):
    names = ["x/a.tif", "x/a.png", "x/A.tif", "x/a.png.tif", "y/a.tif", "x/a.tif~2.png"]
    for seed, name in enumerate(names):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        write(tmp_path / name, scene(20 + seed, 20), "PNG" if name.endswith("png") else "GTiff")
    rows = gpuhist.batch([tmp_path / name for name in names], tmp_path / "maps", 2).rows
    assert len({row.output.casefold() for row in rows}) == len(names)
    assert [len(read(row.output)) for row in rows] == list(range(20, 26))


def test_inputs_and_other_files_are_safe(photos):
    before = (photos / "0.tif").read_bytes()
    with pytest.raises(OptionError, match="another folder"):
        gpuhist.batch(photos, photos, overwrite=True)
    assert statuses(gpuhist.batch([photos / "0.tif"], photos, overwrite=True)) == ["failed"]
    assert (photos / "0.tif").read_bytes() == before
    (photos / "sub/summary.csv").write_text("my own")
    with pytest.raises(FileExistsError):
        gpuhist.batch([photos / "0.tif"], photos / "sub")


def test_small_images_do_not_pay_for_the_table_of_colors(photos, tmp_path, monkeypatch):
    monkeypatch.delattr("gpuhist.backends.cpu.colors._TableCounter")
    monkeypatch.delattr("gpuhist.engine.labeller._color_table")
    assert statuses(gpuhist.batch(photos, tmp_path / "maps", 3)) == ["done"] * 6


@pytest.fixture
def many(tmp_path):
    """Enough small images to be shared among processes."""
    (tmp_path / "many").mkdir()
    for index in range(320):
        write(tmp_path / f"many/{index:03}.tif", np.roll(IMAGES["0"], index, axis=1))
    return tmp_path / "many"


def test_processes_pass_on_maps_failures_and_notes(many, tmp_path, monkeypatch):
    monkeypatch.setattr("gpuhist.pipeline.batch_jobs.cores", lambda: 2)
    here, usual = [], batch_jobs._process
    monkeypatch.setattr(batch_jobs, "_process", lambda *a, **k: here.append(a) or usual(*a, **k))
    (many / "100.tif").write_bytes(b"not a TIFF")
    write(many / "002.tif", np.pad(IMAGES["0"], ((9, 9), (9, 9), (0, 0))))
    with pytest.warns(gpuhist.Notice, match=r"black border .*002.tif"):
        result = gpuhist.batch(many, tmp_path / "maps", 3, method="distance")
    assert statuses(result) == ["done"] * 100 + ["failed"] + ["done"] * 219
    assert 0 < len(here) < 320
    expected = gpuhist.segment(IMAGES["0"], 3, method="distance")
    for index in (0, 1, 101, 319):
        assert_array_equal(read(result.rows[index].output), np.roll(expected, index, axis=1))


def test_ctrl_c_stops_the_processes_and_leaves_only_whole_maps(many, tmp_path):
    maps = tmp_path / "maps"
    gpuhist.segment_file(many / "000.tif", tmp_path / "a.tif")  # so that nothing is left to compile
    with subprocess.Popen(
        [sys.executable, "-m", "gpuhist", "batch", many, "-o", maps],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        until((maps / "020.tif").exists)
        os.killpg(process.pid, signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=30)[1]
    assert process.returncode == 130
    assert not list(maps.glob(".*"))
    assert set(statuses(gpuhist.batch(many, maps))) == {"skipped", "done"}


def test_an_original_in_the_output_folder_is_an_input(photos):
    before = write(photos / "sub/0.tif", scene()).read_bytes()
    for _ in range(2):
        result = gpuhist.batch(photos, photos / "sub", 3, overwrite=True)
        assert [row.input for row in result.failed] == [str(photos / "0.tif")]
        assert (len(result.rows), (photos / "sub/0.tif").read_bytes()) == (7, before)


def test_a_file_that_does_not_open_is_replaced_only_if_it_was_a_map(photos):
    maps = photos / "maps"
    gpuhist.batch(photos, maps, 3)
    os.truncate(maps / "0.tif", 0)
    os.truncate(maps / "2.tif", 400)
    (maps / "4.tif").write_text("only copy")
    result = gpuhist.batch(photos, maps, 3, overwrite=True)
    assert statuses(result) == ["done", "done", "failed", "failed", *["skipped"] * 3]
    assert (maps / "4.tif").read_text() == "only copy"


def test_a_member_of_another_image_is_safe(tmp_path):
    (tmp_path / "out").mkdir()
    before = write(tmp_path / "out/a.tif", scene()).read_bytes()
    rasterio.shutil.copy(tmp_path / "out/a.tif", tmp_path / "b.vrt", driver="VRT")
    images = [write(tmp_path / "a.tif", scene()), tmp_path / "b.vrt"]
    assert statuses(gpuhist.batch(images, tmp_path / "out", overwrite=True)) == ["failed", "done"]
    assert (tmp_path / "out/a.tif").read_bytes() == before


def test_maps_in_a_folder_are_not_images_unless_named(photos, tmp_path):
    for name in ("map.tif", "map.png", "map.zarr"):
        gpuhist.segment_file(photos / "0.tif", photos / name, 3)
    gpuhist.distance_file(photos / "0.tif", photos / "distance.tif")
    assert len(gpuhist.batch(photos, tmp_path / "a", 2).rows) == 6
    assert len(gpuhist.batch([photos, photos / "map.tif"], tmp_path / "b", 2).rows) == 7


def test_one_folder_never_holds_two_shared_models_unannounced(photos, tmp_path):
    def run(**options):
        return gpuhist.batch(photos, tmp_path / "maps", 3, shared_model=True, **options)

    run()
    write(photos / "new.tif", 255 - scene())
    assert all("`overwrite=True`" in row.error for row in run().rows)
    assert not (tmp_path / "maps/new.tif").exists()
    (photos / "0.tif").unlink()
    with pytest.warns(gpuhist.Notice, match=r"maps/0\.tif"):
        result = run(overwrite=True)
    assert len({gpuhist.Model.load(row.output).to_json() for row in result.rows}) == 1


@pytest.mark.parametrize("format", ["tif", "png", "zarr"])
def test_a_damaged_map_is_not_skipped(photos, tmp_path, format):
    def run(**options):
        return gpuhist.batch(photos / "0.tif", tmp_path / "maps", 3, format=format, **options)

    path = Path(run().rows[0].output)
    if format == "zarr":
        (path / "labels/0/0").unlink()
    else:
        os.truncate(path, path.stat().st_size - 40)
    assert statuses(run()) == ["failed"]
    assert statuses(run(overwrite=True)) == ["done"]
    assert_array_equal(read(path), gpuhist.segment(IMAGES["0"], 3))


def test_a_method_that_the_program_added(photos, tmp_path, monkeypatch):
    def calibrate(scan, settings):
        return index_scale(scan, settings, ((0.0, 0.0, 1.0), (1.0, 1.0, 1.0)), low=0.0, high=1.0)

    monkeypatch.setitem(METHODS, "blue", Method("blue", color_or_data_bands, calibrate))
    monkeypatch.setattr("gpuhist.pipeline.batch_jobs._useful_processes", lambda jobs: 2)
    monkeypatch.setattr("gpuhist.engine.runners.cores", lambda: 2)
    result = gpuhist.batch(photos, tmp_path / "maps", 2, method="blue")
    assert statuses(result) == ["done"] * 6
    assert_array_equal(read(result.rows[0].output), gpuhist.segment(IMAGES["0"], 2, method="blue"))

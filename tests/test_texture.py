"""The method texture: its keys, and the same map however the pixels arrive."""

import json
import warnings

import dask.array
import distributed
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuhist
from gpuhist import Histogram, InputError, Model, OptionError
from gpuhist.backends import cpu
from gpuhist.core import texture
from gpuhist.core.blocks import Block
from gpuhist.engine import labeller
from tests import reference
from tests.images import noise, read, scene, write


def by_the_definition(model, image, valid=None, smooth=1):
    keys = reference.texture_keys(image, valid).reshape(-1, 3)
    rows = json.loads(model.to_json())["scores"]
    labels = reference.highest_score(cpu.embed(keys, "texture").T.astype(int), rows)
    labels = labels.reshape(image.shape[:2]) * (True if valid is None else valid)
    return reference.smooth(labels, smooth, majority=True)


def holes(shape):
    valid = np.random.default_rng(1).random(shape) < 0.97
    valid[40:75, 100:160] = False
    return valid


def smooth_beside_rough(bands, dtype="uint8", gain=1):
    """Two halves of one mean value."""
    image = np.full((80, 400, bands), 120) + noise((80, 400, bands), "int8") // 64
    image[:, 200:] += noise((80, 200, 1), "int8", 1) // 2
    return (image * gain).astype(dtype)


def test_keys_at_the_extremes(device):
    """A chessboard has the largest steps, and pure colours the largest tints."""
    board = np.indices((40, 40)).sum(axis=0) % 2 * 255
    corners = np.indices((2, 2, 2)).reshape(3, 8).T * 255
    flats = [np.broadcast_to(color, (40, 20, 3)) for color in corners]
    image = np.hstack([np.dstack([board] * 3), *flats]).astype(np.uint8)
    keys = device.get(device.backend.texture_keys(Block(device.put(image))))
    assert_array_equal(keys, reference.texture_keys(image))
    assert keys[20, 20, 2] % 64 == 63


def test_a_key_tells_its_colour_and_roughness():
    colors = noise((200, 3), "uint8") // 4 + 100
    flat = [reference.texture_keys(color[None, None])[0, 0] for color in colors]
    assert np.abs(texture.colors_of(np.array(flat)).astype(int) - colors).max() <= 6
    points = cpu.embed(np.array(flat), "texture").T
    assert_allclose(points[:, :3], reference.opponent(colors), atol=1.3 * 64)
    assert_allclose(points[:, 3], 64 * 7 * (2.5 / 20) ** 0.75, atol=2)


@pytest.mark.parametrize("space", ["opponent", "texture"])
def test_no_coordinate_is_near_enough_to_a_tie_for_libm_to_matter(space):
    assert np.abs(texture.exact_coordinates(space) % 1 - 0.5).min() > 1e-6


@pytest.mark.parametrize("smooth", [1, 3])
def test_arrays_follow_the_definition(device, smooth, monkeypatch):
    image, valid = scene(), holes((150, 203))
    model = gpuhist.fit(image, 4, method="texture", mask=valid)
    keys, counts = np.unique(
        reference.texture_keys(image, valid)[valid], axis=0, return_counts=True
    )
    assert_array_equal(model.histogram.values, keys)
    assert_array_equal(model.histogram.counts, counts)
    assert_array_equal(model.sizes, np.bincount(by_the_definition(model, image, valid)[valid])[1:])

    monkeypatch.setattr(device.backend, "BLOCK_BYTES", 9000)
    found = gpuhist.segment(
        image, 4, method="texture", mask=valid, smooth=smooth, device=device.name
    )
    assert_array_equal(found, by_the_definition(model, image, valid, smooth))
    resident = model.predict(device.put(image), mask=device.put(valid), smooth=smooth)
    assert_array_equal(device.get(resident), found)


def test_the_table_labels_alike(monkeypatch):
    model = gpuhist.fit(scene(), 4, method="texture")
    monkeypatch.setattr(labeller, "_TABLE_FROM", 0)
    assert_array_equal(model.predict(scene()), by_the_definition(model, scene()))


def test_nodata_is_as_the_outside():
    image = scene(60, 70)
    framed, inside = noise((90, 100, 3), "uint8"), np.pad(np.ones((60, 70), bool), 15)
    framed[15:-15, 15:-15] = image
    labels = gpuhist.segment(framed, 3, method="texture", mask=inside)
    assert_array_equal(labels, np.pad(gpuhist.segment(image, 3, method="texture"), 15))


@pytest.mark.parametrize("chunks", [(64, 50, 3), (7, 203, 1), (150, 4, 3)])
def test_dask_arrays_have_no_seams(chunks):
    image, options = scene(), {"method": "texture", "smooth": 5, "mask": holes((150, 203))}
    labels = gpuhist.segment(dask.array.from_array(image, chunks), 4, **options)
    assert_array_equal(labels.compute(), gpuhist.segment(image, 4, **options))


@pytest.mark.parametrize(("bands", "dtype"), [(3, "uint8"), (5, "uint16")])
def test_files_have_no_seams_on_threads_or_a_cluster(tmp_path, bands, dtype):
    image, valid = scene(1100, 1300), holes((1100, 1300))
    image = np.dstack([image, image[::-1]])[..., :bands].astype(dtype)
    path = write(tmp_path / "a.tif", image, mask=valid, tiled=True, photometric="minisblack")
    options = {"k": 4, "method": "texture", "smooth": 3, "bands": range(1, bands + 1)}
    expected = gpuhist.segment(image, mask=valid, **options)
    result = gpuhist.segment_file(path, tmp_path / "threads.tif", **options)
    assert_array_equal(read(tmp_path / "threads.tif"), expected)
    assert Model.load(tmp_path / "threads.tif") == result.model

    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(processes=False, n_workers=3, set_as_default=False, **local) as client:
        gpuhist.segment_file(path, tmp_path / "cluster.tif", scheduler=client, **options)
    assert_array_equal(read(tmp_path / "cluster.tif"), expected)


@pytest.mark.parametrize("solver", [None, "lloyd"])
@pytest.mark.parametrize(
    ("bands", "dtype", "gain"),
    [(3, "uint8", 1), (3, "uint16", 40), (1, "uint8", 1), (2, "int16", 9), (6, "float32", 0.01)],
)
def test_it_parts_surfaces_of_one_colour(device, solver, bands, dtype, gain):
    image = smooth_beside_rough(bands, dtype, gain)
    model = gpuhist.fit(device.put(image), 2, method="texture", solver=solver)
    labels = Model.from_json(model.to_json()).predict(image)
    assert len(np.unique(labels[:, :190])) == 1
    assert (labels[:, 210:] != labels[0, 0]).mean() > 0.99
    assert_allclose(model.centers, np.full((2, bands), 120 * gain), rtol=0.04)


def test_auto_init_and_the_curve():
    image = smooth_beside_rough(3)
    image[40:] //= 3
    model = gpuhist.fit(image, "auto", method="texture")
    corners = model.predict(image)[[5, 5, -5, -5], [50, 350, 50, 350]]
    assert len(set(corners)) >= 3
    started = gpuhist.fit(image[:, :190], method="texture", init=[[40] * 3, [120] * 3])
    assert started.solver == "lloyd"
    assert started.history[-1] == 0
    assert_allclose(started.centers[:, 0], [40, 120], atol=4)
    assert started.curve[1] == pytest.approx(started.inertia, rel=0.02)


def test_histograms_are_stored_and_serve_no_other_method(tmp_path):
    counted = gpuhist.histogram(scene(), method="texture")
    counted.save(tmp_path / "keys")
    assert gpuhist.fit(Histogram.load(tmp_path / "keys"), 3) == gpuhist.fit(
        scene(), 3, method="texture"
    )
    with pytest.raises(OptionError, match="counted for texture"):
        gpuhist.fit(counted, method="color")
    with pytest.raises(OptionError, match="neighbours"):
        gpuhist.fit(gpuhist.histogram(scene()), method="texture")
    with pytest.raises(InputError, match="different bins"):
        counted + gpuhist.histogram(scene())


@pytest.mark.parametrize("options", [{"space": "lab"}, {"solver": "exact"}, {"thresholds": [1]}])
def test_options_that_do_not_apply(options):
    with pytest.raises(OptionError, match="not apply to texture"):
        gpuhist.fit(scene(), method="texture", **options)


def test_a_stored_model_cannot_mix_keys_and_colours():
    stored = json.loads(gpuhist.fit(scene(), 3, method="texture").to_json())
    changes = [{"method": "color"}, {"projection": None}, {"dtype": "uint16"}, {"band_count": 4}]
    for change in changes:
        with pytest.raises(InputError, match="not valid"):
            Model.from_json(json.dumps({**stored, "input": {**stored["input"], **change}}))
    with pytest.raises(InputError, match="space"):
        Model.from_json(json.dumps({**stored, "space": "opponent"}))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize(("memory", "passes"), [("9GB", 1), ("1MB", 2)])
def test_a_files_keys_are_made_once_if_they_fit(tmp_path, monkeypatch, dtype, memory, passes):
    monkeypatch.setattr("gpuhist.io.read.source.BLOCK_BYTES", 700_000)
    image = scene(1300, 1500).astype(dtype) * (1 if dtype == "uint8" else 9)
    valid = np.ones(image.shape[:2], bool)
    valid[500:520, 250:700] = False
    if dtype == "float32":
        image[9, 9] = 1e9  # a stray
    path = write(tmp_path / "a.tif", image, mask=valid, tiled=True, compress="zstd")
    options = {"method": "texture", "smooth": 3, "device": "cpu"}
    made, make = [], cpu.texture_keys
    with warnings.catch_warnings(action="ignore", category=gpuhist.Notice):
        expected = gpuhist.segment(image, 4, mask=valid, **options)
        monkeypatch.setattr(cpu, "texture_keys", lambda b: made.append(b.window.size) or make(b))
        gpuhist.segment_file(path, tmp_path / "map.tif", 4, memory=memory, **options)
    assert_array_equal(read(tmp_path / "map.tif"), expected)
    assert int(sum(made) / valid.size) == passes

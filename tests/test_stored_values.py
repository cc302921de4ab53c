"""Histograms and models: adding, saving and loading."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuhist
from gpuhist import Histogram, InputError, Model, OptionError
from gpuhist.engine import steps
from tests.images import read, scene

VERSION_1 = Path(__file__).with_name("formats")
KINDS = [
    ("color", "u1"),
    ("color", "f4"),
    ("gray", "u1"),
    ("gray", "f4"),
    ("distance", "u2"),
    ("pca", "u1"),
    ("exg", "u1"),
]


@pytest.mark.parametrize(("method", "dtype"), KINDS)
def test_parts_add_to_the_whole_and_survive_saving(tmp_path, method, dtype):
    image = scene().astype(dtype)
    whole = gpuhist.histogram(image, method=method)
    total = sum(gpuhist.histogram(part, like=whole) for part in (image[:60], image[60:]))
    total.save(tmp_path / "counts")
    assert Histogram.load(tmp_path / "counts") == whole != gpuhist.histogram(image[:60], like=whole)

    model = gpuhist.fit(Histogram.load(tmp_path / "counts"), 4)
    model.save(tmp_path / "model.json")
    loaded = Model.load(tmp_path / "model.json")
    assert loaded == gpuhist.fit(image, 4, method=method)
    assert_array_equal(loaded.predict(image, 3), gpuhist.segment(image, 4, method=method, smooth=3))


@pytest.mark.parametrize("method", ["gray", "distance", "pca", "exg"])
def test_color_counts_serve_every_method(method):
    assert gpuhist.fit(gpuhist.histogram(scene()), 4, method=method) == gpuhist.fit(
        scene(), 4, method=method
    )


@pytest.mark.parametrize("method", ["distance", "pca", "color"])
def test_counts_of_one_band_do_too(method):
    band = scene()[..., 0].astype(np.int16) * -120
    assert gpuhist.fit(gpuhist.histogram(band), 4, method=method) == gpuhist.fit(
        band, 4, method=method
    )


def test_different_bins_do_not_add():
    image = scene()
    for first, second in [
        (
            gpuhist.histogram(image[:50], method="distance"),
            gpuhist.histogram(image[50:], method="distance"),
        ),
        (gpuhist.histogram(image), gpuhist.histogram(image, method="gray")),
        (gpuhist.histogram(image[..., 0]), gpuhist.histogram(image[..., 0].astype(np.uint16))),
    ]:
        with pytest.raises(InputError, match="different bins"):
            first + second
    with pytest.raises(OptionError, match="counted for gray"):
        gpuhist.fit(gpuhist.histogram(image, method="gray"), 3, method="color")


def test_values_outside_shared_bins_are_counted_at_the_ends():
    first = gpuhist.histogram(np.float32([[1, 2]]), bins=3)
    assert gpuhist.histogram(np.float32([[-5, 1.5, 9, 9]]), like=first).counts.tolist() == [1, 1, 2]


def test_counts_beyond_32_bits_are_exact(tmp_path):
    counts = np.zeros(256, np.int64)
    counts[[10, 11, 200, 201]] = 2**32 + 5, 3, 7, 2**33
    (Histogram.from_counts(counts) + Histogram.from_counts(counts)).save(tmp_path / "h.npz")
    loaded = Histogram.load(tmp_path / "h.npz")
    assert_array_equal(loaded.counts, 2 * counts)
    assert gpuhist.fit(loaded, 2).sizes.tolist() == [2**33 + 16, 2**34 + 14]


def test_a_color_counter_is_emptied_before_it_could_overflow(monkeypatch):
    from gpuhist.backends import cpu

    expected = gpuhist.histogram(scene())
    monkeypatch.setattr(steps, "_COUNTER_LIMIT", 3000)
    monkeypatch.setattr(cpu, "BLOCK_BYTES", 6000)
    assert gpuhist.histogram(scene()) == expected


@pytest.mark.parametrize("counts", [[], [-1, 2], [0.5], [[1]], [float("nan")], ["a"], [2**62] * 4])
def test_bad_counts(counts):
    with pytest.raises(InputError, match="counts"):
        Histogram.from_counts(counts)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_edited_threshold_takes_effect_however_it_was_saved(tmp_path, encoding):
    stored = json.loads(gpuhist.fit(np.uint8([[10, 20]]), 2).to_json()) | {"thresholds": [100]}
    (tmp_path / "m.json").write_text(json.dumps(stored, indent=2), encoding, newline="\r\n")
    assert Model.load(tmp_path / "m.json").predict(np.uint8([[100, 101]])).tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda m: m.update(format_version=3), "upgrade"),
        (lambda m: m.update(format_version="1"), "must be a number"),
        (lambda m: m.pop("centers"), "centers"),
        (lambda m: m["thresholds"].reverse(), "order"),
        (lambda m: m["thresholds"].pop(), "thresholds"),
        (lambda m: m.update(thresholds=["1,5", 2]), "1,5"),
        (lambda m: m["input"]["projection"]["weights"][0].pop(), "weights"),
        (lambda m: m["input"].update(method="magic"), "method"),
        (lambda m: m.update(input=[]), "not a whole"),
        (lambda m: m.clear(), "format"),
    ],
)
def test_a_damaged_model_is_refused(change, words):
    stored = json.loads(gpuhist.fit(scene(), 3, method="distance").to_json())
    change(stored)
    with pytest.raises(InputError, match=words):
        Model.from_json(json.dumps(stored))


@pytest.mark.parametrize("kind", [Model, Histogram])
def test_other_files_are_refused(tmp_path, kind):
    gpuhist.histogram(scene()).save(tmp_path / "whole")
    for content in (b"", b"hello", b"\xff\xfe\x00", (tmp_path / "whole").read_bytes()[:200]):
        (tmp_path / "other").write_bytes(content)
        with pytest.raises(InputError, match="other"):
            kind.load(tmp_path / "other")
    with pytest.raises(InputError, match="absent"):
        kind.load(tmp_path / "absent")


def test_files_of_format_version_1_open_whole():
    """These files never change: they stand for what users have stored."""
    image = np.uint8([[(10, 20, 30), (12, 22, 28), (200, 40, 40), (90, 200, 90), (250, 250, 250)]])
    histogram = Histogram.load(VERSION_1 / "colors-v1.npz")
    assert (histogram.values.tolist(), histogram.counts.tolist()) == (
        sorted(image[0].tolist()),
        [1] * 5,
    )
    assert Model.load(VERSION_1 / "color-v1.json").predict(image).tolist() == [[1, 1, 2, 3, 4]]
    assert Model.load(VERSION_1 / "distance-v1.json").predict(image).tolist() == [[2, 2, 1, 1, 3]]


@pytest.mark.parametrize("method", ["exg", "color"])
def test_a_model_of_version_1_labels_as_it_did(tmp_path, method):
    """Its input has a scale, band names, a border and a fill value, none of which counted then."""
    stored = VERSION_1 / f"{method}-map-v1.tif"
    Model.load(stored).save(tmp_path / "migrated.json")
    for model in (stored, tmp_path / "migrated.json"):
        output = tmp_path / "map.tif"
        gpuhist.segment_file(VERSION_1 / "packed-input.tif", output, model=model, overwrite=True)
        assert_array_equal(read(output), read(stored))

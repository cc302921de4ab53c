"""Colour k-means, components, indices and strays."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import gpuhist
from gpuhist import Notice
from gpuhist.backends import cpu
from gpuhist.engine import labeller
from tests import reference
from tests.images import noise, scene

TYPES = [
    "int8",
    "uint16",
    "int16",
    "uint32",
    "int32",
    "uint64",
    "int64",
    "float16",
    "float32",
    "float64",
]


def class_means(image, labels):
    return np.array(
        [image[labels == label].mean(axis=0, dtype=float) for label in range(1, labels.max() + 1)]
    )


def blobs(bands, k=4, seed=0):
    generator = np.random.default_rng(seed)
    truth = generator.integers(k, size=(40, 50))
    centers = np.array([generator.permutation(np.linspace(15, 110, k)) for _ in range(bands)]).T
    return centers[truth] + generator.normal(0, 1.5, (40, 50, bands)), truth


def same_partition(labels, truth):
    return (
        len(set(zip(labels.ravel(), truth.ravel(), strict=True)))
        == len(np.unique(truth))
        == labels.max()
    )


def test_lab_coordinates_match_scikit_image():
    color = pytest.importorskip("skimage.color")
    colors = np.vstack(
        [noise((5000, 3), "uint8"), np.indices((2, 2, 2)).reshape(3, 8).T * 255]
    ).astype(np.uint8)
    expected = color.rgb2lab(colors) * (0.5, 1, 1) + (8, 0, 0)
    assert_allclose(cpu.embed(colors, "lab").T / 64, expected, atol=0.15)


@pytest.mark.parametrize("k", [2, 5, 12])
@pytest.mark.parametrize("content", ["scene", "noise", "faint"])
def test_color_is_as_good_as_scikit_learn(k, content):
    cluster = pytest.importorskip("sklearn.cluster")
    image = {
        "scene": scene(300, 300),
        "noise": noise((150, 150, 3), "uint8"),
        "faint": scene() // 12 + 100,
    }[content]
    model = gpuhist.fit(image, k, space="rgb", solver="lloyd")
    labels = model.predict(image)
    means = class_means(image, labels)
    error = ((image - means[labels - 1]) ** 2).sum()
    theirs = cluster.KMeans(k, n_init=10, random_state=0).fit(image.reshape(-1, 3).astype(float))
    assert error <= 1.005 * theirs.inertia_
    assert_allclose(model.centers, means)
    assert model.inertia == pytest.approx(error, rel=1e-3)
    assert model.sizes.tolist() == np.bincount(labels.ravel())[1:].tolist()


def test_color_is_a_k_means_solution_in_lab_ordered_by_lightness():
    color = pytest.importorskip("skimage.color")
    image = scene(300, 300)
    model = gpuhist.fit(image, 6, solver="lloyd")
    labels, lab = model.predict(image), color.rgb2lab(image) * (0.5, 1, 1)
    nearest = ((lab[..., None, :] - class_means(lab, labels)) ** 2).sum(axis=-1).argmin(axis=-1) + 1
    assert (nearest == labels).mean() > 0.998
    assert (np.diff(color.rgb2lab(model.centers / 255)[:, 0]) > 0).all()
    assert model.thresholds is None
    assert model.history[-1] == 0


def test_color_starts_where_it_is_told():
    image = np.repeat(np.uint8([[0, 10, 100, 110, 250]])[..., None], 3, axis=2)
    assert gpuhist.segment(image, init=[[0] * 3, [10] * 3, [150] * 3], space="rgb").tolist() == [
        [1, 2, 3, 3, 3]
    ]


def test_the_table_labels_colors_that_the_fit_never_saw(device, monkeypatch):
    model, image = gpuhist.fit(scene(), 5), noise((70, 90, 3), "uint8")
    direct = model.predict(image, 3)
    monkeypatch.setattr(labeller, "_TABLE_FROM", 0)
    assert_array_equal(device.get(model.predict(device.put(image), 3)), direct)
    assert direct.all()


@pytest.mark.parametrize("method", ["color", "pca", "exg", "ndvi", "distance", "gray"])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_every_method_is_bit_identical_on_both_devices(device, method, dtype):
    image = scene().astype(dtype) * (1 if dtype == "uint8" else 201)
    options = {"method": method, "bands": (2, 1) if method == "ndvi" else None}
    assert gpuhist.fit(device.put(image), 5, **options) == gpuhist.fit(image, 5, **options)
    found = gpuhist.segment(device.put(image), 5, smooth=3, **options)
    assert_array_equal(device.get(found), gpuhist.segment(image, 5, smooth=3, **options))


@pytest.mark.parametrize("dtype", ["uint16", "int32", "float32"])
@pytest.mark.parametrize("method", ["color", "distance", "exg"])
def test_8_bit_values_in_a_wider_type_give_the_same_labels(dtype, method):
    wide, plain = (gpuhist.segment(scene().astype(t), 5, method=method) for t in (dtype, "uint8"))
    assert (wide == plain).mean() >= (0.999 if method == "exg" else 1)


def test_hot_pixels_do_not_darken_16_bit_color():
    image = scene().astype(np.uint16) * 4
    clean = gpuhist.segment(image, 4)
    image[0, 0] = 60000
    assert (gpuhist.segment(image, 4) == clean).mean() > 0.999


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("bands", [1, 3, 5])
def test_every_type_finds_plain_clusters(device, dtype, bands):
    image, truth = blobs(bands)
    assert same_partition(device.get(gpuhist.segment(device.put(image.astype(dtype)), 4)), truth)


@pytest.mark.parametrize("bands", [1, 2, 3, 8, 40])
def test_color_centers_are_class_means_in_the_inputs_units(device, bands):
    image, truth = blobs(bands, k=5)
    image = (image * 100 + 5000).astype(np.uint16)
    model = gpuhist.fit(device.put(image), 5, method="color")
    labels = model.predict(image)
    assert same_partition(labels, truth)
    assert_allclose(model.centers, class_means(image, labels), atol=1e-6 if bands > 3 else 8)


@pytest.mark.parametrize(("dtype", "offset"), [("uint8", 0), ("float64", 1e9)])
def test_pca_cuts_the_first_component(dtype, offset):
    image = (scene() + np.array(offset)).astype(dtype)
    centered = scene().reshape(-1, 3) - scene().mean(axis=(0, 1))
    axis = np.linalg.svd(centered, full_matrices=False)[2][0]
    scores = (centered @ (axis * np.sign(axis[np.abs(axis).argmax()]))).reshape(image.shape[:2])
    model = gpuhist.fit(image, 4, method="pca")
    labels = model.predict(image)
    assert_array_equal(labels, reference.cut(scores, model.thresholds))
    assert_allclose(model.centers, class_means(scores, labels), atol=0.02)


@pytest.mark.filterwarnings("ignore:Band 4")
@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_indices(device, dtype):
    image = np.dstack([scene(), scene(seed=1)[..., 1]]).astype(dtype)
    image[0, 0, :], image[1:, :, 3] = 0, image[1:, :, 3].clip(1)
    red, green, blue, infrared = np.moveaxis(image.astype(float), -1, 0)
    cases = {
        "ndvi": ((4, 1), infrared - red, infrared + red),
        "exg": ((1, 2, 3), 2 * green - red - blue, red + green + blue),
    }
    for method, (bands, above, below) in cases.items():
        floor, least = {"ndvi": (32, -1), "exg": (96, 0)}[method]
        index = np.maximum(above / np.maximum(below, floor), least)
        model = gpuhist.fit(device.put(image), 3, method=method, bands=bands)
        labels = device.get(model.predict(device.put(image)))
        assert_array_equal(labels, reference.cut(index, model.thresholds))
        assert_allclose(model.centers, class_means(index, labels), atol=1e-4)


def test_float_labels_compare_the_value_and_not_its_bin():
    image = noise((50, 50), "float32")
    model = gpuhist.fit(image, 3, bins=8)
    assert len(model.histogram.counts) == 8
    assert_array_equal(model.predict(image), reference.cut(image, model.thresholds))


def test_gray_of_wide_integer_rgb_is_rounded_luma():
    assert_array_equal(
        gpuhist.segment(scene().astype(np.int64), 4, method="gray"), reference.segment(scene(), 4)
    )


def test_a_stray_takes_no_class(device):
    generator = np.random.default_rng(0)
    image = np.float32(
        [[*generator.uniform(0.1, 0.2, 5000), *generator.uniform(0.7, 0.8, 5000), 1e6]]
    )
    with pytest.warns(Notice, match="1 stray"):
        model = gpuhist.fit(device.put(image), 2)
    assert 0.2 < model.thresholds[0] < 0.7
    assert (model.strays, model.predict(image)[0, -1]) == (1, 2)
    assert gpuhist.fit(image, 2, clip=False).sizes.tolist() == [10_000, 1]
    assert gpuhist.fit(image[:, :-1], 2).strays == 0


@given(
    seed=st.integers(0, 999),
    dtype=st.sampled_from(["float32", "float64", "int64"]),
    offset=st.sampled_from([0, 1e3, -1e8]),
    tails=st.sampled_from([0.3, 0.6, 1, 30]),
)
def test_strays_are_exactly_those_of_the_definition(seed, dtype, offset, tails):
    values = (
        np.random.default_rng(seed).standard_t(tails, 6000).clip(-1e15, 1e15) + offset
    ).astype(dtype)
    low, high = np.sort(values.astype(float))[[5, -6]]
    kept = (
        values[(values >= low - 10 * (high - low)) & (values <= high + 10 * (high - low))]
        if high > low
        else values
    )
    with warnings.catch_warnings(action="ignore", category=Notice):
        histogram = gpuhist.histogram(values[None])
    assert (histogram.strays, histogram.total) == (len(values) - len(kept), len(kept))
    assert histogram.values[0] == kept.min()


def test_a_spread_of_zero_leaves_nothing_out():
    image = np.zeros((100, 100), np.float32)
    image[0, 0] = 1e9
    assert gpuhist.fit(image, 2).sizes.tolist() == [9999, 1]


@pytest.mark.parametrize(
    ("method", "bands"), [("color", 3), ("color", 6), ("pca", 3), ("distance", 3), ("gray", 3)]
)
def test_a_stray_in_one_band_changes_no_other_label(device, method, bands):
    image = blobs(bands)[0].astype(np.float32)
    valid = np.ones(image.shape[:2], bool)
    valid[0, 0], image[0, 0, 1] = False, -3e15
    with pytest.warns(Notice, match="1 stray"):
        labels = device.get(gpuhist.segment(device.put(image), 3, method=method))
    assert labels[0, 0]
    assert_array_equal(labels * valid, gpuhist.segment(image, 3, method=method, mask=valid))


@pytest.mark.parametrize("method", ["color", "pca", "distance"])
def test_sums_of_floats_may_differ_by_rounding_and_no_more(device, method):
    image = blobs(5)[0] * np.pi
    found, expected = (
        gpuhist.fit(held, 4, method=method) for held in (device.put(image), image[::-1])
    )
    assert_allclose(found.centers, expected.centers, rtol=1e-6, atol=1e-6)
    assert (found.predict(image) != expected.predict(image)).mean() <= 1e-3

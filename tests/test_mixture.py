"""The solver mixture, and classes from samples."""

import hashlib
import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import gpuhist
from gpuhist import Histogram, InputError, Model, OptionError
from gpuhist.backends import cpu
from gpuhist.backends.tallies import Counts
from gpuhist.pipeline.color_fit import train
from gpuhist.solvers import mixture, portable
from gpuhist.solvers.clouds import Cloud
from tests import reference
from tests.images import noise, scene


def test_portable_arithmetic():
    for value in (1e-300, 0.003, 0.5, 1.0, 7.0, 1e40):
        assert portable.log(value) == pytest.approx(math.log(value), rel=1e-14, abs=1e-15)
    values = -np.geomspace(1e-9, 700)
    assert_allclose(portable.exp(values), np.exp(values), rtol=1e-13)
    matrix = np.cov(noise((4, 9), "float64"))
    inverse = matrix.copy()
    assert portable.invert(inverse) == pytest.approx(np.linalg.det(matrix))
    assert_allclose(inverse, np.linalg.inv(matrix))


def test_it_is_the_default_and_labels_by_its_stored_scores(device):
    image = scene()
    model = gpuhist.fit(device.put(image), 5)
    assert model.solver == "mixture"
    assert model == gpuhist.fit(image, 5, solver="mixture")
    points = reference.opponent(image)
    labels = reference.highest_score(points, json.loads(model.to_json())["scores"])
    found = Model.from_json(model.to_json()).predict(device.put(image))
    assert_array_equal(device.get(found).ravel(), labels)
    assert_array_equal(model.sizes, np.bincount(labels)[1:])
    pixels = image.reshape(-1, 3)
    assert_allclose(model.centers, [pixels[labels == n].mean(axis=0) for n in range(1, 6)])
    error = sum(points[labels == n].var(axis=0).sum() * (labels == n).sum() for n in range(1, 6))
    assert model.inertia == pytest.approx(error / 64**2, rel=0.01)
    assert (reference.mixture_step(points, labels) == labels).mean() > 0.995


def test_a_surface_in_light_and_shade_stays_whole():
    generator = np.random.default_rng(0)
    is_plant = generator.random((200, 200)) < 0.15
    colors = np.where(is_plant[..., None], [135, 150, 110], [160, 140, 120])
    light = generator.uniform(0.3, 1.5, (200, 200, 1))
    image = (colors * light + generator.normal(0, 1, (200, 200, 3))).astype(np.uint8)
    ari = {
        solver: gpuhist.evaluate(gpuhist.segment(image, 2, solver=solver), 1 + is_plant).ari
        for solver in ("mixture", "lloyd")
    }
    assert ari["mixture"] > 0.75
    assert ari["lloyd"] < 0.3


@given(
    k=st.sampled_from([1, 2, 3, 9, 40]), reach=st.sampled_from([4, 256]), seed=st.integers(0, 99)
)
def test_flat_colours_come_back_exactly(k, reach, seed):
    """However near to one another, and however unequal their shares."""
    generator = np.random.default_rng(seed)
    places = np.unravel_index(generator.choice(reach**3, k, replace=False), (reach,) * 3)
    colors = (255 - np.transpose(places)).astype(np.uint8)
    colors[0] = 0
    counted = gpuhist.histogram(colors[None])
    counts = 10 ** generator.integers(0, 11, len(counted.counts))
    model = gpuhist.fit(Histogram(counted._binning, Counts(counts, counted._table.codes)), k)
    labels = model.predict(counted.values[None])[0]
    assert_array_equal(model.centers[labels - 1], counted.values)
    assert_array_equal(model.sizes[labels - 1], counts)


def crowded():
    image = noise((150, 200, 3), "uint8")
    image[2:] = image[2:] // 128 + 90
    return image


@pytest.mark.parametrize("k", [2, 16, 255])
@pytest.mark.parametrize(
    ("image", "method"),
    [
        (scene(), "color"),
        (scene(), "texture"),
        (crowded(), "color"),
        (noise((60, 60, 7), "uint16"), "color"),
        (np.arange(256, dtype=np.uint8).repeat(3).reshape(16, 16, 3), "color"),
    ],
)
def test_no_class_is_empty(image, method, k):
    model = gpuhist.fit(image, k, method=method)
    assert model.sizes.min() > 0
    assert_array_equal(np.bincount(model.predict(image).ravel())[1:], model.sizes)


def test_a_class_that_holds_only_the_mean_of_a_cell_is_not_left_empty(monkeypatch):
    """Here the coarse copies have a point between the two far groups, where no pixel is."""
    image = np.uint8([[0, 1, 254, 255]]).repeat(3).reshape(1, 4, 3)
    cells = Cloud(cpu.embed(np.uint8([[0] * 3, [128] * 3, [255] * 3]), "opponent"), np.ones(3, int))
    monkeypatch.setattr(mixture, "_coarser", lambda cloud, k: (cells, cells))
    assert sorted(gpuhist.fit(image, 3).sizes) == [1, 1, 2]


@pytest.mark.parametrize("bands", [2, 3, 4, 13])
def test_auto_finds_separate_surfaces_in_any_number_of_bands(bands):
    generator = np.random.default_rng(bands)
    truth = generator.choice(4, (120, 120), p=[0.6, 0.2, 0.15, 0.05])
    spectra = np.array([np.resize(two, bands) for two in np.ndindex(2, 2)]) * 3000 + 1000
    image = (spectra[truth] + generator.normal(0, 60, (120, 120, bands))).astype(np.uint16)
    model = gpuhist.fit(image, "auto", bands=range(1, bands + 1))
    assert model.k == 4
    assert gpuhist.evaluate(model.predict(image), truth + 1).ari == 1


def digest():
    """Of models of an image that is made of integers alone."""
    y, x, band = np.indices((120, 130, 3))
    image = ((x * y * 7919 + band * 31) % 23 + x // 27 * 30 + y // 41 * band * 20).astype(np.uint8)
    models = [gpuhist.fit(image, 6, method=method) for method in ("color", "texture")]
    models.append(train(models[0].histogram, [image[0, :40], image[-1, 90:], image[60, 50:70]]))
    scores = [json.loads(model.to_json())["scores"] for model in models]
    return hashlib.sha256(repr(scores).encode()).hexdigest()[:16]


def test_every_machine_finds_the_same_bits():
    assert digest() == "726204096210fbc8"


@pytest.mark.parametrize("method", ["color", "texture"])
def test_trained_classes_follow_the_definition(device, method):
    image = scene()
    counted = gpuhist.histogram(image, method=method)
    values = reference.texture_keys(image) if method == "texture" else image
    samples = [values[y : y + 9, x : x + 9].reshape(-1, 3) for y, x in [(5, 5), (70, 90), (9, 180)]]
    model = Model.from_json(train(counted, samples).to_json())

    def embedded(pixels):
        return cpu.embed(pixels, "opponent" if method == "color" else method).T.astype(float)

    expected = reference.trained(embedded(values.reshape(-1, 3)), list(map(embedded, samples)))
    labels = device.get(model.predict(device.put(image))).ravel()
    assert (labels == expected).mean() > 0.998
    assert_array_equal(model.sizes, np.bincount(labels)[1:])


def test_trained_classes_keep_their_order_and_may_be_flat_or_absent():
    colors = np.uint8([[250, 250, 250], [0, 0, 0], [0, 200, 0], [90, 90, 90]])
    model = train(gpuhist.histogram(colors[None, [0, 1, 1, 3]]), list(colors[:, None]))
    assert model.predict(colors[None]).tolist() == [[1, 2, 3, 4]]
    assert model.sizes.tolist() == [1, 2, 0, 1]


@pytest.mark.parametrize(
    "row",
    [[0, 0, 1, 1, 1], [1, 0.5, 1, 1, 1], [1, 0, 2**39, 1, 1], [1, 0, 1, 1], [1, 1e300, 0, 0, 0]],
)
def test_stored_scores_are_checked(row):
    stored = json.loads(gpuhist.fit(scene(), 1).to_json())
    assert Model.from_json(json.dumps({**stored, "scores": [[1, 0, 1, 1, 1]]})).k == 1
    with pytest.raises(InputError, match="scores"):
        Model.from_json(json.dumps({**stored, "scores": [row]}))


def test_it_is_refused_where_it_does_not_apply():
    with pytest.raises(OptionError, match="mixture does not apply to gray"):
        gpuhist.fit(scene(), method="gray", solver="mixture")
    with pytest.raises(OptionError, match="max_iter"):
        gpuhist.fit(scene(), solver="mixture", max_iter=3)

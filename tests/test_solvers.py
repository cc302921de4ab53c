import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import gpuhist
from gpuhist import Histogram, InputError
from tests import reference
from tests.images import noise, scene

# The first paper's Table 1, which counts levels from 1.
TABLE_1 = {
    2: [118.29],
    3: [97.25, 157.01],
    4: [80.99, 127.37, 172.03],
    5: [74.91, 113.61, 145.60, 181.06],
}


def stops_of(model, values):
    return (*np.searchsorted(values, model.thresholds, side="right").tolist(), len(values))


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from([0, 1, 1, 2, 3, 2**33, 2**33 + 1]), min_size=1, max_size=11),
    st.integers(1, 6),
)
def test_exact_is_the_optimum_with_the_lowest_cuts(counts, k):
    counts = np.array([*counts, 1])
    values = np.flatnonzero(counts)
    k = min(k, len(values))
    model = gpuhist.fit(Histogram.from_counts(counts), k)
    expected = reference.brute_force_stops(values, counts[values], k)
    assert stops_of(model, values) == expected
    error = reference.exact_error(values, counts[values], expected)
    assert model.inertia == pytest.approx(float(error), rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("k", [2, 7, 40])
def test_exact_on_many_levels(k):
    counts = np.random.default_rng(k).integers(0, 1000, 1500)
    values = np.flatnonzero(counts)
    model = gpuhist.fit(Histogram.from_counts(counts), k)
    assert list(stops_of(model, values)) == reference.optimal_stops(values - 750, counts[values], k)


@pytest.mark.parametrize(("levels", "k"), [(256, 8), (256, 7), (256, 255), (65536, 13)])
def test_a_ramp_ties_many_ways_and_the_short_classes_come_first(levels, k):
    short, long = levels // k, levels % k
    sizes = gpuhist.fit(Histogram.from_counts(np.ones(levels)), k).sizes
    assert sizes.tolist() == [short] * (k - long) + [short + 1] * long


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
@given(seed=st.integers(0, 999), k=st.integers(1, 9), limit=st.sampled_from([1, 3, 300]))
def test_lloyd_follows_the_loop_over_pixels(device, dtype, seed, k, limit):
    image = noise((20, 30), dtype, seed) // 2
    init = noise(k, dtype, seed + 1).astype(float)  # some start outside, and stay empty
    model = gpuhist.fit(device.put(image), solver="lloyd", init=init, max_iter=limit)
    centers, history = reference.lloyd(image.ravel(), init, limit)
    assert_array_equal(model.centers, centers)
    assert_allclose(model.history, history, rtol=1e-12)


@given(st.lists(st.integers(0, 30), min_size=4, max_size=60), st.integers(1, 4))
def test_lloyd_starts_at_distinct_quantiles(device, values, k):
    values = np.sort([*values, *[7] * 40, 31, 32, 33, 34])
    distinct, ranks = np.unique(values), [-1]
    for i in range(k):
        quantile = np.searchsorted(distinct, values[len(values) * (2 * i + 1) // (2 * k)])
        ranks.append(max(ranks[-1] + 1, min(quantile, len(distinct) - k + i)))
    model = gpuhist.fit(device.put(np.uint8([values])), k, solver="lloyd")
    assert_array_equal(model.centers, reference.lloyd(values, distinct[ranks[1:]])[0])
    assert model.history[-1] == 0


@pytest.mark.parametrize("k", TABLE_1)
def test_the_first_papers_table(shared, device, k):
    counts, levels = np.loadtxt(shared / "lena_histogram.txt"), np.arange(256)
    printed = np.array(TABLE_1[k]) - 1
    classes = np.searchsorted(printed, levels)
    means = np.bincount(classes, counts * levels) / np.bincount(classes, counts)
    histogram = Histogram.from_counts(counts)
    assert gpuhist.fit(histogram, k).inertia <= counts @ (levels - means[classes]) ** 2 * (
        1 + 1e-12
    )
    if k in (2, 5):
        model = gpuhist.fit(histogram, k, solver="lloyd", init=means, device=device.name)
        assert_allclose(model.thresholds, printed, atol=0.1)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "float64"])
@pytest.mark.parametrize("classes", [2, 3, 4])
def test_multiotsu_is_no_worse_than_scikit_image(dtype, classes):
    filters = pytest.importorskip("skimage.filters")
    image = scene()[..., 1].astype(dtype)

    def error(thresholds):
        labels = reference.cut(image, thresholds)
        return sum(image[labels == c].var() * (labels == c).sum() for c in np.unique(labels))

    ours, theirs = (
        gpuhist.threshold_multiotsu(image, classes),
        filters.threshold_multiotsu(image, classes),
    )
    assert error(ours) <= error(theirs) * (1 + 1e-3 * (dtype == "float64"))
    assert_allclose(ours, theirs, atol=3)


def test_multiotsu_gives_the_last_value_of_each_lower_class(device):
    found = gpuhist.threshold_multiotsu(device.put(np.uint8([0, 0, 0, 0, 1, 2])), 2)
    assert device.get(found).tolist() == [0]
    assert gpuhist.threshold_multiotsu(hist=([5, 1, 0, 0, 6], [10, 20, 30, 40, 50]), classes=2) == [
        20
    ]
    assert gpuhist.threshold_multiotsu(hist=np.array([0.4, 0.1, 0, 0, 0.5]), classes=2) == [1]
    with pytest.raises(InputError, match="2 distinct values"):
        gpuhist.threshold_multiotsu(np.uint8([1, 2, 2]))


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("k", [2, 3, 5, 8, 12])
@pytest.mark.parametrize("shape", ["normal", "uniform"])
def test_auto_finds_separated_humps(dtype, k, shape):
    generator = np.random.default_rng(k)
    which = generator.choice(k, 40_000, p=generator.dirichlet(np.full(k, 8)))
    spread = (
        generator.normal(0, 1, len(which))
        if shape == "normal"
        else generator.uniform(-2, 2, len(which))
    )
    values = (which + 0.5 + spread * generator.uniform(0.04, 0.09, k)[which]) * 250 / k
    assert gpuhist.fit(values.astype(dtype).reshape(200, 200), "auto").k == k


@pytest.mark.parametrize("k", [2, 4, 7])
def test_auto_finds_separated_colors(k):
    corners = np.indices((2, 2, 2)).reshape(3, 8).T[:k] * 150 + 50
    generator = np.random.default_rng(k)
    image = corners[generator.integers(k, size=(200, 200))] + generator.normal(0, 7, (200, 200, 3))
    assert gpuhist.fit(image.astype(np.uint8), "auto").k == k


def test_auto_on_very_few_values():
    assert gpuhist.fit(np.uint8([[7, 7]]), "auto").k == 1
    assert gpuhist.fit(np.uint8([[10, 10, 100, 100, 200, 200]]), "auto").k == 3


def test_the_curve_is_each_ks_inertia():
    for method, tolerance in (("gray", 1e-9), ("pca", 1e-9), ("color", 0.03)):
        histogram = gpuhist.histogram(scene(), method=method)
        solver = "lloyd" if method == "color" else "exact"
        expected = [gpuhist.fit(histogram, k, solver=solver).inertia for k in range(1, 7)]
        assert_allclose(histogram.curve(6), expected, rtol=tolerance)
        assert_allclose(
            gpuhist.fit(histogram, 3, solver=solver).curve[:6], expected, rtol=tolerance
        )

"""Each backend's loops against the reference, at awkward sizes and alignments."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import uniform_filter

from gpuhist.backends import cpu
from gpuhist.backends.tallies import BUCKET_BITS, Buckets, Probe, from_keys
from gpuhist.core.blocks import Block
from gpuhist.core.colors import COLORS, from_codes
from gpuhist.core.rules import Bins, Cuts, Lookup, Nearest, Projection, Rounding, Scores, as_matrix
from gpuhist.engine import steps
from tests import reference
from tests.conftest import HAS_GPU
from tests.emulation.arrays import events
from tests.images import noise

shapes = st.tuples(st.integers(1, 70), st.sampled_from([1, 2, 15, 16, 17, 64, 511, 512, 513, 1031]))
cases = st.tuples(shapes, st.integers(0, 17), st.integers(0, 2**31))


def askew(device, array, offset):
    """On the device, starting `offset` items into its allocation."""
    padded = np.concatenate([np.zeros(offset, array.dtype), array.ravel()])
    return device.put(padded)[offset:].reshape(array.shape)


def make(device, case, dtype, bands, masked):
    shape, offset, seed = case
    pixels = noise((*shape, bands), dtype, seed)
    pixels[: shape[0] // 3] = pixels[0, 0]  # a flat area, for the kernels that merge runs
    valid = np.random.default_rng(seed).random(shape) < (0.8 if masked else 2)
    mask = askew(device, valid, offset // 2) if masked else None
    return pixels, valid, Block(askew(device, pixels, offset), mask)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16"])
@given(case=cases)
def test_count_levels_of_a_stack(device, dtype, masked, case):
    pixels, valid, block = make(device, case, dtype, 1, masked)
    images, limits = next(n for n in (3, 2, 1) if len(pixels) % n == 0), np.iinfo(dtype)
    counts = device.put(np.full((images, 1 << limits.bits), 2**40))
    device.backend.count_levels(block, counts)
    for found, values, kept in zip(
        device.get(counts), np.split(pixels, images), np.split(valid, images), strict=True
    ):
        expected = np.bincount(values[kept].ravel().astype(int) - limits.min, minlength=len(found))
        assert_array_equal(found - 2**40, expected)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_count_levels_of_a_large_odd_image(device, dtype):
    pixels = noise((601, 1001, 1), dtype, 0)
    counts = device.put(np.zeros((1, 256), np.int64))
    device.backend.count_levels(Block(askew(device, pixels, 1)), counts)
    assert_array_equal(device.get(counts)[0], np.unique(pixels, return_counts=True)[1])


@pytest.mark.parametrize(("dtype", "size"), [("float32", 100), ("float64", 40_000)])
@given(case=cases)
def test_count_bins_clamps(device, dtype, size, case):
    pixels, valid, block = make(device, case, dtype, 1, True)
    counts, bins = device.put(np.zeros(size, np.int64)), Bins.between(-70.0, 90.0, size)
    device.backend.count_bins(block, bins, counts)
    places = np.floor((pixels[valid].ravel().astype(float) + 70) / bins.width + 0.5).clip(
        0, size - 1
    )
    assert_array_equal(device.get(counts), np.bincount(places.astype(int), minlength=size))


@pytest.mark.parametrize(
    "bins", [Bins.between(-1.0, 1.0, 65536), Bins(-7, 1, 300), Bins(1e9, 0.1, 99)]
)
def test_count_bins_at_their_edges(device, bins):
    edges = bins.low + (np.arange(-2, bins.size + 2) + 0.5) * bins.width
    beside = [np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf), edges - bins.width / 1e5]
    values = np.concatenate([edges, *beside, [-1e300, 1e300]])
    counts = device.put(np.zeros(bins.size, np.int64))
    device.backend.count_bins(Block(device.put(values.reshape(1, -1, 1))), bins, counts)
    places = np.floor((values - bins.low) / bins.width + 0.5).clip(0, bins.size - 1)
    assert_array_equal(device.get(counts), np.bincount(places.astype(int)))


@pytest.mark.parametrize(
    ("masked", "expected"),
    [(False, (100, True)), (True, (100, True)), (False, (10**9, True)), (True, (10**9, False))],
)
@given(case=cases)
def test_count_colors(device, masked, expected, case):
    pixels, valid, block = make(device, case, "uint8", 3, masked)
    counter = device.backend.color_counter(*expected)
    counter.add(block)
    counter.add(block)
    codes, counts = np.unique(pixels[valid] @ [1 << 16, 1 << 8, 1], return_counts=True)
    assert_array_equal(counter.collect(), (codes, 2 * counts))


@pytest.mark.parametrize(("correlated", "shuffled"), [(False, True), (True, True), (True, False)])
@pytest.mark.parametrize("masked", [False, True])
def test_colors_that_occur_about_as_often_as_a_byte_holds(device, correlated, shuffled, masked):
    random = np.random.default_rng(0)
    counts = np.array([1, *(255 * n + more for n in (1, 2, 40) for more in range(-1, 4)), 70_000])
    codes = np.sort([0, COLORS - 1, *random.choice(COLORS, len(counts) - 2, replace=False)])
    found = np.repeat(codes, counts)
    pixels = from_codes(random.permutation(found) if shuffled else found)
    valid = np.ones(len(pixels), bool)
    if masked:  # among the commonest colour's, and a long run of one that must not be listed
        valid = np.concatenate([valid, np.zeros(5000, bool)])
        pixels = np.concatenate([pixels, from_codes(np.repeat([codes[-1], 7], [10, 4990]))])
    counter = device.backend.color_counter(10**9, correlated)
    for part in np.split(np.arange(len(pixels)), [1, 200, 201, 60_000]):
        mask = valid[None, part] if masked else None
        counter.add(Block(device.put(pixels[None, part]), device.put(mask)))
    assert_array_equal(counter.collect(), (codes, counts))


@pytest.mark.parametrize(("dtype", "bands"), [("float32", 1), ("int64", 2), ("float64", 5)])
@given(case=cases)
def test_count_buckets(device, dtype, bands, case):
    pixels, valid, block = make(device, case, dtype, bands, True)
    table = device.put(np.zeros((1 << BUCKET_BITS, 3), np.uint64))
    device.backend.count_buckets(block, bands - 1, Probe(0, -30.0, 1e15).keys(), table)
    table, values = device.get(table), np.sort(pixels[valid][:, -1])
    counts, inverted, greatest = table[table[:, 0] > 0].T
    values, ends = values[values >= -30], np.cumsum(counts).astype(int)
    assert counts.sum() == len(values)
    assert_array_equal(from_keys(~inverted), values[ends - counts.astype(int)])
    assert_array_equal(from_keys(greatest), values[ends - 1])


@pytest.mark.parametrize(("dtype", "bands"), [("uint16", 13), ("int16", 2), ("uint8", 20)])
@given(case=cases)
def test_counts_of_each_band_give_its_buckets(device, dtype, bands, case):
    pixels, valid, block = make(device, case, dtype, bands, bands < 20)
    bins, probe = Bins.of_levels(np.dtype(dtype)), Probe(1, 3.0 if bands > 2 else -np.inf, 4e4)
    counts = device.put(np.zeros((bands, bins.size), np.int64))
    device.backend.count_bands(block, counts)
    counts = device.get(counts)
    for band, levels in enumerate(pixels[valid].T.astype(int) - int(bins.low)):
        assert_array_equal(counts[band], np.bincount(levels, minlength=bins.size))
    share = steps.Share(cpu, [lambda _: Block(pixels, valid)], valid.size)
    (wanted,) = steps.count_buckets(share, None, [probe])
    found = Buckets.of_levels(bins.values, counts[1], probe)
    for name, column in vars(wanted).items():
        assert_array_equal(getattr(found, name), column)


@pytest.mark.parametrize("masked", [False, True])
@given(case=cases)
def test_value_range_and_class_sums(device, masked, case):
    pixels, valid, block = make(device, case, "float64", 3, masked)
    ends = pixels[valid].min(axis=0, initial=np.inf), pixels[valid].max(axis=0, initial=-np.inf)
    assert_array_equal(device.backend.value_range(block), ends)
    pixels, valid, block = make(device, case, "int16", 5, False)
    labels = noise(valid.shape, "uint8", case[2]) % 4
    counts, sums = device.backend.class_sums(block.pixels, device.put(labels), 4)
    assert_array_equal(counts, [(labels == n).sum() for n in range(1, 5)])
    assert_array_equal(sums, [pixels[labels == n].sum(axis=0) for n in range(1, 5)])


def test_count_buckets_of_both_zeros(device):
    table = device.put(np.zeros((1 << BUCKET_BITS, 3), np.uint64))
    block = Block(device.put(np.float32([[[-0.0], [0.0]]])), device.put(np.ones((1, 2), bool)))
    device.backend.count_buckets(block, 0, Probe(0).keys(), table)
    assert device.get(table)[:, 0].max() == 2


KINDS = [
    ("uint8", 3, False),
    ("uint8", 3, True),
    ("int16", 4, True),
    ("uint8", 6, False),
    ("float32", 3, True),
    ("float32", 7, True),
]


@pytest.mark.parametrize(("dtype", "bands", "masked"), KINDS)
@given(case=cases)
def test_moments_and_range(device, dtype, bands, masked, case):
    pixels, valid, block = make(device, case, dtype, bands, masked)
    origin = np.arange(bands) * (dtype == "float32") * 1.0
    values = pixels[valid] - origin
    count, sums, products = device.backend.moments(block, origin, True)
    tolerance = {"rtol": 1e-9 * (dtype == "float32"), "atol": 1e-6}
    assert count == valid.sum()
    assert_allclose(sums, values.sum(axis=0), **tolerance)
    assert_allclose(products, values.T @ values, **tolerance)

    center = np.random.default_rng(case[2]).random(bands) * 255
    squares = sum(
        (pixels[valid][:, band].astype(float) - center[band]) ** 2 for band in range(bands)
    )
    ends = squares.min(initial=np.inf), squares.max(initial=0)
    assert device.backend.square_range(block, center.tolist()) == ends


@pytest.mark.parametrize(
    ("dtype", "bands", "products"),
    [("int16", 70, True), ("float32", 300, False), ("uint8", 1030, True)],
)
def test_moments_of_many_bands(device, dtype, bands, products):
    pixels, valid, block = make(device, ((3, 17), 1, 0), dtype, bands, True)
    origin = np.arange(bands) * (dtype == "float32") * 1.0
    values = pixels[valid] - origin
    count, sums, crossed = device.backend.moments(block, origin, products)
    assert count == valid.sum()
    assert_allclose(sums, values.sum(axis=0), rtol=0, atol=1e-6)
    assert_array_equal(crossed, values.T @ values * products)


@pytest.mark.parametrize(
    "center", [(5e-3, -3e-3, 0.0, 1e-12), (3e-4, 1e-6, 5e-4, 0.0), (1e22, 0.0, 0.0, 0.0)]
)
def test_square_range_among_near_ties(device, center):
    """One colour, in every sign and order: float32 cannot tell their distances apart."""
    chance = np.random.default_rng(0)
    colors = noise((20, 1, 4), "int16", 0).repeat(16, axis=1)
    runs = chance.permuted(colors, axis=2) * chance.choice(np.int16([-1, 1]), colors.shape)
    for pixels in runs:  # one thread's share, so that no other makes up for its mistake
        squares = sum((pixels[:, band] - center[band]) ** 2 for band in range(4))
        block = Block(device.put(pixels[None]), device.put(np.ones((1, 16), bool)))
        assert device.backend.square_range(block, center) == (squares.min(), squares.max())


@pytest.mark.parametrize(
    ("dtype", "bands"), [("uint8", 3), ("uint16", 3), ("int16", 10), ("float32", 5)]
)
@pytest.mark.parametrize("kind", ["affine", "norm", "ratio"])
@given(case=cases)
def test_project(device, kind, dtype, bands, case):
    pixels, _, block = make(device, case, dtype, bands, False)
    weights, planes = (
        np.random.default_rng(case[2]).normal(0, 3, (3, bands)),
        pixels.astype(float).T,
    )
    rows = [sum(w * plane for w, plane in zip(row, planes, strict=True)).T for row in weights]
    if kind == "affine":
        projection = Projection(kind, as_matrix(weights), Rounding((-9.0, 0.0, 9.0), 700.0), 0.25)
        expected = np.floor((np.dstack(rows) + 0.25 - (-9, 0, 9)) / 700 * 255 + 0.5).clip(0, 255)
    elif kind == "norm":
        projection = Projection(kind, as_matrix(weights[0]), Rounding((30.0,), 333.0))
        squares = sum((plane - w) ** 2 for w, plane in zip(weights[0], planes, strict=True)).T
        expected = np.floor((np.sqrt(squares) - 30) / 333 * 255 + 0.5).clip(0, 255)[..., None]
    else:
        projection = Projection(kind, as_matrix(weights[:2]))
        expected = np.divide(rows[0], rows[1], out=np.zeros_like(rows[0]), where=rows[1] != 0)[
            ..., None
        ]
    assert_array_equal(device.get(device.backend.project(block.pixels, projection)), expected)


@pytest.mark.parametrize(("dtype", "bands"), [("uint16", 3), ("int16", 3), ("int8", 2)])
@pytest.mark.parametrize("rounded", [True, False])
def test_a_stretch_of_each_band_is_exact_at_every_level(device, dtype, bands, rounded):
    limits, gains = np.iinfo(dtype), np.array([1.0, 0.37, 2.5][:bands])
    levels = np.tile(np.arange(limits.min, limits.max + 1, dtype=dtype), 3 * bands)
    pixels = np.random.default_rng(0).permutation(levels).reshape(3, -1, bands)
    lows, span = (-9.0, 0.0, 90.0)[:bands], limits.max * 0.8
    projection = Projection("affine", as_matrix(np.diag(gains)), Rounding(lows, span), 0.25)
    expected = np.floor((pixels * gains + 0.25 - lows) / span * 255 + 0.5).clip(0, 255)
    if not rounded:
        projection, expected = replace(projection, rounding=None), pixels * gains + 0.25
    assert_array_equal(device.get(device.backend.project(device.put(pixels), projection)), expected)


def test_every_color_gets_its_exact_luma_and_distance(device):
    """The GPU's float32 estimates must never change a level."""
    colors = np.indices((256, 256, 256), np.uint8).reshape(3, 4096, 4096).transpose(1, 2, 0).copy()
    on_device = device.put(colors)
    luma = Projection("affine", ((299.0, 587.0, 114.0),), Rounding((0.0,), 1000.0, 1.0))
    assert_array_equal(
        device.get(device.backend.project(on_device, luma))[..., 0], reference.luma(colors)
    )
    center = (131.2345678, 97.000001, 250.7)
    squares = sum((colors[..., band] - center[band]) ** 2 for band in range(3))
    assert device.backend.square_range(Block(on_device), center) == (squares.min(), squares.max())
    for low, span in [(0.4, 324.1), (180.0, 7.3)]:
        found = device.backend.project(
            on_device, Projection("norm", (center,), Rounding((low,), span))
        )
        expected = np.floor((np.sqrt(squares) - low) / span * 255 + 0.5).clip(0, 255)
        assert_array_equal(device.get(found)[..., 0], expected)


@pytest.mark.parametrize("dtype", ["uint16", "int16"])
def test_16_bit_levels_are_exact(device, dtype):
    """Neither integer sums nor float32 estimates may change one, in a wide range or a narrow."""
    pixels = noise((400, 1000, 3), dtype, 0)
    pixels[200:] = pixels[200:] % 700 + 30_000
    pixels[0, :2] = np.array([[np.iinfo(dtype).min], [np.iinfo(dtype).max]])
    values = pixels.astype(float)

    def check(projection, exact):
        if rounding := projection.rounding:
            places = (exact - rounding.lows) / rounding.span * rounding.steps + 0.5
            exact = np.floor(places).clip(*rounding.limits)
        assert_array_equal(
            device.get(device.backend.project(device.put(pixels), projection)), exact
        )

    for weights in [(299.0, 587.0, 114.0), (1.0, 1.0, 1.0), (16383.0, 0.0, 1.0)]:
        mean = Rounding((0.0,), sum(weights), 1.0, dtype)
        check(Projection("affine", (weights,), mean), (values @ weights)[..., None])
    for low, span in [(0.0, 65535.0), (30_000.0, 510.0), (30_000.1, 699.3)]:
        check(Projection("affine", as_matrix(np.eye(3)), Rounding((low,) * 3, span)), values)
    center = (30_350.123456, 30_001.0, 30_600.5)
    distances = np.sqrt(sum((values[..., [band]] - center[band]) ** 2 for band in range(3)))
    for low, span in [(0.7, 90_000.0), (3.0, 900.0), (400.0, 0.9)]:
        check(Projection("norm", (center,), Rounding((low,), span)), distances)
    above, below = (values @ np.array([[-1.0, 2, -1], [1, 1, 1]]).T).transpose(2, 0, 1)[..., None]
    ratios = np.divide(above, below, out=np.zeros_like(above), where=below != 0)
    check(Projection("ratio", ((-1.0, 2.0, -1.0), (1.0, 1.0, 1.0))), ratios)


def labelled(device, block, rule, window, majority, offset=0, top=0):
    height, width, _ = block.pixels.shape
    out = askew(device, np.full((height - top, width), 77, np.uint8), offset)
    device.backend.label(block, rule, window, majority, top, out)
    return device.get(out)


@pytest.mark.parametrize(
    ("dtype", "masked", "window", "k"),
    [
        ("uint8", False, 1, 5),
        ("uint8", False, 3, 8),
        ("uint8", True, 3, 5),
        ("uint8", True, 3, 9),
        ("int8", False, 3, 255),
        ("int16", True, 1, 30),
        ("uint16", False, 3, 4),
        ("float32", True, 3, 6),
        ("int64", False, 1, 1),
        ("uint8", True, 5, 4),
        ("uint8", False, 9, 12),
    ],
)
@given(case=cases)
def test_cuts_and_median_of_a_stack(device, dtype, masked, window, k, case):
    pixels, valid, block = make(device, case, dtype, 1, masked)
    images = 2 - len(pixels) % 2
    cuts = np.sort(noise((images, k - 1), dtype, case[2]) + np.arange(k - 1) % 2 * 0.5, axis=1)
    if k > 4:
        cuts[:, 0], cuts[:, -1] = -1e13, 1e13
    found = labelled(device, block, Cuts(device.put(cuts)), window, False, case[1])
    stack = zip(np.split(pixels[..., 0], images), cuts, np.split(valid, images), strict=True)
    assert_array_equal(
        found, np.vstack([reference.smooth(reference.cut(*one), window) for one in stack])
    )


def test_subnormal_floats_are_not_zero(device):
    pixels = np.float32([[[-1e-42], [0], [1e-42]]])
    rule = Cuts(device.put(np.array([[-1e-43, 1e-43]])))
    assert labelled(device, Block(device.put(pixels)), rule, 1, False).tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(("space", "window"), [("lab", 1), ("lab", 3), ("rgb", 3), ("table", 3)])
@given(case=cases)
def test_colors_and_majority(device, space, window, case):
    pixels, valid, block = make(device, case, "uint8", 3, True)
    if space == "table":
        table = np.tile(np.arange(1, 8, dtype=np.uint8), 2_400_000)[: 1 << 24]
        rule, labels = Lookup(device.put(table)), table[pixels @ [1 << 16, 1 << 8, 1]]
    else:
        centers = cpu.embed(noise((6, 3), "uint8", case[2]), space).T.astype(np.int32, order="C")
        centers[5] = centers[2]  # a tie
        offsets = cpu.embed(pixels.reshape(-1, 3), space).T[:, None].astype(int) - centers
        labels = (offsets**2).sum(axis=2).argmin(axis=1).reshape(valid.shape) + 1
        rule = Nearest(space, device.put(centers))
    top = min(window // 2, len(pixels) - 1)
    expected = reference.smooth((labels * valid).astype(np.uint8), window, majority=True)
    assert_array_equal(labelled(device, block, rule, window, True, case[1], top), expected[top:])


@pytest.mark.parametrize(
    ("space", "terms", "window"),
    [("opponent", 3, 3), ("rgb", 9, 1), ("lab", 3, 1), ("texture", 4, 1), ("texture", 14, 3)],
)
@given(case=cases)
def test_scores(device, space, terms, window, case):
    pixels, valid, block = make(device, case, "uint8", 3, True)
    points = cpu.embed(pixels.reshape(-1, 3), space).T.astype(np.int64)
    limits = [1, 2**46, *[2**34] * points.shape[1], *[2**20] * 10][: 2 + terms]
    rows = np.random.default_rng(case[2]).integers(np.negative(limits), limits, (7, 2 + terms))
    rows[5], rows[6] = rows[2], rows[0]  # a tie, and a win by the least amount
    rows[6, 1] += 1
    rows[:, 0] = 4, 255, 7, 2, 3, 1, 9
    labels = reference.highest_score(points, rows).reshape(valid.shape) * valid
    found = labelled(device, block, Scores(space, device.put(rows)), window, True, case[1])
    assert_array_equal(found, reference.smooth(labels, window, majority=True))


@pytest.mark.parametrize("masked", [False, True])
@given(case=cases)
def test_texture_keys(device, masked, case):
    pixels, valid, block = make(device, case, "uint8", 3, masked)
    pixels >>= np.arange(pixels.shape[1], dtype=np.uint8)[:, None] // 9 % 8  # ever smoother
    block = Block(askew(device, pixels, case[1]), block.valid)
    keys = device.get(device.backend.texture_keys(block))
    assert_array_equal(keys[valid], reference.texture_keys(pixels, valid)[valid])


@pytest.mark.parametrize("majority", [False, True])
@pytest.mark.parametrize("window", [3, 5, 21])
@given(case=cases, k=st.sampled_from([1, 2, 4, 9]), lowest=st.sampled_from([0, 246]))
def test_smooth(device, window, majority, case, k, lowest):
    (height, width), offset, seed = case
    labels = np.random.default_rng(seed).integers(
        0, k + 1, (height, min(width, 4000 // window)), np.uint8
    )
    labels[labels > 0] += lowest
    top, bottom = height // 4, height - height // 5
    out = device.put(np.zeros_like(labels[top:bottom]))
    device.backend.smooth(
        askew(device, labels, offset), window, majority, top, out, classes=lowest + k
    )
    assert_array_equal(device.get(out), reference.smooth(labels, window, majority)[top:bottom])


@pytest.mark.parametrize("majority", [False, True])
@pytest.mark.parametrize(("window", "side"), [(15, 80), (17, 80), (255, 270)])
def test_smooth_with_full_counts_and_scattered_classes(device, window, side, majority):
    """The widest windows that 8 and 16 bits can count, with high labels only here and there."""
    labels = np.full((side, side), 3, np.uint8)
    labels[:, -12:] = noise((side, 12), "uint8", 0) % 3
    labels[-13:, :40], labels[-40:-30, :9], labels[0, 0] = 255, 9, 8
    classes = np.unique(labels[labels > 0])
    boxes = [uniform_filter(1.0 * (labels == c), window, mode="constant") for c in classes]
    votes = np.rint(np.array(boxes) * window**2)
    if majority:
        places = (votes + 0.5 * (classes[:, None, None] == labels)).argmax(axis=0)
    else:
        places = (2 * votes.cumsum(axis=0) >= votes.sum(axis=0)).argmax(axis=0)
    out = device.put(np.zeros_like(labels))
    device.backend.smooth(device.put(labels), window, majority, 0, out)
    assert_array_equal(device.get(out), classes[places] * (labels > 0))


@given(size=st.integers(1, 9000), k=st.sampled_from([1, 5, 255]), seed=st.integers(0, 2**31))
def test_assign(device, size, k, seed):
    points = cpu.embed(noise((size, 3), "uint8", seed), "lab")
    centers = cpu.embed(noise((k, 3), "uint8", seed + 1), "lab").T.astype(np.int32, order="C")
    weights = np.random.default_rng(seed).integers(1, 2**34, size)
    classes = ((points.T[:, None].astype(int) - centers) ** 2).sum(axis=2).argmin(axis=1)
    expected = np.zeros((k, 4), np.int64)
    np.add.at(expected, classes, np.c_[points.T, np.ones(size, int)] * weights[:, None])
    assert_array_equal(
        device.backend.assign(device.put(points), device.put(weights), centers), expected
    )


@pytest.mark.skipif(HAS_GPU, reason="only the emulation records what waits for the device")
@pytest.mark.parametrize("images", [1, 7])
def test_nothing_waits_between_count_lloyd_and_label(images):
    import cupy

    import gpuhist

    stack = cupy.asarray(noise((images, 40, 50), "uint8", 0))
    events.clear()
    if images == 1:
        gpuhist.segment(stack[0], 4, solver="lloyd", smooth=3)
    else:
        gpuhist.segment_stack(stack, 4, solver="lloyd", smooth=3)
    assert events == ["count_bytes", "lloyd", "label_3x3", "sync"]


@pytest.mark.skipif(not HAS_GPU, reason="needs a real GPU")
def test_more_than_2_to_the_31_pixels_on_a_gpu():
    import cupy

    import gpuhist

    image = cupy.full((46_400, 46_400), 7, np.uint8)
    image[-2:, -2:] = 200
    assert gpuhist.histogram(image).counts[[7, 200]].tolist() == [image.size - 4, 4]
    labels = gpuhist.segment(image, 2, smooth=3)
    assert (int(labels[0, 0]), int(labels[-1, -1])) == (1, 2)


@pytest.mark.parametrize("highest", [1, 15, 16])
def test_count_levels_of_a_class_map(device, highest):
    labels = np.random.default_rng(0).integers(min(highest, 6), size=(301, 299, 1), dtype="u1")
    labels[-1, -1] = highest
    counts = device.put(np.ones((1, 256), np.int64))
    device.backend.count_levels(Block(device.put(labels)), counts)
    assert_array_equal(device.get(counts)[0], 1 + np.bincount(labels.ravel(), minlength=256))


@pytest.mark.parametrize("weights", [(299, 587, 114), (1, 1, 0), (1, 1, 1), (1023, 0, 1)])
def test_weighted_means_of_every_color(weights):
    colors = np.indices((256, 256, 256), np.uint8).reshape(3, 1, -1).transpose(1, 2, 0).copy()
    mean = Projection("affine", as_matrix(weights), Rounding((0.0,), sum(weights), 1.0))
    expected = (2 * (colors @ np.int32(weights)) + sum(weights)) // (2 * sum(weights))
    assert (cpu.project(colors, mean)[..., 0] == expected).all()

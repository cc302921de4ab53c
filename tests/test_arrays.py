"""The calls that take arrays, on both backends."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import gpuhist
from gpuhist import InputError, OptionError
from gpuhist.engine.scans import arrays
from tests import reference
from tests.images import noise, scene

NAN, INF = float("nan"), float("inf")


@pytest.mark.parametrize(
    ("dtype", "values", "k", "expected"),
    [
        ("uint8", [0, 0, 0, 0, 1, 2], 2, [1, 1, 1, 1, 2, 2]),
        ("uint8", [10, 10, 100, 100, 200, 200], 3, [1, 1, 2, 2, 3, 3]),
        ("uint8", range(256), 8, np.repeat(range(1, 9), 32)),
        ("uint16", [0, 1, 20000, 20001, 40000, 40001, 65534, 65535], 4, [1, 1, 2, 2, 3, 3, 4, 4]),
        ("int16", [-32768, -32767, 32766, 32767], 2, [1, 1, 2, 2]),
        ("float64", 1e8 + np.array([0, 1, 10, 11, 20, 21]), 3, [1, 1, 2, 2, 3, 3]),
        ("uint8", [0, 1, 2], 2, [1, 2, 2]),
        ("uint8", [0, 1, 1, 2], 2, [1, 2, 2, 2]),
        ("int64", [0, 1, 2], 2, [1, 2, 2]),
        ("float32", [0.1, 0.2, 0.8, 0.9, NAN, INF], 2, [1, 1, 2, 2, 0, 0]),
        ("float16", [0.1, 0.2, 0.8, 0.9, NAN, -INF], 2, [1, 1, 2, 2, 0, 0]),
        ("uint64", [0, 5, 2**63, 2**64 - 1], 3, [1, 1, 2, 3]),
        ("bool", [True, False], 2, [2, 1]),
        ("float32", [3, 3], 1, [1, 1]),
    ],
)
def test_known_answers(device, dtype, values, k, expected):
    labels = device.get(gpuhist.segment(device.put(np.array([values], dtype)), k))
    assert labels.dtype == np.uint8
    assert_array_equal(labels, [expected])


@pytest.mark.parametrize(
    ("dtype", "bands"), [("uint8", 1), ("uint8", 3), ("int16", 1), ("uint16", 3)]
)
@pytest.mark.parametrize("method", ["gray", "distance"])
@given(
    shape=st.tuples(st.integers(4, 40), st.integers(8, 60)),
    k=st.integers(1, 6),
    window=st.sampled_from([None, 3, 5]),
    masked=st.booleans(),
    cell=st.sampled_from([37, 500, 1 << 20]),
    on_host=st.booleans(),
    seed=st.integers(0, 999),
)
def test_any_cut_into_cells_gives_the_reference(
    device, dtype, bands, method, shape, k, window, masked, cell, on_host, seed
):
    image = noise((*shape, bands), dtype, seed) // (1 if dtype == "uint8" else 97)
    valid = np.random.default_rng(seed).random(shape) < 0.85 if masked else None
    cell *= 1 if device.name == "cpu" else 8
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrays, "RESIDENT_BLOCK", cell)
        patch.setattr(arrays, "_WORK_PER_THREAD", cell)
        patch.setattr(device.backend, "BLOCK_BYTES", cell * 6)
        held = image if on_host else device.put(image)
        options = {"method": method, "mask": valid, "device": device.name, "channel_axis": -1}
        labels = gpuhist.segment(held, k, smooth=window, **options)
        model = gpuhist.fit(held, k, **options)
        again = model.predict(held, window, mask=valid, device=device.name, channel_axis=-1)
    for found in (labels, again):
        assert_array_equal(
            found if on_host else device.get(found),
            reference.segment(image, k, method, window, valid),
        )


def test_inertia_of_four_pairs():
    assert (
        gpuhist.fit(np.uint16([[0, 1, 20000, 20001, 40000, 40001, 65534, 65535]]), 4).inertia == 2
    )


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32", "float32"])
@pytest.mark.parametrize("bands", [1, 3, 17])
def test_distance_map(device, dtype, bands):
    image, valid = noise((31, 45, bands), dtype), noise((31, 45), "uint8") > 30
    found = device.get(gpuhist.distance_map(device.put(image), mask=device.put(valid)))
    assert_array_equal(found, reference.distance_levels(image, valid))


def test_two_equally_distant_colors_are_all_level_0(device):
    image = np.zeros((20, 20, 3), np.uint8)
    image[10:] = 255
    assert not device.get(gpuhist.distance_map(device.put(image))).any()


def test_predict_has_open_ends_and_reuses_the_distance_scale():
    assert gpuhist.fit(np.uint8([[10, 11, 20, 21]]), 2).predict(np.uint8([[0, 255]])).tolist() == [
        [1, 2]
    ]
    assert gpuhist.fit(np.uint8([[10, 20]]), 2).predict(np.uint8([[15, 16]])).tolist() == [[1, 2]]
    image = scene() // 2
    model = gpuhist.fit(image, 4, method="distance")
    assert_array_equal(model.predict(image[:20, :30]), model.predict(image)[:20, :30])
    assert model.predict(np.full((1, 1, 3), 255, np.uint8)) == 4


@pytest.mark.parametrize(
    "form",
    [
        lambda a: a[::-1, ::-1][::-1, ::-1],
        lambda a: a[::-1].copy()[::-1],
        lambda a: np.repeat(a, 2, axis=1)[:, ::2],
        lambda a: a[..., ::-1].copy()[..., ::-1],
        np.asfortranarray,
        lambda a: a.astype(">u2"),
        lambda a: np.frombuffer(b"\0" + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
        lambda a: np.ma.masked_array(a),
    ],
)
@pytest.mark.parametrize("method", ["gray", "distance", "color"])
def test_layout_does_not_matter_and_the_input_is_unchanged(form, method):
    plain = scene().astype(np.uint16) * 200
    image = form(plain.copy())
    writable = image.flags.writeable
    assert_array_equal(
        gpuhist.segment(image, 4, method=method), gpuhist.segment(plain, 4, method=method)
    )
    assert_array_equal(image, plain)
    assert image.flags.writeable == writable


def test_bands_first_must_be_said():
    image = scene()
    with pytest.raises(InputError, match="channel_axis"):
        gpuhist.segment(image.transpose(2, 0, 1), 3)
    assert_array_equal(
        gpuhist.segment(image.transpose(2, 0, 1), 3, channel_axis=0), gpuhist.segment(image, 3)
    )


def test_nodata(device):
    def labels(image, **options):
        return device.get(gpuhist.segment(device.put(image), 2, **options))[0].tolist()

    assert labels(np.float32([[-3.4e38, 1, 2, 8, 9]]), nodata=-3.4e38) == [0, 1, 1, 2, 2]
    rgba = np.uint8([[(0, 0, 0, 0), (0, 0, 0, 255), (200, 200, 200, 255)]])
    assert labels(rgba) == labels(rgba[..., :3], mask=rgba[..., 3]) == [0, 1, 2]
    assert labels(rgba, bands=4) == [1, 2, 2]
    rgb = np.uint8([[(0, 0, 0), (0, 120, 0), (200, 200, 200)]])
    assert labels(rgb, nodata=0) == labels(rgb.astype(np.int16), nodata=0) == [0, 1, 2]
    assert labels(rgb, nodata=120)[1] != 0
    assert labels(rgb.astype(np.int16), nodata=120) == [1, 0, 2]
    assert labels(np.uint8([[0, 241, 255]]), nodata=-9999) == [1, 2, 2]  # and not wrapped to 241
    assert labels(np.int64([[2**62 + 1, 2**62, 0]]), nodata=2**62 + 1) == [0, 2, 1]
    assert labels(np.float32([[(1, NAN), (5, 5), (NAN, 9)]]), bands=1) == [1, 2, 0]


def test_masked_arrays():
    rgb = np.ma.masked_equal(np.uint8([[(9, 0, 0), (0, 0, 0), (200, 200, 200)]]), 9)
    assert gpuhist.segment(rgb, 2).tolist() == [[0, 1, 2]]
    assert gpuhist.segment(rgb, 2, bands=2).tolist() == [[1, 1, 2]]


def test_a_vote_is_not_a_median():
    shades = np.uint8([[0] * 3, [80] * 3, [160] * 3, [240] * 3])
    image = shades[np.array([[1, 1, 1], [1, 3, 2], [3, 3, 4]]) - 1]
    assert gpuhist.segment(image, 4, smooth=3)[1, 1] == 1
    assert gpuhist.segment(image, 4, smooth=3, method="gray")[1, 1] == 2


@pytest.mark.parametrize(
    ("image", "options", "error", "words"),
    [
        (np.full((3, 3), 7, np.uint8), {"k": 2}, InputError, "1 distinct value.*k=2"),
        (np.full((3, 3, 3), 7, np.uint8), {"k": 2}, InputError, "1 distinct value.*k=2"),
        (np.full((3, 3), 7, np.uint8), {"k": 2, "solver": "lloyd"}, InputError, "1 distinct"),
        (np.full((3, 3), NAN), {}, InputError, "no valid pixels"),
        (np.zeros((3, 3), np.uint8), {"nodata": 0}, InputError, "no valid pixels"),
        (
            np.zeros((3, 3, 3), np.uint8),
            {"nodata": 0, "method": "distance"},
            InputError,
            "no valid",
        ),
        (np.zeros((0, 3)), {}, InputError, "no pixels"),
        (np.zeros(9), {}, InputError, "shape"),
        (np.zeros((2, 2, 2, 2)), {}, InputError, "shape"),
        (np.zeros((2, 2), complex), {}, InputError, "complex"),
        (np.array([["a"]]), {}, InputError, "not real numbers"),
        ("ortho.tif", {}, OptionError, "segment_file"),
        (np.eye(3), {"mask": np.ones((2, 2))}, InputError, "mask"),
        (np.eye(3), {"k": 256}, OptionError, "1 to 255"),
        (np.eye(3), {"k": 2.5}, OptionError, "whole number"),
        (np.eye(3), {"smooth": 4}, OptionError, "odd"),
        (np.eye(3), {"method": "magic"}, OptionError, "distance"),
        (np.eye(3), {"smoth": 3}, OptionError, "smooth"),
        (np.eye(3), {"bands": [0]}, OptionError, "from 1"),
        (np.eye(3), {"bands": [2]}, OptionError, "has 1"),
        (np.eye(3), {"space": "rgb"}, OptionError, "applies to color"),
        (np.eye(3), {"method": "distance", "bins": 9}, OptionError, "applies to gray"),
        (np.eye(3), {"solver": "exact", "init": [0, 1]}, OptionError, "lloyd"),
        (np.eye(3), {"k": 3, "init": [0, 1]}, OptionError, "2 centres"),
        (np.eye(3), {"method": "color", "solver": "exact"}, OptionError, "gray"),
        (np.eye(3), {"method": "ndvi"}, OptionError, "bands"),
        (np.zeros((3, 3, 5)), {"method": "gray"}, OptionError, "bands"),
    ],
)
def test_errors_name_their_cause(image, options, error, words):
    with pytest.raises(error, match=words):
        gpuhist.segment(image, **options)


@pytest.mark.parametrize(
    ("other", "words"), [(scene()[..., 0], "1 band"), (scene().astype(np.uint16), "uint16")]
)
def test_a_model_refuses_another_kind_of_image(other, words):
    with pytest.raises(InputError, match=f"3 bands of uint8.*{words}"):
        gpuhist.fit(scene(), 3).predict(other)


@pytest.mark.parametrize("on_host", [False, True])
@pytest.mark.parametrize(
    ("bands", "dtype", "options"),
    [
        (0, "uint8", {}),
        (0, "uint8", {"solver": "lloyd", "smooth": 5}),
        (0, "int16", {"smooth": 3}),
        (slice(3), "uint8", {"method": "gray", "smooth": 3}),
        (slice(3), "uint8", {"method": "distance"}),
        (slice(3), "uint8", {"smooth": 3}),
    ],
)
def test_a_stack_is_each_image_alone(device, on_host, bands, dtype, options):
    stack = np.stack([scene(37, 53, seed)[..., bands] // (seed + 1) for seed in range(5)]).astype(
        dtype
    )
    masks = noise(stack.shape[:3], "uint8") > 20
    held = stack if on_host else device.put(stack)
    found = gpuhist.segment_stack(held, 3, mask=masks, device=device.name, **options)
    expected = [
        gpuhist.segment(image, 3, mask=m, **options) for image, m in zip(stack, masks, strict=True)
    ]
    assert_array_equal(found if on_host else device.get(found), expected)


def test_a_stack_names_its_bad_image(device):
    stack = noise((4, 20, 20), "uint8")
    stack[2] = 7
    with pytest.raises(InputError, match=r"image 2 .* 1 distinct value"):
        gpuhist.segment_stack(device.put(stack), 3)


def test_array_work_imports_no_heavy_library():
    code = """
import sys, numpy as np, gpuhist
image = np.random.default_rng(0).integers(0, 255, (1200, 1200, 3), np.uint8)
for method in ("color", "distance"):
    gpuhist.fit(image, 3, method=method).predict(image, 3)
heavy = {"cupy", "dask", "distributed", "imagecodecs", "isal", "locket", "rasterio", "zarr"}
sys.exit(", ".join(heavy & set(sys.modules)) or 0)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

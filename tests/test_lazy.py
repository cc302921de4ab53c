"""Dask and xarray arrays."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import gpuhist
from tests import reference
from tests.images import scene, write

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")


def chunkings(size):
    cuts = st.lists(st.integers(0, size), max_size=3)
    return cuts.map(lambda places: tuple(np.diff([0, *sorted(places), size]).tolist()))


@settings(max_examples=12)
@pytest.mark.parametrize("method", ["gray", "distance", "color", "pca"])
@given(
    rows=chunkings(23),
    columns=chunkings(31),
    window=st.sampled_from([None, 3, 7]),
    masked=st.booleans(),
)
def test_any_chunking_gives_the_arrays_labels(method, rows, columns, window, masked):
    image = scene(23, 31)
    mask = image[..., 0] % 7 > 0 if masked else None
    labels = gpuhist.segment(
        da.from_array(image, (rows, columns, 2)), 4, method=method, smooth=window, mask=mask
    )
    assert labels.chunks == (rows, columns)
    assert_array_equal(
        labels.compute(), gpuhist.segment(image, 4, method=method, smooth=window, mask=mask)
    )


@pytest.mark.parametrize("columns", [(4, 5), (8, 1)])
def test_no_seams(columns):
    image = da.from_array(np.tile(np.uint8([9, 9, 9, 0, 9, 9, 0, 9, 9]), (4, 1)), (4, columns))
    assert (gpuhist.segment(image, 2, smooth=3).compute() == 2).all()


@pytest.mark.parametrize(
    ("method", "dtype", "passes"),
    [("color", "u1", 1), ("distance", "u1", 1), ("pca", "u1", 1), ("gray", "f4", 3)],
)
def test_labels_stay_lazy_and_8_bit_color_is_read_once(method, dtype, passes):
    """Wider types are also looked at in a few places, for fill values."""
    computes = []

    def counting(graph, keys, **options):
        computes.append(keys)
        return dask.get(graph, keys)

    with dask.config.set(scheduler=counting):
        labels = gpuhist.segment(
            da.from_array(scene().astype(dtype), 64), 3, method=method, smooth=3
        )
    assert isinstance(labels, da.Array)
    assert len(computes) == passes


def test_masked_chunks_and_the_distance_map():
    image = np.ma.masked_less(scene()[..., 0], 40)
    found = gpuhist.distance_map(da.from_array(image, 50, asarray=False)).compute()
    assert_array_equal(found, reference.distance_levels(image.data, ~image.mask))


def test_chunks_stay_on_their_device(device):
    image = scene(40, 60)
    chunks = da.from_array(image, (20, 30, 3)).map_blocks(device.put, meta=image[:0, :0])
    labels = gpuhist.segment(chunks, 3, method="distance", smooth=3)
    blocks = dask.compute(*labels.to_delayed().ravel())
    found = np.block([[device.get(block) for block in blocks[row : row + 2]] for row in (0, 2)])
    assert_array_equal(found, reference.segment(image, 3, "distance", 3))


@pytest.mark.parametrize("opening", [{}, {"chunks": 64}, {"masked": True}])
def test_xarray_keeps_its_place_and_nodata(tmp_path, opening):
    rioxarray = pytest.importorskip("rioxarray")
    image = scene()
    image[:9] = 0
    with rioxarray.open_rasterio(write(tmp_path / "a.tif", image, nodata=0), **opening) as opened:
        labels = gpuhist.segment(opened, 4)
        assert (labels.dims, labels.rio.nodata) == (("y", "x"), 0)
        assert (labels.rio.crs, labels.rio.transform()) == (opened.rio.crs, opened.rio.transform())
        assert isinstance(labels.data, da.Array) == ("chunks" in opening)
        assert_array_equal(labels.x, opened.x)
        assert_array_equal(labels, gpuhist.segment(image, 4, nodata=0))


def test_xarray_dimensions_go_by_name():
    xarray = pytest.importorskip("xarray")
    image = scene(20, 30)
    series = np.stack([image // 2, image])[..., ::-1].transpose(0, 2, 3, 1)
    named = xarray.DataArray(series, {"band": ["blue", "green", "red"]}, ("time", "x", "band", "y"))
    with pytest.raises(gpuhist.InputError, match="time"):
        gpuhist.segment(named, 3)
    labels = gpuhist.segment(named, 3, select={"time": 1})
    assert labels.dims == ("x", "y")
    assert_array_equal(labels.T, gpuhist.segment(image, 3))

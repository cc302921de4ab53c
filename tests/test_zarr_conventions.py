"""Pyramids and georeferencing in Zarr, as other programs write and read them."""

import numpy as np
import pyproj
import pytest
import rasterio
import rioxarray  # noqa: F401 (for `.rio`)
import xarray
import zarr
from numpy.testing import assert_array_equal

import gpuhist
from gpuhist.errors import InputError, Notice
from gpuhist.io import zarr_georeference
from tests.images import read, scene, write

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")
IMAGE = scene(40, 60)[..., 1]
GRID = (1000, 0, 500_000, 0, -1000, 5_400_000)
NODES = (1000, 0, 500_500, 0, -1000, 5_399_500)
COARSE = (4000, 0, 500_000, 0, -4000, 5_400_000)
X, Y = 500_500 + 1000 * np.arange(60.0), 5_399_500 - 1000 * np.arange(40.0)
UTM = pyproj.CRS("EPSG:32632")
GDAL_ORDER = "500000 1000 0 5400000 0 -1000"


def placed(path):
    output = str(path).split(".zarr")[0] + ".tif"
    gpuhist.segment_file(path, output, 3, overwrite=True)
    with rasterio.open(output) as file:
        return file.shape, file.crs and file.crs.to_epsg(), pytest.approx(file.transform[:6], abs=1)


def pyramid(path, attributes, steps, inside="", zarr_format=3):
    group = zarr.create_group(path, attributes=attributes, zarr_format=zarr_format)
    for level, step in enumerate(steps):
        group.create_array(f"{level}{inside}", data=IMAGE[::step, ::step])
    return path


def listing(key, levels=3):
    return [{key: str(level)} for level in range(levels)]


@pytest.mark.parametrize("steps", [(4, 2, 1), (2, 1, 4), (1, 2, 4)])
@pytest.mark.parametrize(
    ("multiscales", "inside"),
    [
        ([{"datasets": listing("path")}], ""),
        ([{"datasets": listing("path")}], "/v"),
        ({"layout": listing("asset")}, "/v"),
        ({"tile_matrix_set": "WebMercatorQuad"}, "/v"),
    ],
)
def test_a_pyramid_is_mapped_at_its_finest_level(tmp_path, multiscales, inside, steps):
    pyramid(tmp_path / "a.zarr", {"multiscales": multiscales}, steps, inside, zarr_format=2)
    gpuhist.segment_file(tmp_path / "a.zarr", tmp_path / "b.tif", 3)
    assert_array_equal(read(tmp_path / "b.tif"), gpuhist.segment(IMAGE, 3))


def test_a_pyramid_within_a_group_with_a_level_missing(tmp_path):
    zarr.create_group(tmp_path / "a.zarr", attributes={"proj:code": "EPSG:32632"})
    described = {"multiscales": {"layout": listing("asset")}, "spatial:transform": GRID}
    pyramid(tmp_path / "a.zarr/ortho", described, (4, 1))
    with pytest.warns(Notice, match="does not hold: 2"):
        assert placed(tmp_path / "a.zarr") == ((40, 60), 32632, GRID)


@pytest.mark.parametrize("inside", ["", "/v"])
@pytest.mark.parametrize(
    ("common", "coarse", "fine"),
    [
        ({}, {"spatial:transform": COARSE}, {"spatial:transform": GRID}),
        ({}, {"derived_from": "1"}, {"spatial:transform": GRID}),
        ({"spatial:transform": GRID}, {}, {}),
        ({"spatial:transform": COARSE}, {}, {"derived_from": "0"}),
        ({"spatial:transform": COARSE, "spatial:shape": [10, 15]}, {}, {}),
        ({"spatial:registration": "node"}, {}, {"spatial:transform": NODES}),
        ({"spatial:bbox": [500_000, 5_360_000, 560_000, 5_400_000]}, {}, {}),
    ],
)
def test_each_level_has_its_own_transform(tmp_path, common, coarse, fine, inside):
    layout = [{"asset": "0", **coarse}, {"asset": "1", **fine}]
    attributes = {"proj:code": "EPSG:32632", "multiscales": {"layout": layout}, **common}
    path = pyramid(tmp_path / "a.zarr", attributes, (4, 1), inside)
    assert placed(path) == ((40, 60), 32632, GRID)
    assert placed(path / f"0{inside}") == ((10, 15), 32632, COARSE)


def labelled(x=None, y=None, axis=None, mapping=None, **attributes):
    mapping = {"crs_wkt": UTM.to_wkt()} if mapping is None else mapping
    coordinates = {"spatial_ref": ((), 0, mapping)}
    if x is not None:
        coordinates |= {"x": ("x", x, axis), "y": ("y", y, axis)}
    return xarray.DataArray(IMAGE, coordinates, ("y", "x"), "v", attributes)


def in_feet(metres):
    return metres * 3937 / 1200


IN_KM = {key: value for key, value in UTM.to_cf().items() if key != "crs_wkt"}
IN_KM["false_easting"] = 500
STALE = (1000, 0, 497_000, 0, -1000, 5_407_000)
SAME_PLACE = {
    "km": labelled(X / 1000, Y / 1000, {"units": "km"}),
    "km beside a transform": labelled(
        X / 1000,
        Y / 1000,
        {"units": "kilometres"},
        {"crs_wkt": UTM.to_wkt(), "GeoTransform": GDAL_ORDER},
    ),
    "km in CF's own terms": labelled(X / 1000, Y / 1000, {"units": "km"}, IN_KM),
    "feet": labelled(in_feet(X), in_feet(Y), {"units": "US_survey_foot"}),
    "a multiple": labelled(X / 100, Y / 100, {"units": "100 m"}),
    "packed": labelled(
        np.int16((X - 3e6) / 500),
        np.int16((Y - 3e6) / 500),
        {"scale_factor": 500, "add_offset": 3e6},
    ),
    "nodes": labelled(**{"spatial:transform": NODES, "spatial:registration": "node"}),
    "bounds of nodes": labelled(
        **{
            "spatial:bbox": [X[0], Y[-1], X[-1], Y[0]],
            "spatial:shape": [40, 60],
            "spatial:registration": "node",
        }
    ),
    "a transform alone": labelled(transform=(*GRID, 0, 0, 1)),
    "a transform and centres": labelled(X, Y, transform=GRID),
    "a transform and corners": labelled(X - 500, Y + 500, transform=GRID),
    "cropped centres": labelled(X, Y, transform=STALE),
    "cropped corners": labelled(X - 500, Y + 500, transform=STALE),
    "another meaning of transform": labelled(X, Y, transform="log10"),
    "the long form": labelled(X, Y, grid_mapping="wgs84: lat lon spatial_ref: x y"),
}


@pytest.mark.parametrize("form", SAME_PLACE)
def test_many_ways_to_say_one_place(tmp_path, form):
    image = SAME_PLACE[form]
    image.to_dataset().to_zarr(tmp_path / "a.zarr", zarr_format=2)
    assert placed(tmp_path / "a.zarr") == ((40, 60), 32632, GRID)
    in_memory = zarr_georeference.read(image.attrs, ("y", "x"), dict(image.coords).get)
    assert in_memory.transform == pytest.approx(GRID)


def test_coordinates_that_were_rounded_in_packing_or_are_irregular():
    steps = {"scale_factor": 300}
    packed = labelled(np.int32(np.round(X / 300)), np.int32(np.round(Y / 300)), steps)
    found = zarr_georeference.read({}, ("y", "x"), packed.coords.get).transform
    assert found == pytest.approx(GRID, rel=0.005)
    uneven = labelled(X + (X > 530_000) * 900, Y)
    assert zarr_georeference.read({}, ("y", "x"), uneven.coords.get).transform is None


@pytest.mark.parametrize(
    ("crs", "mapping", "x_name", "x_units"),
    [
        ("EPSG:32632", "transverse_mercator", "projection_x_coordinate", "metre"),
        ("EPSG:2263", "lambert_conformal_conic", "projection_x_coordinate", "0.3048006"),
        ("EPSG:4326", "latitude_longitude", "longitude", "degrees_east"),
        ("EPSG:2056", "oblique_mercator", "projection_x_coordinate", "metre"),
        ("EPSG:3857", None, "projection_x_coordinate", "metre"),  # which CF has no name for
    ],
)
def test_the_output_declares_its_conventions(tmp_path, crs, mapping, x_name, x_units):
    transform = rasterio.Affine(0.25, 0, 10, 0, -0.25, 50)
    path = write(tmp_path / "a.tif", IMAGE, crs=crs, transform=transform)
    gpuhist.segment_file(path, tmp_path / "b.zarr", 3)
    group = zarr.open_group(tmp_path / "b.zarr", mode="r")
    assert {entry["uuid"] for entry in group["labels"].attrs["zarr_conventions"]} == {
        "689b58e2-cf7b-45e0-9fff-9cfc0883d6b4",
        "f17cb550-5864-4468-aeb7-f3180cfb622f",
    }
    assert group["spatial_ref"].attrs.get("grid_mapping_name") == mapping
    assert group["x"].attrs["standard_name"] == x_name
    assert group["x"].attrs["units"].startswith(x_units)

    opened = xarray.open_zarr(tmp_path / "b.zarr", decode_coords="all").labels.rio
    assert (opened.crs, opened.transform()) == (crs, transform)
    gpuhist.segment_file(tmp_path / "b.zarr", tmp_path / "c.tif", 2)
    for name in (f'ZARR:"{tmp_path}/b.zarr":/labels', tmp_path / "c.tif"):
        with rasterio.open(name) as file:
            assert (file.crs, file.transform) == (crs, transform)


def test_coordinates_of_another_length_place_nothing(tmp_path):
    group = zarr.create_group(tmp_path / "a.zarr")
    group.create_array("v", data=IMAGE, dimension_names=("y", "x"))
    group.create_array("y", data=Y)
    group.create_array("x", shape=(10**12,), chunks=(100,), dtype="f8")
    assert placed(tmp_path / "a.zarr")[2] == (1, 0, 0, 0, 1, 0)


@pytest.mark.parametrize(
    ("right", "wrong"), [('"chunks":[40', '"chunks":[0'), ('"shape":[40', '"shape":[-40')]
)
def test_damaged_metadata(tmp_path, right, wrong):
    zarr.create_array(tmp_path / "a.zarr", data=IMAGE, zarr_format=2)
    metadata = tmp_path / "a.zarr/.zarray"
    metadata.write_text("".join(metadata.read_text().split()).replace(right, wrong))
    with pytest.raises(InputError, match="damaged"):
        placed(tmp_path / "a.zarr")

"""Imagery as people have it: what it declares, and what it shows unmistakably."""

import json
import warnings
from contextlib import contextmanager

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import rioxarray
import xarray
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

import gpuhist
from gpuhist import InputError, Notice, OptionError
from gpuhist.io.meaning.bands import role_of
from tests.images import TRANSFORM, read, scene, write

SOIL, CROP, WATER = (0.10, 0.14, 0.18, 0.26), (0.03, 0.08, 0.04, 0.50), (0.05, 0.06, 0.03, 0.01)
NAMES = ("Blue", "Green", "Red", "Near infrared")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fields(*spectra, side=120, noise=0.004):
    """Reflectance in bands of rows, and each pixel's band of rows."""
    truth = np.repeat(np.arange(side) * len(spectra) // side, side).reshape(side, side)
    grain = np.random.default_rng(0).normal(0, noise, (side, side, len(spectra[0])))
    return np.array(spectra)[truth] + grain, truth


def heights(dtype="float32", side=120):
    ramp = np.linspace(200, 1000, side) + np.random.default_rng(0).normal(0, 4, (side, side))
    return ramp.astype(dtype)


def photo(*shape):
    return scene(*shape).clip(1, 254)


def declared(path, **attributes):
    with rasterio.open(path, "r+") as file:
        for name, value in attributes.items():
            setattr(file, name, value)
    return path


def mapped(source, k=None, **options):
    result = gpuhist.segment_file(source, "map.tif", k, overwrite=True, **options)
    return result, read("map.tif")


@contextmanager
def one_note(words):
    with pytest.warns(Notice, match=words) as caught:
        yield
    assert sum(issubclass(item.category, Notice) for item in caught) == 1


def agreement(labels, truth):
    return gpuhist.evaluate(labels, truth).accuracy


def packed_scene(path="a.tif"):
    stored = ((fields(SOIL, CROP, WATER)[0] + 0.1) * 1e4).round().astype(np.uint16)
    units = {"scales": [1e-4] * 4, "offsets": [-0.1] * 4, "descriptions": NAMES}
    return declared(write(path, stored), **units)


@pytest.mark.parametrize(
    "opened",
    [
        lambda path: path,
        rioxarray.open_rasterio,
        lambda path: rioxarray.open_rasterio(path, masked=True),
        lambda path: rioxarray.open_rasterio(path, mask_and_scale=True, chunks=50),
        lambda path: rioxarray.open_rasterio(path).sel(band=[4, 2, 3]),
        lambda path: rioxarray.open_rasterio(path, band_as_variable=True).rename(
            band_1="blue", band_2="green", band_3="red", band_4="nir"
        ),
        lambda path: (
            rioxarray.open_rasterio(path).to_dataset(name="v").to_zarr("a.zarr", zarr_format=2)
            and "a.zarr"
        ),
    ],
)
def test_units_and_band_names_hold_in_every_container(opened):
    source = opened(packed_scene())
    result, labels = mapped(source, 3, method="ndvi")
    assert_allclose(result.model.centers, [-0.02 / 0.04, 0.08 / 0.44, 0.46 / 0.54], atol=0.03)
    assert (labels == np.choose(fields(SOIL, CROP, WATER)[1], [2, 3, 1])).mean() > 0.99
    with rasterio.open("map.tif") as file:
        assert file.transform == TRANSFORM
    if not isinstance(source, str):
        assert_array_equal(gpuhist.segment(source, model="map.tif"), labels)


def test_scale_and_offset_can_be_replaced(device):
    stored = np.uint16([[1000, 1010, 3000, 3010]])
    path = declared(write("a.tif", stored), scales=[0.5], offsets=[7])
    for options, cut in [({}, 1009.5), ({"offset": 0}, 1002.5), ({"scale": 1, "offset": 0}, 2005)]:
        assert gpuhist.fit(path, 2, **options).thresholds == pytest.approx([cut], abs=0.02)
    pairs = device.put(np.dstack([stored, stored]))
    model = gpuhist.fit(pairs, 2, bands=2, scale=(1, -0.1), offset=1)
    assert model.thresholds == pytest.approx([-199.5], abs=0.01)


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("NIR", "nir"),
        ("near-infrared", "nir"),
        ("B08_nir", "nir"),
        ("Band 4 (Red, 665 nm)", "red"),
        ("Red edge", "rededge"),
        ("B4", ""),
        ("shortwave infrared", ""),
    ],
)
def test_spellings(name, role):
    assert role_of(name) == role


def test_bands_by_name_outrank_gdals_default_tags():
    image = np.dstack([photo()[..., ::-1], photo()[::-1, :, 1]])
    path = declared(write("a.tif", image), descriptions=NAMES)
    result, labels = mapped(path, 4)
    assert (result.bands, result.notes) == ((3, 2, 1), ())
    assert_array_equal(labels, gpuhist.segment(photo(), 4))
    assert mapped(path, 2, method="ndvi", bands=" nir, RED")[0].bands == (4, 3)
    with pytest.raises(OptionError, match=r"'swir'.* 4 \(Near infrared\)"):
        mapped(path, bands="swir")


def test_a_model_finds_its_bands_or_refuses():
    image = (fields(SOIL, CROP, WATER)[0] * 1e4).astype(np.int16)
    model = gpuhist.fit(declared(write("a.tif", image), descriptions=NAMES), 3, method="pca")
    other = np.dstack([image[..., ::-1], heights("int16")])
    names = ["nir", "R", "green", "BLUE", "height"]
    labelled = xarray.DataArray(other, {"band": names}, ("y", "x", "band"))
    assert_array_equal(model.predict(labelled), model.predict(image))
    with pytest.raises(InputError, match=r"Near infrared, but .* \(height\)"):
        model.predict(labelled[..., 1:])


@pytest.mark.parametrize("fill", [-9999, np.nan])
def test_empty_and_bad_bands_are_left_out(fill):
    image, truth = fields(SOIL * 2, CROP * 2, WATER * 2)
    image[..., 2], image[..., 5] = fill, np.random.default_rng(1).random(truth.shape)
    write("a.img", image.astype(np.float32), "ENVI")
    with open("a.hdr", "a") as header:  # noqa: PTH123
        header.write("bbl = {1, 1, 1, 1, 1, 0, 1.0, 1}\n")
    with one_note("bands 3, 6"):
        result, labels = mapped("a.img", 3)
    assert (result.bands, agreement(labels, truth)) == ((1, 2, 4, 5, 7, 8), 1)
    assert_array_equal(result.model.predict(image.astype(np.float32)), labels)


def test_nodata_matches_as_in_gdal_and_xarray():
    surface = heights()
    surface[:7] = -1234.567
    path = write("a.tif", surface, nodata=float(np.nextafter(surface[0, 0], np.float32(0))))
    with rasterio.open(path) as file:
        assert_array_equal(mapped(path)[1] > 0, file.read_masks(1) > 0)
    levels = heights("uint16")
    levels[40:50, 40:50] = 0
    opened = rioxarray.open_rasterio(write("b.tif", levels, nodata=0))
    opened.to_dataset(name="v").to_zarr("b.zarr", zarr_format=2)
    assert_array_equal(mapped("b.zarr")[1] > 0, xarray.open_zarr("b.zarr").v[0].notnull())


def test_a_subnormal_is_not_nodata_0(device):
    image = device.put(np.float32([[1e-42, 0, -0.0, 5, 6]]))
    assert device.get(gpuhist.segment(image, 2, nodata=0)).tolist() == [[1, 0, 0, 2, 2]]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_a_photo_stands_as_viewers_show_it(orientation, name):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(photo(40, 70)[..., 1]).save(name, exif=exif)
    shown = np.asarray(ImageOps.exif_transpose(Image.open(name)))
    assert (mapped(name, 3)[1] == gpuhist.segment(shown, 3)).mean() > 0.99


def test_netcdf_variables():
    image = np.dstack([heights(), heights().T / 10])
    rasterio.shutil.copy(write("a.tif", image), "a.nc", driver="netCDF")
    with pytest.raises(InputError, match=r"Band1, Band2.*a\.nc/Band1"):
        mapped("a.nc")
    assert_array_equal(mapped("a.nc/Band2", 3)[1], gpuhist.segment(image[..., 1], 3))
    assert_array_equal(mapped("a.nc", 3, stack=True)[1], gpuhist.segment(image, 3))


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [("f4", -9999), ("f4", -3.4e38), ("f8", 1e20), ("i2", -32768), ("u2", 65535), ("i4", -99999)],
)
def test_a_fill_value_is_nodata_even_where_no_sample_falls(device, dtype, fill):
    surface = heights(dtype, 600)
    surface[3, 5:9] = fill
    wanted = gpuhist.segment(surface, 4, nodata=fill)
    with one_note("fill value"):
        assert_array_equal(device.get(gpuhist.segment(device.put(surface), 4)), wanted)
    with one_note("fill value .* in .*a.tif"):
        assert_array_equal(mapped(write("a.tif", surface), 4, device=device.name)[1], wanted)
    assert gpuhist.segment(surface, 2, nodata="none", clip=False).all()


def test_dask_arrays_have_fill_values_too():
    surface = heights()
    surface[:50] = -9999
    with one_note("-9999"):
        labels = gpuhist.segment(xarray.DataArray(surface, dims=("y", "x")).chunk(25), 3)
    assert_array_equal(labels, gpuhist.segment(surface, 3, nodata=-9999))


@pytest.mark.parametrize(
    "image",
    [
        (heights("f8") * 90).clip(0, 65535).astype(np.uint16),
        np.int16(heights("f8") * -12).clip(-9999),
        np.uint16(heights() > 300) * 65535,
        heights("f8") * 1e20,
        np.uint8((heights() - 300).clip(0) / 3),
        np.random.default_rng(0).normal(10, 30, (99, 99)).clip(0, 200).astype(np.uint8),
    ],
    ids=["saturating", "deep", "binary", "huge", "coast", "speckle"],
)
def test_true_extremes_stay_data(image):
    assert mapped(write("a.tif", image), 2)[1].all()


@pytest.mark.parametrize(
    ("where", "value", "is_border"),
    [
        (np.s_[:20], 0, True),
        (np.s_[:, -1:], 0, True),
        (np.tri(150, 203, -110, bool), 0, True),
        (np.s_[:, :30], 255, True),
        (np.s_[:35, :45], 255, False),
        (np.s_[40:90, 40:90], 0, False),
    ],
)
def test_borders(where, value, is_border):
    image = photo()
    image[where] = value
    wanted = gpuhist.segment(image, 4, nodata=value if is_border else None)
    path = write("a.tif", image, tiled=True, blockxsize=32, blockysize=32)
    for source in (path, rioxarray.open_rasterio(path), rioxarray.open_rasterio(path, chunks=64)):
        with warnings.catch_warnings(record=True, action="always", category=Notice) as caught:
            labels = mapped(path, 4)[1] if source is path else gpuhist.segment(source, 4)
        assert_array_equal(labels, wanted)
        assert sum(item.category is Notice for item in caught) == is_border
    assert mapped(path, 4, nodata="none")[1].all()
    assert mapped(write("b.tif", image, crs=None, transform=None), 4)[1].all()
    assert mapped(write("c.tif", image, nodata=254), 4)[1][where].all()


def test_a_distance_map_masks_an_inferred_border():
    image = photo()
    image[:20] = 0
    with one_note("black border"):
        gpuhist.distance_file(write("a.tif", image), "distance.tif")
    with rasterio.open("distance.tif") as file:
        assert_array_equal(file.read_masks(1) > 0, image[..., 0] > 0)


def test_alpha_is_what_looks_like_it():
    infrared, opaque = photo()[::-1, :, 1].copy(), np.full((150, 203), 255, np.uint8)
    infrared[:40], opaque[:40], opaque[40] = 0, 0, 128
    with one_note("Band 4 .* data"):
        assert mapped(write("a.tif", np.dstack([photo(), infrared])))[1].all()
    untagged = write("b.tif", np.dstack([photo(), opaque]), photometric="minisblack")
    with one_note("Band 4 .* alpha"):
        assert_array_equal(mapped(untagged)[1], gpuhist.segment(photo(), mask=opaque))


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_saturation_does_not_set_the_scale_of_color(dtype):
    image = photo().astype(dtype) * 4
    clean = gpuhist.segment(image, 4)
    image[:8, :8] = 4095
    labels = gpuhist.segment(image, 4)
    assert labels.all()
    assert (labels == clean).mean() > 0.99


@pytest.mark.parametrize(
    ("method", "bands"),
    [("gray", 1), ("gray", 3), ("distance", 1), ("distance", 3), ("pca", 3), ("color", 5)],
)
def test_hot_pixels_take_no_16_bit_class(device, method, bands):
    image = np.dstack([photo(), photo()[::-1]])[..., :bands].astype(np.uint16) * 4
    image[0, :10], valid = 50000, np.ones(image.shape[:2], bool)
    valid[0, :10] = False
    wanted = gpuhist.segment(image, 4, method=method, mask=valid)
    with one_note("10 stray"):
        labels = device.get(gpuhist.segment(device.put(image), 4, method=method))
    assert labels.all()
    assert_array_equal(labels * valid, wanted)
    with one_note("10 stray"):
        path = write("a.tif", image, photometric="minisblack")
        assert_array_equal(mapped(path, 4, method=method, memory="1MB")[1], labels)


@pytest.mark.parametrize(("method", "bands"), [("color", 4), ("color", 2), ("pca", 4)])
def test_a_band_in_other_units_does_not_outweigh_the_rest(method, bands):
    image, truth = fields(SOIL, CROP, WATER)
    kelvin = 290 + np.random.default_rng(1).normal(0, 2, truth.shape)
    model = gpuhist.fit(stack := np.dstack([image[..., -bands:], kelvin]), 3, method=method)
    assert agreement(model.predict(stack), truth) > 0.75
    assert method == "pca" or model.centers[:, -1] == pytest.approx(290, abs=2)


def test_indices_are_bounded_and_steady_in_the_dark():
    image, truth = fields(SOIL, CROP, SOIL, (0.002,) * 4, noise=0.003)
    labels = gpuhist.segment(image, method="ndvi", bands=(4, 3), thresholds=0.6)
    assert_array_equal(labels, 1 + (truth == 1))
    assert gpuhist.histogram(image, method="ndvi", bands=(4, 3)).values[[0, -1]].tolist() == [-1, 1]
    shadow, leaf = (1, 3, 0), (60, 110, 50)
    assert gpuhist.segment(np.uint8([[shadow, leaf]]), method="exg", thresholds=0.1).tolist() == [
        [1, 2]
    ]


def test_fixed_thresholds(cli):
    done = cli(
        "segment",
        packed_scene(),
        "-o",
        "m.tif",
        "--method",
        "ndwi",
        "--thresholds",
        "0,0.9",
        "--json",
    )
    found = json.loads(done.stdout)
    assert (found["thresholds"], found["bands"]) == ([0, 0.9], [2, 4])
    assert found["counts"][0] == 9600
    assert found["centers"][1] == pytest.approx(0.05 / 0.07, abs=0.03)
    assert gpuhist.segment(np.uint8([[5, 5]]), thresholds=[1, 5, 9]).tolist() == [[2, 2]]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"thresholds": 3}, "do not apply to color"),
        ({"thresholds": [3, 2]}, "rising"),
        ({"thresholds": 3, "k": 4}, "2 classes"),
        ({"scale": 0}, "scale"),
        ({"scale": (1, 2)}, "each of 3 bands"),
        ({"nodata": "nine"}, "nodata"),
        ({"mask_values": 3}, "needs a `mask`"),
        ({"stack": True}, "files"),
    ],
)
def test_options_are_checked(options, words):
    with pytest.raises(OptionError, match=words):
        gpuhist.segment(photo(), **options)


def test_floats_of_whole_numbers_suit_an_integer_model(device):
    image = photo()
    model, floats = gpuhist.fit(image, 4), image.astype(np.float32)
    floats[:5] = np.nan
    wanted = model.predict(image, mask=np.isfinite(floats[..., 0]))
    assert_array_equal(device.get(model.predict(device.put(floats))), wanted)
    with pytest.raises(InputError, match="float32"):
        model.predict(floats / 255)


def test_a_model_says_when_it_meets_other_values():
    model = gpuhist.fit(heights(), 3)
    model.predict(heights() + 100)
    with one_note("outside the range"):
        result, _ = mapped(write("a.tif", heights() * 30), model=model)
    result.report("report.html")
    assert "outside the range" in result.to_dict()["notes"][0]
    with open("report.html") as page:  # noqa: PTH123
        assert "outside the range" in page.read()
    with one_note("outside the range"):
        gpuhist.fit(photo().astype(np.uint16) * 4, 3).predict(photo().astype(np.uint16) * 200)


def test_other_kinds_of_file_are_named(cli, tmp_path):
    import shutil

    gpuhist.histogram(photo()).save("counts.npz")
    gpuhist.fit(photo()).save("model.json")
    gpuhist.segment_file(write("a.tif", photo()), "a.zarr")
    shutil.make_archive("store", "zip", "a.zarr")
    (tmp_path / "plots.geojson").write_text('{"type": "FeatureCollection", "features": []}')
    kinds = {"counts.npz": "histogram", "model.json": "model", "store.zip": "zipped Zarr"}
    for name, kind in {**kinds, "plots.geojson": "vector"}.items():
        with pytest.raises(InputError, match=f"{name} is a.* {kind}"):
            mapped(name)
    cli("fit", "counts.npz", "-o", "again.json")
    assert gpuhist.Model.load("again.json") == gpuhist.Model.load("model.json")

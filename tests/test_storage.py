"""One scene in each storage form gives one map."""

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
import zarr
from numpy.testing import assert_array_equal

import gpuhist
from gpuhist import InputError, Notice
from gpuhist.io.read import source, tiff
from tests import reference
from tests.images import CRS, TRANSFORM, noise, read, scene, write

IMAGE = scene(611, 1203)
VALID = np.ones(IMAGE.shape[:2], bool)
VALID[:300, :270] = VALID[400, ::3] = False
TILED = {"tiled": True, "blockxsize": 128, "blockysize": 64}


@pytest.fixture(autouse=True)
def small_cells(monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 600_000)


def labels_of(path, **options):
    output = path.parent / "labels.tif"
    gpuhist.segment_file(
        path, output, 4, smooth=3, overwrite=True, **{"method": "distance", **options}
    )
    return read(output)


def expected(image=IMAGE, valid=None, method="distance"):
    return reference.segment(image, 4, method, 3, valid)


WHOLE, MASKED = expected(), expected(valid=VALID)


@pytest.mark.parametrize(
    "profile",
    [
        {},
        TILED,
        {"blockysize": 611, "compress": "lzw"},
        {"blockysize": 7, "compress": "lzw", "predictor": 2},
        {"blockysize": 7, "compress": "deflate", "predictor": 2},
        {**TILED, "compress": "deflate", "predictor": 2},
        {**TILED, "compress": "zstd", "interleave": "band", "predictor": 2},
        {"interleave": "band", "bigtiff": "yes", "endianness": "big"},
        {"compress": "packbits"},
        {"compress": "lzma"},
        {**TILED, "compress": "lerc_zstd"},
        {**TILED, "compress": "webp", "webp_lossless": True},
        {"driver": "COG"},
        {"driver": "PNG"},
        {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100},
    ],
    ids=str,
)
def test_rgb(tmp_path, profile):
    assert_array_equal(labels_of(write(tmp_path / "image", IMAGE, **profile)), WHOLE)


@pytest.mark.parametrize(
    ("dtype", "profile"),
    [
        ("uint16", {**TILED, "compress": "deflate", "predictor": 2}),
        ("int16", {"compress": "deflate", "predictor": 2, "endianness": "big"}),
        ("uint16", {"nbits": 12}),
        ("int32", {"endianness": "big"}),
        ("float32", {**TILED, "compress": "deflate", "predictor": 3}),
        ("float32", {"compress": "zstd", "predictor": 2}),
        ("float32", {"compress": "lzw", "predictor": 2, "endianness": "big"}),
        ("float32", {"nbits": 16}),
        ("float64", {"compress": "lzw", "predictor": 3, "interleave": "band"}),
        ("float64", {"blockysize": 7, "compress": "zstd", "predictor": 3, "interleave": "band"}),
        ("float32", {"compress": "deflate", "predictor": 3, "endianness": "big"}),
    ],
    ids=str,
)
def test_wider_types(tmp_path, dtype, profile):
    assert_array_equal(labels_of(write(tmp_path / "a.tif", IMAGE.astype(dtype), **profile)), WHOLE)


@pytest.mark.parametrize(("dtype", "predictor"), [("uint8", 2), ("float32", 3)])
def test_many_bands_with_a_predictor(tmp_path, dtype, predictor):
    image = np.dstack([IMAGE, IMAGE[::-1]]).astype(dtype)
    path = write(tmp_path / "a.tif", image, compress="deflate", predictor=predictor, **TILED)
    assert_array_equal(labels_of(path), expected(image))


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_one_huge_strip_is_streamed(tmp_path, monkeypatch, compression):
    monkeypatch.setattr(tiff, "_LARGEST_STRIP", 1 << 20)
    image = scene(2100, 300)
    tifffile.imwrite(tmp_path / "a.tif", image, rowsperstrip=2100, compression=compression)
    result = gpuhist.segment_file(
        tmp_path / "a.tif", tmp_path / "b.tif", 4, method="distance", smooth=3
    )
    assert result._source.block_shape[0] < 1000
    assert_array_equal(read(tmp_path / "b.tif"), expected(image))


@pytest.mark.parametrize(
    "profile",
    [{"photometric": "ycbcr", **TILED}, {"photometric": "rgb"}, {"interleave": "band"}],
    ids=str,
)
def test_jpeg_nearly(tmp_path, profile):
    path = write(tmp_path / "a.tif", IMAGE, compress="jpeg", **profile)
    with rasterio.open(path) as file:
        assert (labels_of(path) == expected(file.read().transpose(1, 2, 0))).mean() > 0.98


def with_alpha(image):
    return np.dstack([image, VALID * np.uint8(255)])


def blanked(value, dtype="uint8"):
    return np.where(VALID[..., None], IMAGE, np.array(value, dtype)).astype(dtype)


def external_mask(path):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        write(path, IMAGE, mask=VALID)
    assert path.with_suffix(".tif.msk").exists()


def nodata_in_a_sidecar(path):
    write(path, blanked(0))
    bands = "".join(
        f'<PAMRasterBand band="{n}"><NoDataValue>0</NoDataValue></PAMRasterBand>' for n in (1, 2, 3)
    )
    path.with_suffix(".tif.aux.xml").write_text(f"<PAMDataset>{bands}</PAMDataset>")


@pytest.mark.parametrize(
    "store",
    [
        lambda p: write(p, with_alpha(IMAGE)),
        lambda p: write(p, with_alpha(IMAGE), "PNG"),
        lambda p: write(
            p, with_alpha(IMAGE[..., ::-1]), colors="blue green red alpha", photometric="minisblack"
        ),
        lambda p: write(p, IMAGE, mask=VALID, **TILED),
        external_mask,
        nodata_in_a_sidecar,
        lambda p: write(p, blanked(0), nodata=0, sparse_ok=True, **TILED),
        lambda p: write(p, blanked(-9999, "int16"), nodata=-9999, sparse_ok=True, **TILED),
        lambda p: write(p, blanked(np.nan, "float32")),
        lambda p: write(p, blanked(np.nan, "float32"), compress="lerc", interleave="band"),
        lambda p: write(p, blanked(-3.4e38, "float32"), nodata=-3.4e38),
    ],
)
def test_nodata_however_it_is_said(tmp_path, store):
    store(tmp_path / "a.tif")
    assert_array_equal(labels_of(tmp_path / "a.tif"), MASKED)


def test_alpha_as_band_5_and_infrared_tagged_as_alpha(tmp_path):
    four = np.dstack([IMAGE, IMAGE[::-1, :, 1] // 64 * 64])
    five = write(
        tmp_path / "five.tif",
        with_alpha(four),
        colors="red green blue undefined alpha",
        photometric="rgb",
    )
    assert_array_equal(labels_of(five), expected(four, VALID))
    assert_array_equal(
        labels_of(five, method="auto"), gpuhist.segment(IMAGE, 4, smooth=3, mask=VALID)
    )
    naip = labels_of(write(tmp_path / "naip.tif", four), method="ndvi", bands=(4, 1))
    assert naip.all()
    assert_array_equal(naip, gpuhist.segment(four[..., [3, 0]], 4, method="ndvi", smooth=3))


@pytest.mark.parametrize("driver", ["GTiff", "PNG"])
def test_a_palette_is_its_colors(tmp_path, driver):
    colors, entries = np.unique((IMAGE // 48 * 48).reshape(-1, 3), axis=0, return_inverse=True)
    entries = np.where(VALID, entries.reshape(VALID.shape) + 1, 0).astype(np.uint8)
    profile = {"width": 1203, "height": 611, "count": 1, "dtype": "uint8", "nodata": 0}
    with rasterio.open(
        tmp_path / "a", "w", driver, **profile, crs=CRS, transform=TRANSFORM
    ) as file:
        file.write(entries, 1)
        file.write_colormap(
            1, {0: (0, 0, 0, 0)} | {i + 1: (*c, 255) for i, c in enumerate(colors.tolist())}
        )
    assert_array_equal(labels_of(tmp_path / "a"), expected(IMAGE // 48 * 48, VALID))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "bool"])
def test_min_is_white(tmp_path, dtype):
    band = IMAGE[..., 1] > 120 if dtype == "bool" else IMAGE[..., 1].astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", ~band, photometric="miniswhite")
    gpuhist.segment_file(tmp_path / "a.tif", tmp_path / "b.tif", 2)
    assert_array_equal(read(tmp_path / "b.tif"), reference.segment(band, 2))


def test_a_world_file_a_vrt_and_odd_names(tmp_path):
    folder = tmp_path / "Luftbild Köln 東京 [1] 50%! #2?"
    folder.mkdir()
    tifffile.imwrite(folder / "A B.TIF", IMAGE)
    (folder / "A B.tfw").write_text("2\n0\n0\n-2\n101\n899\n")
    rasterio.shutil.copy(folder / "A B.TIF", folder / "a.vrt", driver="VRT")
    for name, output in (("A B.TIF", "ü.TIFF"), ("a.vrt", "ü.ZARR")):
        result = gpuhist.segment_file(
            folder / name, folder / output, 4, method="distance", smooth=3
        )
        assert result._source.georeference.transform == (2, 0, 100, 0, -2, 900)
        assert_array_equal(read(folder / output), WHOLE)


@pytest.mark.parametrize("value", [0, 255])
def test_an_undeclared_border_is_nodata_with_a_notice(tmp_path, value):
    image = blanked(value)
    image[:, :30] = value
    path, valid = write(tmp_path / "a.tif", image), (image != value).any(axis=2)
    with pytest.warns(Notice, match=rf"border \({value}\)"):
        assert_array_equal(labels_of(path), expected(image, valid))
    assert labels_of(path, nodata="none").all()


@pytest.mark.parametrize(
    "layout",
    [
        {"zarr_format": 2, "chunks": (100, 333, 3)},
        {"zarr_format": 3, "chunks": (64, 64, 1), "shards": (256, 512, 3)},
        {"zarr_format": 2, "chunks": (1, 700, 700), "order": "F"},
    ],
    ids=str,
)
def test_a_bare_zarr_array(tmp_path, layout):
    image = IMAGE.copy()
    image[100:110, 100:110] = 0  # the default fill value, which is not nodata
    stored = image.transpose(2, 0, 1) if layout["chunks"][0] == 1 else image
    zarr.create_array(tmp_path / "a.zarr", data=stored, **layout)
    gpuhist.segment_file(tmp_path / "a.zarr", tmp_path / "b.zarr", 4, method="distance", smooth=3)
    assert_array_equal(read(tmp_path / "b.zarr"), expected(image))


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_a_cropped_xarray_group(tmp_path, zarr_format, dtype):
    import rioxarray

    with rioxarray.open_rasterio(
        write(tmp_path / "a.tif", blanked(-9999, dtype), nodata=-9999)
    ) as opened:
        opened[:, 10:, 20:].to_dataset(name="ortho").to_zarr(
            tmp_path / "a.zarr", zarr_format=zarr_format
        )
    assert_array_equal(labels_of(tmp_path / "a.zarr"), expected(IMAGE[10:, 20:], VALID[10:, 20:]))
    with rasterio.open(tmp_path / "labels.tif") as file:
        assert (file.crs, file.transform) == (CRS, TRANSFORM @ TRANSFORM.translation(20, 10))


def test_geozarr_attributes(tmp_path):
    group = zarr.create_group(
        tmp_path / "a.zarr", attributes={"proj:code": CRS, "spatial:transform": TRANSFORM[:6]}
    )
    group.create_array("rgb", data=IMAGE, dimension_names=("y", "x", "band"))
    assert_array_equal(labels_of(tmp_path / "a.zarr"), WHOLE)
    with rasterio.open(tmp_path / "labels.tif") as file:
        assert (file.crs, file.transform) == (CRS, TRANSFORM)


def test_an_ome_pyramid_and_what_is_ambiguous(tmp_path):
    pyramid = {
        "axes": [{"name": name} for name in "tcyx"],
        "datasets": [{"path": "0"}, {"path": "1"}],
    }
    group = zarr.create_group(tmp_path / "a.zarr", attributes={"ome": {"multiscales": [pyramid]}})
    series = np.stack([IMAGE // 2, IMAGE]).transpose(0, 3, 1, 2)
    group.create_array("0", data=series)
    group.create_array("1", data=series[..., ::2, ::2])
    with pytest.raises(InputError, match=r"t \(2\).*`select=\{'t': 0\}`"):
        labels_of(tmp_path / "a.zarr")
    assert_array_equal(labels_of(tmp_path / "a.zarr", select={"t": 1}), WHOLE)
    group.attrs.put({})
    with pytest.raises(InputError, match=r"several arrays: 0 .*, 1 .*a\.zarr/0"):
        labels_of(tmp_path / "a.zarr")


def as_rasterio_reads(path):
    with rasterio.open(path) as file:
        pixels, roles = file.read().transpose(1, 2, 0), [role.name for role in file.colorinterp]
        valid = file.dataset_mask() > 0
        if file.nodata and pixels.itemsize > 1:
            valid &= (pixels != file.nodata).all(axis=2)
        if roles == ["palette"]:
            return np.uint8([file.colormap(1).get(i, (0,) * 3)[:3] for i in range(256)])[
                pixels[..., 0]
            ], valid
    if "alpha" in roles:
        valid &= pixels[..., roles.index("alpha")] > 0
    return pixels[..., [band for band, role in enumerate(roles) if role != "alpha"]], valid


@pytest.mark.filterwarnings("ignore::gpuhist.errors.Notice")
def test_public_files_give_the_labels_of_their_pixels(shared, tmp_path):
    suffixes = {".tif", ".tiff", ".png", ".jp2", ".vrt"}
    paths = [
        p
        for folder in ("formats", "ortho")
        for p in sorted((shared / folder).iterdir())
        if p.suffix in suffixes
    ]
    assert len(paths) > 40
    for path in paths:
        pixels, valid = as_rasterio_reads(path)
        options = {"method": "distance", "bands": range(1, pixels.shape[2] + 1), "channel_axis": -1}
        try:
            wanted = gpuhist.segment(pixels, 2, mask=valid, **options)
        except InputError:
            with pytest.raises(InputError, match=r"no valid pixels|1 distinct value"):
                gpuhist.segment_file(path, tmp_path / "refused.tif", 2, method="distance")
            continue
        with rasterio.open(path) as given:
            plain = {"nodata": "none" if given.nodata is None else None, "scale": 1, "offset": 0}
        gpuhist.segment_file(
            path, tmp_path / "b.tif", 2, method="distance", overwrite=True, **plain
        )
        with rasterio.open(path) as given, rasterio.open(tmp_path / "b.tif") as made:
            assert (made.crs, made.transform) == (given.crs, given.transform), path
            lossy = given.profile.get("compress") == "jpeg"
            assert (made.read(1) == wanted).mean() >= (0.93 if lossy else 1), path


@pytest.mark.filterwarnings("ignore::gpuhist.errors.Notice")
def test_public_zarr_stores(shared, tmp_path):
    formats = shared / "formats"
    for store, array, options, index in [
        ("gdal_byte_cf1.zarr", "Band1", {}, ()),
        ("gdal_simple_sharding.zarr", "", {}, ()),
        ("ome_image-03.zarr", "0", {"select": {"z": 1}}, 1),
        ("xarray_v3_5d.zarr", "dataset", {"select": {"time": 1}}, (1, 0, 0)),
    ]:
        gpuhist.segment_file(formats / store, tmp_path / f"{store}.tif", 2, **options)
        pixels = zarr.open_array(formats / store / array, mode="r")[index]
        assert_array_equal(read(tmp_path / f"{store}.tif"), gpuhist.segment(pixels, 2))
    with (
        rasterio.open(tmp_path / "gdal_byte_cf1.zarr.tif") as made,
        rasterio.open(formats / "byte.tif") as origin,
    ):
        assert "Transverse_Mercator" in made.crs.to_wkt()
        assert sorted(made.bounds) == sorted(origin.bounds)
    with pytest.raises(InputError, match="0/dataset"):
        gpuhist.fit(formats / "pyramid.zarr", 1)
    assert gpuhist.histogram(formats / "pyramid.zarr/2/dataset").total == 250 * 500


@pytest.mark.parametrize("count", [2, 4, 5, 17])
def test_the_predictor_with_any_number_of_bands(tmp_path, count):
    image = noise((40, 50, count), np.uint16)
    path = write(tmp_path / "a.tif", image, compress="deflate", predictor=2, interleave="pixel")
    gpuhist.segment_file(path, tmp_path / "b.tif", 3, bands=count)
    assert_array_equal(read(tmp_path / "b.tif"), gpuhist.segment(image[..., -1], 3))

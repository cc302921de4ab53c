"""Band files, mixed grids and masks."""

import numpy as np
import pyproj
import pytest
import rasterio
import rioxarray
from numpy.testing import assert_array_equal
from rasterio import Affine, warp

import gpuhist
from gpuhist import InputError, Notice
from gpuhist.core.settings import Settings
from gpuhist.io.read import grids
from gpuhist.io.read.opening import open_file
from tests.images import CRS, TRANSFORM, read, write
from tests.test_meaning import in_a_folder, mapped, one_note, photo  # noqa: F401

LEVELS = {"method": "gray", "thresholds": list(range(1, 254))}  # labels are then the values


def placed(top=0, left=0, size=1):
    return Affine(0.5 * size, 0, TRANSFORM.c + left / 2, 0, -0.5 * size, TRANSFORM.f - top / 2)


def test_band_files_stack_in_natural_order_and_by_name(tmp_path):
    (tmp_path / "scene").mkdir()
    image = photo(150, 202).astype(np.uint16) * 9
    image[..., 2] = image[::2, ::2, 2].repeat(2, axis=0).repeat(2, axis=1)
    write("scene/L8_B2.tif", image[..., 0])
    write("scene/L8_B9.tif", image[..., 1])
    write("scene/L8_B10.tif", image[::2, ::2, 2], transform=placed(size=2))
    with pytest.raises(InputError, match=r"B\d+.tif would hide .*B\d+.tif.*`stack=True`.*batch"):
        mapped("scene")
    with one_note("Resampled.*B10"):
        result, labels = mapped("scene", 4, stack=True)
    assert result.band_names == ("B2", "B9", "B10")
    assert_array_equal(labels, gpuhist.segment(image, 4))
    files = ["scene/L8_B9.tif", "scene/L8_B2.tif"]
    assert_array_equal(
        mapped(files, 3, stack=True, method="ndvi", bands="b02,b09")[1],
        gpuhist.segment(image, 3, method="ndvi", bands=(1, 2)),
    )


def test_variables_of_a_store_are_bands():
    opened = rioxarray.open_rasterio(write("a.tif", photo()))
    dataset = opened.assign_coords(band=["red", "green", "blue"]).to_dataset("band")
    dataset.to_zarr("a.zarr", zarr_format=2)
    wanted = gpuhist.segment(photo(), 4)
    assert_array_equal(gpuhist.segment(dataset, 4), wanted)
    assert_array_equal(mapped("a.zarr", 4, stack=True)[1], wanted)
    assert_array_equal(mapped("a.zarr", 4, bands="red,green,blue")[1], wanted)


def test_tiles_may_differ_in_band_order_alpha_scale_and_border():
    image = photo(100, 300)
    collared = image[:, 180:].copy()
    collared[:, :15] = 0
    alpha = np.full((100, 100), 255, np.uint8)
    tiles = [
        write("a.tif", image[:, :100, ::-1], colors="blue green red", photometric="minisblack"),
        write("b.tif", np.dstack([image[:, 100:200], alpha]), transform=placed(0, 100)),
        write("c.tif", collared, transform=placed(0, 180)),
    ]
    with one_note("black border .*c.tif"):
        assert_array_equal(mapped(tiles, 4)[1], gpuhist.segment(image, 4))

    band = image[..., 1]
    write("d.tif", band[:, :150].astype(np.float32))
    with rasterio.open(
        write("e.tif", np.int16(band[:, 150:]) * 4, transform=placed(0, 150)), "r+"
    ) as file:
        file.scales = [0.25]
    assert_array_equal(mapped(["d.tif", "e.tif"], **LEVELS)[1], band)


def test_maps_in_a_folder_are_no_imagery(tmp_path):
    (tmp_path / "tiles").mkdir()
    write("tiles/a.tif", photo())
    for name in ("m.tif", "m.zarr", "m.png"):
        gpuhist.segment_file("tiles", f"tiles/{name}", 2)
    gpuhist.distance_file("tiles", "tiles/d.tif")
    gpuhist.segment_file("tiles", "tiles/m.tif", 4, overwrite=True)
    assert_array_equal(read("tiles/m.tif"), gpuhist.segment(photo(), 4))


def test_files_of_one_footprint_that_complete_each_other_are_a_mosaic():
    left, right = photo(), photo()
    left[:, 100:] = right[:, :100] = 0
    halves = [write(f"{i}.tif", half, nodata=0) for i, half in enumerate((left, right))]
    assert_array_equal(mapped(halves, 4)[1], gpuhist.segment(photo(), 4))


@pytest.mark.parametrize("memory", ["2GB", "1MB"])
@pytest.mark.parametrize(
    ("crs", "transform", "least"),
    [
        (CRS, Affine(0.7, 0, 499_990.13, 0, -0.7, 5_400_003.41), 0.999),
        (CRS, Affine(0.3, 0.1, 500_000.013, 0.1, -0.3, 5_400_000.027), 0.999),
        (CRS, Affine(9, 0, 0.1, 0, -9, 0.1), 0.999),
        ("EPSG:32633", Affine(0.45, 0, 0, 0, -0.45, 0), 0.99),
        ("EPSG:4326", Affine(6e-6, 0, 0, 0, -4e-6, 0), 0.99),
    ],
)
def test_a_grid_gives_what_gdal_warps(crs, transform, least, memory):
    band = photo(600, 700)[..., 1]
    write("grid.tif", band[:2, :2], crs=crs, transform=transform)
    with one_note("Resampled"):
        _, labels = mapped(
            write("a.tif", band, tiled=True), grid="grid.tif", memory=memory, **LEVELS
        )
    with rasterio.open("map.tif") as file:
        corner = np.linalg.solve(np.reshape(transform, (3, 3)), np.reshape(file.transform, (3, 3)))
        assert file.crs == crs
        assert corner == pytest.approx(corner.round(), abs=1e-3)
        wider = file.transform @ Affine.translation(-9, -9)
    wanted = np.zeros(np.add(labels.shape, 18), np.uint8)
    warp.reproject(
        band, wanted, src_transform=TRANSFORM, src_crs=CRS, dst_transform=wider, dst_crs=crs
    )
    assert (np.pad(labels, 9) == wanted).mean() >= least


@pytest.mark.parametrize(
    ("own", "transform", "crs", "size"),
    [
        (CRS, TRANSFORM, "EPSG:32633", 0.4),
        ("EPSG:4326", Affine(0.5, 0, -175, 0, -0.05, 89), "EPSG:3413", 9000),  # around the pole
        ("EPSG:4326", Affine(0.5, 0, -175, 0, -0.25, 75), "+proj=ortho +lat_0=30", 15_000),
    ],
)
def test_each_pixel_is_the_one_that_its_centre_lies_in(own, transform, crs, size):
    band = np.random.default_rng(0).integers(1, 250, (600, 700), np.uint8)
    write("grid.tif", band[:2, :2], crs=crs, transform=Affine(size, 0, 0, 0, -size, 0))
    with one_note("Resampled"):
        _, labels = mapped(
            write("a.tif", band, crs=own, transform=transform), grid="grid.tif", **LEVELS
        )
    with rasterio.open("map.tif") as file:
        ground = file.transform @ tuple(np.indices(labels.shape)[::-1] + 0.5)
    with np.errstate(invalid="ignore"):  # beyond the globe's edge
        places = pyproj.Transformer.from_crs(crs, own, always_xy=True).transform(*ground)
        columns, rows = np.nan_to_num(~transform @ places, nan=-9, posinf=-9, neginf=-9)
    nearby = [
        np.pad(band, 1)[
            tuple(np.floor([rows + y, columns + x]).clip(-1, [[[600]], [[700]]]).astype(int) + 1)
        ]
        for y in (-0.002, 0.002)
        for x in (-0.002, 0.002)
    ]
    assert (labels == nearby).any(axis=0).all()
    assert 0.3 < (labels > 0).mean() < 1


def test_a_grid_around_a_pole_is_read_in_large_tiles():
    cap = write(
        "a.tif", photo(600, 700), crs="EPSG:4326", transform=Affine(0.5, 0, -175, 0, -0.05, 89)
    )
    grid = write("grid.tif", photo(), crs="EPSG:3413", transform=Affine(9000, 0, 0, 0, -9000, 0))
    source, polar = (open_file(path, Settings()) for path in (cap, grid))
    warped, _ = grids.on_grid(source, grids.grid_of(polar.raster))
    assert warped.raster.chunk == (512, 512)


def test_centres_on_edges_all_fall_the_same_way():
    band = np.random.default_rng(0).integers(1, 250, (2100, 2300), np.uint8)
    fine = Affine(0.1, 0, 512_345.7, 0, -0.1, 5_412_345.3)
    write("grid.tif", band[:2, :2], transform=fine @ Affine.scale(2))
    with one_note("Resampled"):
        _, labels = mapped(write("a.tif", band, transform=fine), grid="grid.tif", **LEVELS)
    assert_array_equal(labels, band[1::2, 1::2])


def test_a_crs_that_leads_nowhere_is_named():
    write("grid.tif", photo(), crs='LOCAL_CS["site",UNIT["metre",1]]')
    with pytest.raises(InputError, match=r"no way from the CRS .*32N to site"):
        mapped(write("a.tif", photo()), grid="grid.tif")


def test_the_finest_grid_of_the_commonest_crs_wins():
    band = photo()[..., 1]
    (x,), (y,) = warp.transform(CRS, "EPSG:32633", [500_250], [5_400_000])
    files = [
        write("a.tif", band, crs="EPSG:32633", transform=Affine(0.1, 0, x, 0, -0.1, y)),
        write("b.tif", band, transform=placed(0, 203.4, size=1.2)),
        write("c.tif", band),
    ]
    with one_note("a.tif and 1 more"):
        result, labels = mapped(files, **LEVELS)
    transform = result._source.georeference.transform
    top = round((transform[5] - TRANSFORM.f) * 2)
    assert transform[:5] == TRANSFORM[:5]
    assert_array_equal(labels[top : top + 150, :203], band)
    assert labels[:, 500:].any()


def test_a_mask_on_another_grid():
    image, quality = photo(150, 202), np.full((50, 101), 4, np.uint8)
    quality[5:20, 30:], quality[30:, :9] = 9, 0
    write("scl.tif", quality, transform=placed(size=2), nodata=0)
    fine = np.pad(quality.repeat(2, 0).repeat(2, 1), ((0, 50), (0, 0)), constant_values=4)
    path = write("a.tif", image)
    for values, valid in ((None, fine != 0), ((3, 9), fine != 9)):
        wanted, options = gpuhist.segment(image, 3, mask=valid), {"mask_values": values}
        assert_array_equal(mapped(path, 3, mask="scl.tif", **options)[1], wanted)
        assert_array_equal(gpuhist.segment(image, 3, mask=fine, **options), wanted)
        for chunks in (None, 64):
            opened = rioxarray.open_rasterio(path, chunks=chunks)
            assert_array_equal(gpuhist.segment(opened, 3, mask="scl.tif", **options), wanted)
    with pytest.raises(InputError, match="lies outside"):
        mapped(path, mask=write("far.tif", quality, transform=placed(9000)))
    with pytest.raises(gpuhist.OutputError, match="input"):
        gpuhist.segment_file(path, "scl.tif", mask="scl.tif", overwrite=True)


def test_two_dates_are_counted_apart_with_a_note():
    dates = [write(f"{i}.tif", photo() // (i + 1) + 1) for i in range(2)]
    with pytest.warns(Notice, match="separate images"):
        assert gpuhist.histogram(dates).total == 2 * 150 * 203

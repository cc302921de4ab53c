"""Names and colours in maps: as GDAL reads gpuhist's, and as gpuhist reads those of others."""

from xml.etree import ElementTree

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
import xarray as xr
import zarr
from numpy.testing import assert_array_equal
from rasterio import CRS, Affine

from gpuhist.core.blocks import Window
from gpuhist.io import metadata
from gpuhist.io.georeference import Georeference
from gpuhist.io.write import cog
from gpuhist.io.write.sink import Legend, MapFormat
from gpuhist.maps.legends import read_legend
from gpuhist.pipeline.identity import Snapshot
from gpuhist.pipeline.outputs import output
from tests.images import read, write
from tests.test_sinks import WHERE, written

NAMES = {1: 'Bäume & <"Büsche">', 2: "水", 4: "bare soil", 5: "bare/soil &amp;"}
COLORS = {1: [0, 99, 0], 2: [0, 0, 250], 4: [0, 0, 0], 5: [200, 180, 90]}
IMAGE = np.uint8([[0, 1, 2], [4, 5, 5]])


def labelled(path, legend, image=IMAGE):
    return str(written(path, image, [Window(0, 0, *image.shape)], legend=legend))


def as_gdal_sees(path):
    rasterio.shutil.copy(path, f"{path}.vrt", driver="VRT")
    return ElementTree.parse(f"{path}.vrt").find("VRTRasterBand")


@pytest.mark.parametrize("suffix", [".tif", ".png"])
def test_gdal_has_the_names_and_no_colors_beyond_the_last_class(tmp_path, suffix):
    tags = {"GPUHIST_NOTE": '{"a": "<&amp;>"}'}
    path = labelled(tmp_path / f"a{suffix}", Legend(COLORS, tags, NAMES))
    band = as_gdal_sees(path)
    assert [name.text for name in band.iter("Category")] == [NAMES.get(n) for n in range(6)]
    rows = [[cell.text for cell in row] for row in band.iter("Row")]
    assert rows == [[str(n), NAMES[n], *map(str, COLORS[n])] for n in NAMES]
    with rasterio.open(path) as file:
        assert len(file.colormap(1)) == 6
        assert (file.colormap(1)[0][3], file.colormap(1)[5]) == (0, (200, 180, 90, 255))
        assert file.transform[:6] == WHERE.transform
        assert tags.items() <= file.tags().items()


def test_cf_flags_are_words_and_the_exact_names_are_beside_them(tmp_path):
    path = labelled(tmp_path / "a.zarr", Legend(COLORS, {}, NAMES | {5: "bare/soil"}))
    stored = xr.open_zarr(path)["labels"].attrs
    assert stored["flag_values"] == [1, 2, 4, 5]
    assert stored["flag_meanings"] == "Baume_Busche class_2 bare_soil bare_soil_5"
    assert stored["class_names"] == [NAMES[1], "水", "bare soil", "bare/soil"]


@pytest.mark.parametrize("names", [NAMES, {}])
@pytest.mark.parametrize("kind", ["u1.tif", "u1.png", "u1.zarr", "i4.tif", "u2.png"])
def test_a_legend_comes_back_without_a_model(tmp_path, kind, names):
    path = labelled(tmp_path / kind, Legend(COLORS, {}, names), IMAGE.astype(kind[:2]))
    assert read_legend(path) == Legend(COLORS, {}, names)
    assert metadata.is_map(path)
    if kind.endswith(".tif"):
        sidecar = tmp_path / f"{kind}.aux.xml"
        assert sidecar.exists()
        sidecar.unlink(missing_ok=True)
        assert read_legend(path) == Legend(COLORS, {}, names)


def test_what_xml_cannot_hold_becomes_a_space(tmp_path):
    path = labelled(tmp_path / "a.tif", Legend({}, {}, {1: "a\0b\x1b\udce9c"}))
    assert read_legend(path).names == {1: "a b  c"}


def test_a_foreign_color_table_without_its_filling(tmp_path):
    path = write(tmp_path / "a.tif", IMAGE[..., None], nodata=0)
    assert read_legend(str(path)) == Legend({}, {})
    with rasterio.open(path, "r+") as file:
        file.write_colormap(1, {0: (9, 9, 9), 1: (1, 2, 3), 5: (4, 5, 6)})
    assert read_legend(str(path)) == Legend({1: [1, 2, 3], 5: [4, 5, 6]}, {})


def table(fields, rows):
    field = "<FieldDefn index='0'><Name>{}</Name><Type>{}</Type><Usage>{}</Usage></FieldDefn>"
    cells = ["".join(f"<F>{cell}</F>" for cell in row) for row in rows]
    content = [field.format(*column) for column in fields]
    content += [f"<Row index='{index}'>{row}</Row>" for index, row in enumerate(cells)]
    return f"<GDALRasterAttributeTable>{''.join(content)}</GDALRasterAttributeTable>"


@pytest.mark.parametrize(
    ("described", "colors", "names"),
    [
        ("<CategoryNames><Category>a</Category><Category/><Category>c</Category></CategoryNames>",
         {}, {0: "a", 2: "c"}),
        (table([("COUNT", 0, 0), ("VALUE", 0, 0), ("Class_Name", 2, 0)], [(9, 5, "e"), (9, 2, "")]),
         {}, {5: "e"}),
        (table([("x", 2, 2), ("a", 0, 6), ("b", 0, 7), ("c", 0, 8)],
               [("", 0, 0, 9), ("b", 9, 5, 0)]),
         {0: [0, 0, 9], 1: [9, 5, 0]}, {1: "b"}),
        (table([("Histogram", 1, 1)], [(7,), (8,)]), {}, {}),
    ],
)  # fmt: skip
def test_foreign_categories_and_attribute_tables(tmp_path, described, colors, names):
    path = write(tmp_path / "a.tif", IMAGE[..., None])
    sidecar = f"<PAMDataset><PAMRasterBand band='1'>{described}</PAMRasterBand></PAMDataset>"
    (tmp_path / "a.tif.aux.xml").write_text(sidecar)
    assert read_legend(str(path)) == Legend(colors, {}, names)


def test_foreign_cf_flags(tmp_path):
    flags = {"flag_meanings": "crop open_water", "flag_colors": "#ffff64 #0046c8"}
    zarr.create_array(tmp_path / "a.zarr", data=IMAGE, attributes={"flag_values": [1, 5], **flags})
    with rasterio.open(write(tmp_path / "a.tif", IMAGE[..., None]), "r+") as file:
        file.update_tags(1, flag_values="{1,5}", **flags)
    wanted = Legend({1: [255, 255, 100], 5: [0, 70, 200]}, {}, {1: "crop", 5: "open_water"})
    assert read_legend(str(tmp_path / "a.zarr")) == read_legend(str(tmp_path / "a.tif")) == wanted


@pytest.mark.parametrize("crs", [None, "EPSG:4326", "EPSG:25832+7837", "+proj=eqearth +lon_0=11"])
def test_maps_that_share_a_crs_each_have_their_own_place(tmp_path, crs):
    """The last needs a sidecar, which the names then share."""
    wkt = crs and CRS.from_user_input(crs).to_wkt()
    turned = Affine(2, 0, 5, 0, -2, 9) @ Affine.rotation(30)
    for n, transform in enumerate([Affine(2, 0, 5, 0, -3, 7), Affine(2, 0, 1, 0, 3, 4), turned]):
        map_format = MapFormat("labels", IMAGE.shape, Georeference(wkt, transform[:6]))
        path = str(tmp_path / f"{n}.tif")
        with output(path, map_format, Snapshot([]), overwrite=False) as (sink, _):
            with sink.encoder.open(sink.receive) as send:
                send(Window(0, 0, *IMAGE.shape), [IMAGE])
            sink.finish(Legend(COLORS, {}, NAMES if n else {}))
        with rasterio.open(path) as file:
            assert (file.crs, file.transform) == (wkt and CRS.from_wkt(wkt), transform)


def test_a_spool_that_outgrows_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(cog, "_SPOOLED_IN_MEMORY", 300_000)
    image = np.random.default_rng(0).integers(1, 255, (700, 1100), np.uint8)
    path = labelled(tmp_path / "a.tif", Legend(COLORS, {}), image)
    assert_array_equal(read(path), image)
    assert_array_equal(tifffile.imread(path), image)

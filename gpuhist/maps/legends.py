"""What a stored map says of its classes."""

import re
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from typing import Any
from xml.etree import ElementTree

from gpuhist.core.locations import is_virtual, shown
from gpuhist.errors import InputError
from gpuhist.io import metadata
from gpuhist.io.read.opening import file_and_variable
from gpuhist.io.storage.access import filesystem, reading
from gpuhist.io.storage.listing import is_zarr
from gpuhist.io.write import categories
from gpuhist.io.write.sink import Legend
from gpuhist.results.model import Model

Colors = dict[int, Sequence[int]]
Names = dict[int, str]

_LEAST, _TEXT = 3, "2"  # GDAL's use of a column for the start of a range, and its type for text
# Tables often leave the use of a column unsaid, and only its heading tells.
_HEADINGS = {
    categories.VALUE: "value|pixelvalue|code",
    _LEAST: "min",
    categories.NAME: r".*(name|class|label|category|cover|description)s?",
    categories.RED: "r|red",
    categories.GREEN: "g|green",
    categories.BLUE: "b|blue",
}


def read_legend(location: str) -> Legend:
    """Its model's, with gpuhist's own tags. Otherwise what its tables or CF flags say."""
    with suppress(InputError):
        tags = {
            key: text for key, text in metadata.read(location).items() if key.startswith("GPUHIST_")
        }
        model = Model.from_json(tags.get(metadata.MODEL, ""))
        return model._legend(tags)
    with reading(shown(location)):
        if is_zarr(location):
            from gpuhist.io.zarr_store import find

            colors, names = _of_attributes(find(location)[1].attrs)
        else:
            colors, names = _of_dataset(location)
    names = {label: name for label, name in names.items() if name.strip() not in ("", str(label))}
    return Legend(colors, {}, names)


def _of_dataset(location: str) -> tuple[Colors, Names]:
    import rasterio.shutil

    from gpuhist.io.datasets import Dataset

    path, variable = file_and_variable(location)
    with closing(Dataset(path, variable)) as dataset, dataset.use() as file:
        # rasterio has no call for names or tables, but a VRT of the file lists them.
        with rasterio.MemoryFile(ext="vrt") as memory:
            rasterio.shutil.copy(file, memory.name, driver="VRT")
            described = _parsed(memory.read())
        colors, names = _of_attributes(file.tags() | file.tags(1))
        nodata, is_tiff = file.nodata, file.driver == "GTiff"
    band = "VRTRasterBand[@band='1']"
    listed = described.iterfind(f"{band}/CategoryNames/Category")
    names |= {label: name.text for label, name in enumerate(listed) if name.text}
    table = described.find(f"{band}/GDALRasterAttributeTable")
    if table is None and is_tiff and not is_virtual(path):
        table = _embedded_table(path)
    if table is not None:
        own_colors, own_names = _of_attribute_table(table)
        colors, names = colors | own_colors, own_names | names
    colors = colors or _of_color_table(described.findall(f"{band}/ColorTable/Entry"), names)
    return (
        {label: color for label, color in sorted(colors.items()) if label != nodata},
        {label: name for label, name in sorted(names.items()) if label != nodata},
    )


def _parsed(text: bytes) -> ElementTree.Element:
    """GDAL passes on whatever bytes a file has."""
    return ElementTree.fromstring(categories.printable(text.decode(errors="replace")))


def _embedded_table(location: str) -> ElementTree.Element | None:
    """The one in a TIFF's own tag, which GDAL passes over before version 3.12."""
    import tifffile

    files, path = filesystem(location)
    with files.open(path, "rb") as file, tifffile.TiffFile(file) as tiff:
        text = tiff.pages.first.tags.valueof(categories.TIFF_TAG, "")
    if 'role="rat"' not in text:
        return None
    return _parsed(text.encode()).find("Item[@sample='0']/GDALRasterAttributeTable")


def _of_color_table(entries: Sequence[ElementTree.Element], names: Names) -> Colors:
    colors: Colors = {
        label: [int(entry.attrib[band]) for band in ("c1", "c2", "c3")]
        for label, entry in enumerate(entries)
        if entry.get("c4") != "0"
    }
    # A TIFF's table is filled up with black.
    black = {label for label, color in colors.items() if not any(color) and label not in names}
    filler = black if len(black) > 1 else set()
    return {label: color for label, color in colors.items() if label not in filler}


def _of_attribute_table(table: ElementTree.Element) -> tuple[Colors, Names]:
    fields = table.findall("FieldDefn")
    rows = [[cell.text or "" for cell in row] for row in table.iterfind("Row")]

    def column(use: int) -> list[str]:
        declared = [field for field in fields if field.findtext("Usage") == str(use)]
        headed = [
            field
            for field in fields
            if re.fullmatch(_HEADINGS[use], field.findtext("Name", "").lower())
            and (field.findtext("Type") == _TEXT) == (use == categories.NAME)
        ]
        found = declared + headed
        return [row[fields.index(found[0])] for row in rows] if found else []

    first, step = float(table.get("Row0Min", 0)), float(table.get("BinSize", 1))
    labels = [round(float(value)) for value in column(categories.VALUE) or column(_LEAST)]
    labels = labels or [round(first + step * row) for row in range(len(rows))]
    bands = [column(use) for use in (categories.RED, categories.GREEN, categories.BLUE)]
    colors: Colors = {
        label: [min(max(round(float(level)), 0), 255) for level in color]
        for label, *color in zip(labels, *bands, strict=False)
    }
    # GDAL cuts colours that go from 0 to 1 down to whole numbers.
    has_colors = any(max(color) > 1 for color in colors.values())
    return colors if has_colors else {}, dict(zip(labels, column(categories.NAME), strict=False))


def _of_attributes(attributes: Mapping[str, Any]) -> tuple[Colors, Names]:
    """CF flags, and the exact names and colours that gpuhist puts beside them.

    They are lists in Zarr, and text such as {1,2,3} from GDAL.
    """
    if "flag_masks" in attributes:  # bits, and not classes
        return {}, {}
    values = attributes.get("class_values", attributes.get("flag_values", ""))
    labels = [int(number) for number in re.findall(r"(-?\d+)(?:\.0*)?", str(values))]
    names, colors = attributes.get("class_names"), attributes.get("class_colors")
    if not isinstance(names, list):
        names = attributes.get("flag_meanings", [])
        names = names if isinstance(names, list) else str(names).split()
    if not isinstance(colors, list):
        codes = re.findall("#([0-9a-fA-F]{6})", str(attributes.get("flag_colors")))
        colors = [list(bytes.fromhex(code)) for code in codes]
    # Lists of unlike lengths do not say which is whose.
    colors = colors if len(colors) == len(labels) else []
    names = names if len(names) == len(labels) else []
    return (
        {label: color for label, color in zip(labels, colors, strict=False) if color},
        dict(zip(labels, map(str, names), strict=False)),
    )

"""A legend as GDAL's XML, which is also what QGIS shows."""

import html
import re
from pathlib import Path
from xml.etree import ElementTree

from gpuhist.io.write.sink import Legend, MapFormat

TIFF_TAG = 42112
# What the columns of an attribute table hold, in GDAL's numbers.
NAME, VALUE, RED, GREEN, BLUE = 2, 5, 6, 7, 8
_INTEGER, _TEXT = 0, 2
_MOST_CATEGORIES = 1 << 16  # they are a list, from 0
_NOT_IN_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


def embedded(legend: Legend) -> str:
    """For a TIFF's own tag: the text metadata, and a table that GDAL reads from version 3.12."""
    # GDAL unescapes these twice.
    items = [
        f'<Item name="{key}">{_escaped(_escaped(text))}</Item>' for key, text in legend.tags.items()
    ]
    if table := _attribute_table(legend):
        place = 'name="DEFAULT_RASTER_ATTRIBUTE_TABLE" sample="0" role="rat"'
        items.append(f"<Item {place}>{table}</Item>")
    return f"<GDALMetadata>{''.join(items)}</GDALMetadata>"


def add_to_sidecar(image: Path, legend: Legend, map_format: MapFormat) -> None:
    """Category names and an attribute table, with colours that end at the last class."""
    parts = [_attribute_table(legend)]
    if listed := [label for label in legend.names if 0 <= label < _MOST_CATEGORIES]:
        names = (_escaped(legend.names.get(label, "")) for label in range(max(listed) + 1))
        rows = "".join(f"<Category>{name}</Category>" for name in names)
        parts.append(f"<CategoryNames>{rows}</CategoryNames>")
    if (colors := legend.color_table(map_format)) is not None:
        entry = '<Entry c1="{}" c2="{}" c3="{}" c4="{}"/>'
        rows = "".join(entry.format(*color) for color in colors.tolist())
        parts.append(f"<ColorInterp>Palette</ColorInterp><ColorTable>{rows}</ColorTable>")
    sidecar = Path(f"{image}.aux.xml")
    root = ElementTree.fromstring(sidecar.read_bytes() if sidecar.exists() else "<PAMDataset/>")
    band = root.find("PAMRasterBand[@band='1']")
    if band is None:
        band = ElementTree.SubElement(root, "PAMRasterBand", band="1")
    band.extend(ElementTree.fromstring(f"<parts>{''.join(parts)}</parts>"))
    sidecar.write_bytes(ElementTree.tostring(root, encoding="utf-8"))


def _attribute_table(legend: Legend) -> str:
    """A row for each class. One without a name is called by its number."""
    if not legend.classes:
        return ""
    columns = [("Value", _INTEGER, VALUE), ("Class", _TEXT, NAME)]
    if legend.colors:
        columns += [("Red", _INTEGER, RED), ("Green", _INTEGER, GREEN), ("Blue", _INTEGER, BLUE)]
    lines = [
        f'<FieldDefn index="{index}"><Name>{name}</Name><Type>{kind}</Type>'
        f"<Usage>{usage}</Usage></FieldDefn>"
        for index, (name, kind, usage) in enumerate(columns)
    ]
    for index, label in enumerate(legend.classes):
        name = _escaped(legend.names.get(label) or str(label))
        cells = (label, name, *legend.colors.get(label, (0, 0, 0)))[: len(columns)]
        lines.append(f'<Row index="{index}">{"".join(f"<F>{cell}</F>" for cell in cells)}</Row>')
    rows = "".join(lines)
    return f'<GDALRasterAttributeTable tableType="thematic">{rows}</GDALRasterAttributeTable>'


def _escaped(text: str) -> str:
    return html.escape(printable(text), quote=False)


def printable(text: str) -> str:
    """With spaces for what XML cannot hold."""
    return _NOT_IN_XML.sub(" ", text)

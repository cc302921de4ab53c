"""A QGIS style that fills each class with its colour, and names it in the legend."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, tostring

from gpuhist.io.write.sink import Legend
from gpuhist.results.palette import chosen

_MOST_CLASSES = 1000  # more are the numbers of objects, and make no legend


def qml(classes: Sequence[int], legend: Legend) -> str | None:
    if not 0 < len(classes) <= _MOST_CLASSES:
        return None
    style = Element("qgis", version="3.22.0", styleCategories="Symbology")
    renderer = SubElement(style, "renderer-v2", type="categorizedSymbol", attr="class")
    categories, symbols = SubElement(renderer, "categories"), SubElement(renderer, "symbols")
    spares = chosen(None, len(classes), "distinct")
    for place, (kind, spare) in enumerate(zip(classes, spares, strict=True)):
        name = "".join(filter(str.isprintable, legend.names.get(kind, f"Class {kind}")))
        SubElement(categories, "category", value=str(kind), label=name, symbol=str(place))
        symbol = SubElement(symbols, "symbol", type="fill", name=str(place))
        fill = SubElement(
            SubElement(symbol, "layer", {"class": "SimpleFill"}), "Option", type="Map"
        )
        color = ",".join(map(str, [*legend.colors.get(kind, spare)[:3], 255]))
        # Outlines would cover the small patches.
        options = {"color": color, "outline_style": "no"}
        for option, value in options.items():
            SubElement(fill, "Option", type="QString", name=option, value=value)
    return tostring(style, encoding="unicode")

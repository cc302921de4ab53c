"""Opening a finished map: any one-band raster of classes, with what it says of them."""

from typing import NamedTuple

from gpuhist.core.locations import PathLike
from gpuhist.errors import InputError
from gpuhist.io import metadata
from gpuhist.io.meaning.validity import Selection
from gpuhist.io.read.opening import CLASS_MAP, open_mosaic
from gpuhist.io.read.source import Source
from gpuhist.io.storage.listing import Inputs, expand
from gpuhist.io.write.sink import Legend
from gpuhist.maps.legends import read_legend


class ClassMap(NamedTuple):
    """`selection` reads its band. `has_identities` is true if its classes are named or trained."""

    source: Source
    selection: Selection
    legend: Legend
    has_identities: bool


def open_class_map(location: PathLike | Inputs) -> ClassMap:
    source = open_mosaic(location, CLASS_MAP, as_colors=False)
    selection = Selection.of_data(source.raster.roles)
    if len(selection.bands) != 1:
        raise InputError(
            f"{source.raster.name} has {len(selection.bands)} bands, and a class map has one; "
            "make one with segment"
        )
    legend = read_legend(expand(location)[0])
    trained = '"solver": "trained"' in legend.tags.get(metadata.MODEL, "")
    return ClassMap(source, selection, legend, trained or bool(legend.names))

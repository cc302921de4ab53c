"""Each option, once. Its row gives its check, its entry in docstrings, and its command-line flag.

Help and messages write an option as `name` or `name=value`, which the command line respells.
An option that the pipeline reads is also a field of `Settings`, and a key of a TypedDict there.
"""

import inspect
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from gpuhist.core import values
from gpuhist.core.values import FLAG, PATH, Kind, choice, whole
from gpuhist.errors import OptionError

MAX_BINS = 1 << 20


class Option(NamedTuple):
    kind: Kind
    form: str  # what the value looks like on the command line
    help: str  # its lines fit a docstring
    default: str | None = None


# fmt: off
GROUPS = {
    "Classes": {
        "k": Option(values.CLASSES, "N|auto", "The number of classes, 1 to 255.", "5"),
        "method": Option(values.NAME, "NAME",
            "What is clustered: color, texture, gray, distance, pca, ndvi, ndwi or exg.\n"
            "auto is gray for one band, and otherwise color.", '"auto"'),
        "smooth": Option(values.SIDE, "SIDE",
            "Clean up in a window of this odd side: a median, or for color and texture a vote."),
        "model": Option(values.MODEL, "FILE",
            "Apply this model, which may be saved or in a map, and fit nothing."),
        "shared_model": Option(FLAG, "", "Fit one model on all the images.", "False"),
        "thresholds": Option(values.RISING, "A,B,...", "Fixed cuts, in place of a fit."),
        "train": Option(values.SAMPLES, "SAMPLES",
            "Take the classes from sample points or polygons, or from a raster of class numbers\n"
            "in which 0 is unknown."),
        "field": Option(values.NAME, "NAME", "The column that holds each shape's class."),
        "classes": Option(PATH, "CSV",
            "A legend with the columns class, name and perhaps color. Classes of one name merge."),
        "palette": Option(choice("mean", "distinct"), "mean|distinct",
            "The classes' colours; otherwise their means, moved apart where they look alike."),
        "min_area": Option(values.AREA, "2m2|0.5ha|50",
            "The least patch; a bare number is pixels. Smaller ones join a neighbour."),
        "solver": Option(choice("exact", "mixture", "lloyd"), "exact|mixture|lloyd",
            "exact for one value, and mixture for colours. `init` or `max_iter` implies lloyd."),
        "init": Option(values.CENTERS, "A,B|R,G,B;R,G,B", "Starting centres for Lloyd's loop."),
        "max_iter": Option(whole(1, 10**6), "N", "The most iterations of Lloyd's loop.", "300"),
        "bins": Option(whole(2, MAX_BINS), "N", "Bins for continuous values.", "65536"),
        "space": Option(choice("opponent", "lab", "rgb"), "opponent|lab|rgb",
            "Where color measures distance: opponent, or with lloyd, lab."),
        "clip": Option(FLAG, "", "Leave far outliers out of the fit.", "True"),
    },
    "Pixels": {
        "bands": Option(values.BANDS, "nir,red",
            "The bands to use, by name or counted from 1; otherwise the method chooses."),
        "scale": Option(values.FACTORS, "NUMBER",
            "Multiplies stored values, in place of the input's own scale."),
        "offset": Option(values.FINITE, "NUMBER",
            "Is added to scaled values, in place of the input's own offset."),
        "nodata": Option(values.NODATA, "0,255|none",
            "Values that mark missing pixels, in place of the input's own."),
        "mask": Option(values.MASK, "FILE",
            "Nodata where it is 0, such as a cloud mask. A raster may be on any grid."),
        "mask_values": Option(values.NUMBERS, "3,8,9",
            "The values of `mask` that are nodata.", "0"),
        "within": Option(values.VECTOR, "AREA",
            "Only pixels whose centres lie in these polygons. The map is cropped to them."),
        "stack": Option(FLAG, "", "The input files are the bands of one image.", "False"),
        "grid": Option(PATH, "FILE", "Put the map on this raster's CRS and pixel grid."),
        "select": Option(values.POSITIONS, "time=0",
            "Positions along an array's further dimensions."),
        "channel_axis": Option(whole(-3, 2), "AXIS",
            "An array's band axis, where that is unclear."),
    },
    "Resources": {
        "device": Option(choice("auto", "cpu", "cuda"), "auto|cpu|cuda",
            "Where pixels are counted and labelled.", '"auto"'),
        "memory": Option(values.BYTES, "SIZE",
            "The budget of each process: by default, as the cores and free memory allow."),
        "scheduler": Option(values.SCHEDULER, "ADDRESS",
            "The Dask cluster to run on: a scheduler's address, or its scheduler file."),
    },
    "Options": {
        "format": Option(choice("tif", "tiff", "zarr", "png"), "tif|zarr|png",
            "The format of the maps.", '"tif"'),
        "zones": Option(values.VECTOR, "ZONES", "Polygons, for a table of the classes in each."),
        "match": Option(choice("one", "many", "none"), "one|many|none",
            "How the map's classes are paired with the truth's: none if they are named or\n"
            "trained, and otherwise one to one."),
        "overwrite": Option(FLAG, "", "Replace outputs that exist.", "False"),
        "resume": Option(FLAG, "", "Continue an interrupted job whose output is Zarr.", "False"),
    },
}
OPTIONS = {name: option for group in GROUPS.values() for name, option in group.items()}
_IN_PYTHON = OPTIONS | {
    "like": Option(values.COUNTED, "", "Share its method and bins, so that the histograms add."),
    "progress": Option(values.FUNCTION, "",
        "Is called with the title and size of each pass over files. It returns a function,\n"
        "which is called with each amount done."),
}
# fmt: on

_ERRORS = {
    "OptionError": "An argument is malformed, or an option does not apply.",
    "InputError": "The input is unusable, has no valid pixels, or has too few distinct values.",
    "OutputError": "The output exists and `overwrite` is false, or it cannot be written.",
}


def checked(name: str, value: Any, kind: Kind | None = None) -> Any:
    """An option's value in its usual form. An argument that is no option names its `kind`."""
    kind = kind or _IN_PYTHON[name].kind
    try:
        return kind.convert(value)
    except (OverflowError, TypeError, ValueError):
        raise OptionError(f"`{name}` must be {kind.wanted}, not {value!r:.80}") from None


def documented[Call: Callable[..., Any]](keywords: type | None = None) -> Callable[[Call], Call]:
    """Fill in a docstring.

    `{options}` becomes an entry for each option among the call's parameters and the keys of
    the TypedDict `keywords`. `{raises OptionError InputError}` becomes the section on errors.
    """

    def raises(found: re.Match[str]) -> str:
        return "\n".join(["Raises\n------", *(f"{e}\n    {_ERRORS[e]}" for e in found[1].split())])

    def fill(call: Call) -> Call:
        code, text = call.__code__, inspect.cleandoc(call.__doc__ or "")
        own = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        keys = keywords.__annotations__ if keywords else {}
        names = [name for name in own if name in _IN_PYTHON] + [n for n in OPTIONS if n in keys]
        text = text.replace("{options}", "\n".join(map(_entry, names)))
        call.__doc__ = re.sub(r"\{raises (.*)\}", raises, text)
        return call

    return fill


def _entry(name: str) -> str:
    kind, _, text, default = _IN_PYTHON[name]
    heading = f"{name} : {kind.type}, " + (f"default {default}" if default else "optional")
    return f"{heading}\n{text}".replace("\n", "\n    ")

"""A model's fields as JSON. Users may edit it, so all that is read is checked."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuhist import methods
from gpuhist.core.binning import Binning, numbers, require
from gpuhist.core.blocks import HostArray
from gpuhist.core.options import checked
from gpuhist.core.settings import MAX_CLASSES
from gpuhist.engine import classifiers
from gpuhist.results import documents


def dump(fields: Mapping[str, Any], indent: int | None) -> str:
    arrays = "centers", "history", "sizes", "_colors", "_extent"
    content = {
        **fields["_classifier"].to_dict(),
        **{n.lstrip("_"): None if fields[n] is None else fields[n].tolist() for n in arrays},
        **{name: fields[name] for name in ("solver", "inertia", "strays", "names")},
        "numbering": fields["_numbering"],
        "given_colors": sorted(fields["_given_colors"].items()),
        "palette": fields["_palette"],
        "input": fields["_binning"].to_dict(),
    }
    return documents.dump("model", content, indent)


def parse(text: str | bytes, name: str) -> dict[str, Any]:
    with documents.understanding("model", name):
        stored = documents.parse("model", text, name)
        binning = Binning.from_dict(stored["input"])
        require(binning.method in methods.METHODS, "method")
        bands = () if binning.scale.bins else (binning.band_count,)
        centers = numbers(stored["centers"], "centers", None, *bands)
        require((k := len(centers)) <= MAX_CLASSES, "the number of centers")
        numbers(stored["sizes"], "sizes", k)
        names, extent, palette = stored["names"], stored["extent"], stored["palette"]
        require(names is None or (isinstance(names, list) and len(names) == k), "names")
        numbering = _numbering(stored["numbering"], k)
        labels = numbering or tuple(range(1, k + 1))
        return {
            "_binning": binning,
            "_classifier": classifiers.from_dict(stored, binning, len(labels)),
            "centers": centers,
            "solver": str(stored["solver"]),
            "history": numbers(stored["history"], "history", None),
            "inertia": float(numbers(stored["inertia"], "inertia")),
            "sizes": np.array(stored["sizes"], np.int64),
            "strays": int(stored["strays"]),
            "names": names and tuple(map(str, names)),
            "_numbering": numbering,
            "_extent": None if extent is None else numbers(extent, "extent", 2, 3 if bands else 1),
            "_colors": _colors(stored["colors"], k),
            "_given_colors": _given_colors(stored["given_colors"], labels),
            "_palette": None if palette is None else checked("palette", palette),
        }


def _numbering(stored: Any, k: int) -> tuple[int, ...] | None:
    if stored is None:
        return None
    numbering = tuple(numbers(stored, "numbering", None).astype(int).tolist())
    in_range = all(1 <= label <= MAX_CLASSES for label in numbering)
    require(in_range and len(set(numbering)) == k and len(numbering) <= MAX_CLASSES, "numbering")
    return numbering


def _colors(stored: Any, k: int) -> HostArray | None:
    if stored is None:
        return None
    colors = numbers(stored, "colors", k, 3)
    require(colors.min() >= 0 and colors.max() <= 255, "colors")
    return np.asarray(colors, np.uint8)


def _given_colors(stored: Any, labels: tuple[int, ...]) -> dict[int, tuple[int, ...]]:
    given = {int(label): tuple(bytes(color)) for label, color in stored}
    require(given.keys() <= set(labels) and all(len(c) == 3 for c in given.values()), "colors")
    return given

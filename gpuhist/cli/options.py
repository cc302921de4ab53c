"""Each option of the command line, defined once, and how its text is read."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from typer import Argument, Option

from gpuhist.errors import OptionError

Inputs = Annotated[
    list[str], Argument(metavar="INPUT", help="Files, folders, Zarr stores or URLs.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace outputs that exist.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object on standard output.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Print only errors, notes and --json.")]
Smooth = Annotated[
    int | None,
    Option(metavar="SIDE", help="Clean up in an odd window: a median, or for color a vote."),
]
SavedModel = Annotated[
    str | None, Option(metavar="FILE", help="Apply the model from `fit`, or from a map.")
]


def number(text: str) -> float:
    try:
        return int(text)
    except ValueError:
        return float(text)


def _k(text: str) -> int | str:
    return text if text == "auto" else int(text)


def _centers(text: str) -> list[Any]:
    rows = [[float(value) for value in row.split(",")] for row in text.split(";") if row]
    return rows if ";" in text else rows[0]


def _numbers(text: str) -> list[float]:
    return [number(word) for word in text.split(",")]


def _nodata(text: str) -> list[float] | str:
    return text if text.lower() == "none" else _numbers(text)


def _positions(text: str) -> dict[str, int]:
    return {name: int(position) for name, position in (p.split("=") for p in text.split(","))}


# Name: how to read it, what it looks like, and its help.
Group = dict[str, tuple[Callable[[str], Any], str, str]]
FITTING: Group = {
    "k": (_k, "N|auto", "Number of classes, 1 to 255; 5 by default."),
    "method": (
        str,
        "NAME",
        "color, gray, distance, pca, ndvi, ndwi or exg. By default color, or gray for one band.",
    ),
    "thresholds": (_numbers, "A,B,...", "Fixed cuts, in place of a fit."),
    "solver": (str, "exact|lloyd", "For all methods but color; exact by default."),
    "init": (_centers, "A,B,...", "Starting centres for lloyd; colours as R,G,B;R,G,B."),
    "max_iter": (int, "N", "Most iterations of lloyd; 300 by default."),
    "bins": (int, "N", "Bins for continuous values; 65536 by default."),
    "space": (str, "lab|rgb", "Where color measures distance; lab by default."),
}
READING: Group = {
    "bands": (str, "nir,red", "Bands to use: names, or numbers from 1."),
    "scale": (_numbers, "NUMBER", "Multiplies stored values, in place of the file's scale."),
    "offset": (_numbers, "NUMBER", "Is added to them, in place of the file's offset."),
    "nodata": (_nodata, "0,255|none", "Values that mark missing pixels, in place of the file's."),
    "mask": (str, "FILE", "A raster on any grid, such as a cloud mask; 0 is nodata."),
    "mask_values": (_numbers, "3,8,9", "The mask's values that are nodata, in place of 0."),
    "grid": (str, "FILE", "Put the map on this raster's CRS and pixel grid."),
    "select": (_positions, "time=0", "Positions along further dimensions of a Zarr array."),
    "channel_axis": (int, "AXIS", "The band axis of a Zarr array, where that is unclear."),
}
RUNNING: Group = {
    "device": (str, "auto|cpu|cuda", "Where pixels are counted and labelled."),
    "memory": (str, "SIZE", "Budget of each process; 2GB by default."),
    "scheduler": (str, "ADDRESS", "A Dask scheduler's address, or its scheduler file."),
}
_PANELS = {"Classes": FITTING, "Pixels": READING, "Resources": RUNNING}
_CLIP = Option(
    "--clip/--no-clip", help="Leave far strays out of the fit.", rich_help_panel="Pixels"
)
_STACK = Option("--stack", help="The inputs are the bands of one image.", rich_help_panel="Pixels")


def with_options(*panels: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command the panels' options. It gets those that were given, read, as `**options`."""
    shared = {name: (panel, *entry) for panel in panels for name, entry in _PANELS[panel].items()}

    def parameter(name: str, annotation: Any, default: Any) -> inspect.Parameter:
        kind = inspect.Parameter.KEYWORD_ONLY
        return inspect.Parameter(name, kind, default=default, annotation=annotation)

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def run(**given: Any) -> None:
            for name, (_, read, form, _) in shared.items():
                if (text := given.pop(name)) is not None:
                    try:
                        given[name] = read(text)
                    except (IndexError, ValueError):
                        raise OptionError(f"{_flags(name)[0]} takes {form}, not {text!r}") from None
            command(**given)

        *own, _ = inspect.signature(command).parameters.values()
        for name, (panel, _, form, text) in shared.items():
            option = Option(*_flags(name), metavar=form, help=text, rich_help_panel=panel)
            own.append(parameter(name, Annotated[str | None, option], None))
        own.append(parameter("stack", Annotated[bool, _STACK], False))
        own.append(parameter("clip", Annotated[bool, _CLIP], True))
        run.__signature__ = inspect.Signature(own)  # type: ignore[attr-defined]
        run.__annotations__ = {item.name: item.annotation for item in own}
        return run

    return decorate


def _flags(name: str) -> list[str]:
    return ["-k", "--k"] if name == "k" else ["--" + name.replace("_", "-")]

"""The kinds of value that options take: how each is checked, and read from a command line."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

from gpuhist.core.locations import absolute

MAX_CLASSES = 255


class Kind(NamedTuple):
    """`convert` and `read` raise TypeError or ValueError for what is not `wanted`."""

    type: str  # as a docstring gives it
    wanted: str  # completes "must be"
    convert: Callable[[Any], Any]
    read: Callable[[str], Any] = str


def _only(value: Any, is_right: object) -> Any:
    if not is_right:
        raise ValueError
    return value


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _listed(value: Any) -> list[Any]:
    value = _plain(value)
    several = _is_several(value) and not isinstance(value, Mapping)
    return list(value) if several else [value]


def _whole(value: Any, low: float = -math.inf, high: float = math.inf) -> int:
    is_whole = isinstance(value, Integral) and not isinstance(value, bool)
    return int(_only(value, is_whole and low <= value <= high))


def _numbers(value: Any) -> tuple[float, ...]:
    items = _listed(value)
    _only(items, items and all(isinstance(item, Real) for item in items))
    return tuple(int(item) if isinstance(item, Integral) else float(item) for item in items)


def _finite(value: Any) -> tuple[float, ...]:
    numbers = tuple(map(float, _numbers(_only(value, not isinstance(value, bool)))))
    return tuple(_only(numbers, all(map(math.isfinite, numbers))))


def _rising(value: Any) -> Any:
    cuts = _finite(value)
    return _only(cuts, sorted(set(cuts)) == list(cuts) and len(cuts) < MAX_CLASSES)


def _nodata(value: Any) -> tuple[float, ...]:
    if isinstance(value, str | bool):
        return tuple(_only((), str(value).lower() == "none"))
    return _numbers(value)


def _band(item: Any) -> int | str:
    if isinstance(item, str) and not item.strip().lstrip("-").isdecimal():
        return str(_only(item.strip(), item.strip()))
    return _whole(int(item) if isinstance(item, str) else _plain(item), low=1)


def _bands(value: Any) -> Any:
    bands = tuple(map(_band, value.split(",") if isinstance(value, str) else _listed(value)))
    return _only(bands, bands)


def _centers(value: Any) -> Any:
    import numpy as np

    centers = np.array(_plain(value), dtype=float)
    _only(centers, centers.ndim in (1, 2) and 0 < len(centers) <= MAX_CLASSES)
    return _only(centers.tolist(), np.isfinite(centers).all())


def _byte_count(value: Any) -> int:
    from dask.utils import parse_bytes

    return _whole(int(parse_bytes(_only(value, isinstance(value, str | Real)))), low=1_000_000)


def _positions(value: Any) -> dict[str, int]:
    _only(value, isinstance(value, Mapping) and all(isinstance(name, str) for name in value))
    return {name: _whole(_plain(position)) for name, position in value.items()}


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) and isinstance(os.fspath(value), str)


def _is_array(value: Any) -> bool:
    """Or a list of rows, or an xarray Dataset."""
    marks = "dtype", "__array__", "__array_interface__", "__cuda_array_interface__"
    is_rows = isinstance(value, Sequence) and _is_several(value)
    return is_rows or any(hasattr(value, mark) for mark in marks)


def _is_several(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _is_a(value: Any, *classes: str) -> bool:
    """By name, since the classes of results lie in a higher layer."""
    return any(kind.__name__ in classes for kind in type(value).__mro__)


def read_number(text: str) -> float:
    try:
        return int(text)
    except ValueError:
        return float(text)


def _read_numbers(text: str) -> list[float]:
    return [read_number(word) for word in text.split(",")]


def _read_centers(text: str) -> list[Any]:
    return (
        [_read_numbers(row) for row in text.split(";") if row]
        if ";" in text
        else _read_numbers(text)
    )


def _read_positions(text: str) -> dict[str, int]:
    return {name: int(position) for name, position in (p.split("=") for p in text.split(","))}


def whole(low: int, high: int) -> Kind:
    wanted = f"a whole number from {low} to {high}"
    return Kind("int", wanted, lambda value: _whole(value, low, high), int)


def choice(*names: str) -> Kind:
    listed = ", ".join(f'"{name}"' for name in names)
    return _passing(
        f"{{{listed}}}", f"one of {', '.join(names)}", lambda v: isinstance(v, str) and v in names
    )


def _passing(type: str, wanted: str, test: Callable[[Any], bool]) -> Kind:
    return Kind(type, wanted, lambda value: _only(value, test(value)))


FLAG = Kind("bool", "True or False", lambda v: _only(_plain(v), isinstance(_plain(v), bool)))
NAME = _passing("str", "a name", lambda v: isinstance(v, str))
FUNCTION = _passing("callable", "a function", callable)
PATH = Kind("path or URL", "a path or URL", lambda v: absolute(_only(v, is_path(v))))
MASK = Kind(
    "array, path or URL",
    "an array, or the path or URL of a raster",
    lambda v: absolute(v) if is_path(v) else _only(v, _is_array(v)),
)
IMAGE = _passing("array", "an array", lambda v: is_path(v) or _is_array(v))
SOURCE = _passing(
    "array, or paths",
    "an array, or one or more paths or URLs",
    lambda v: is_path(v) or _is_array(v) or _is_several(v) or _is_a(v, "Histogram"),
)
PATHS = _passing("paths", "one or more paths or URLs", lambda v: is_path(v) or _is_several(v))
IGNORED = Kind(
    "list",
    "numbers or colours",
    lambda v: [_only(i, isinstance(i, Real | str) or _is_several(i)) for i in _listed(v)],
)
MODEL = _passing(
    "Model, path or URL", "a Model or its path", lambda v: is_path(v) or _is_a(v, "Model")
)
COUNTED = _passing(
    "Histogram or Model", "a Histogram or a Model", lambda v: _is_a(v, "Histogram", "Model")
)
SCHEDULER = _passing(
    "str, path, Dask cluster or Client",
    "an address, file, cluster or client",
    lambda v: is_path(v) or hasattr(v, "scheduler_address") or _is_a(v, "Client"),
)
CLASSES = Kind(
    'int or "auto"',
    f'a whole number from 1 to {MAX_CLASSES} or "auto"',
    lambda v: v if isinstance(v, str) and v == "auto" else _whole(v, 1, MAX_CLASSES),
    lambda text: text if text == "auto" else int(text),
)
SIDE = Kind(
    "int",
    "the side of a window: odd, and at most 255",
    lambda v: _only(_whole(v, 0, 255) or 1, v % 2 or not v),
    int,
)
_SEVERAL = "float or list of float"
NUMBERS = Kind(_SEVERAL, "one number or several", _numbers, _read_numbers)
FINITE = Kind(_SEVERAL, "one finite number or several", _finite, _read_numbers)
FACTORS = Kind(
    _SEVERAL,
    "one finite number or several, and not 0",
    lambda v: _only(_finite(v), all(_finite(v))),
    _read_numbers,
)
RISING = Kind(_SEVERAL, f"under {MAX_CLASSES} rising numbers", _rising, _read_numbers)
NODATA = Kind(
    'float, list of float or "none"',
    'one number or several, or "none"',
    _nodata,
    lambda text: text if text.lower() == "none" else _read_numbers(text),
)
BANDS = Kind("int, str or a list of them", "names, or numbers counted from 1", _bands)
CENTERS = Kind(
    "list of numbers or of colours", f"1 to {MAX_CLASSES} finite centres", _centers, _read_centers
)
BYTES = Kind("int or str", "a size of 1MB or more, such as 2GB", _byte_count)
POSITIONS = Kind(
    "dict of str to int", "a dict of dimensions' names and positions", _positions, _read_positions
)
VECTOR = Kind(
    "path, URL or GeoDataFrame",
    "a GeoDataFrame, or the path or URL of a vector file",
    lambda v: absolute(v) if is_path(v) else _only(v, _is_a(v, "GeoDataFrame", "GeoSeries")),
)
SAMPLES = Kind(
    "path, URL, GeoDataFrame or array",
    "a GeoDataFrame or an array, or the path or URL of a vector file or raster",
    MASK.convert,
)
AREA = _passing(
    "int or str",
    "a number of pixels, or an area such as 2m2 or 0.5ha",
    lambda v: isinstance(v, str | Real) and not isinstance(v, bool),
)

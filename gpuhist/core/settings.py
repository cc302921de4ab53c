"""The options, which have one name in Python and on the command line, and their checks."""

import math
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, Literal, TypedDict

from gpuhist.core.locations import absolute
from gpuhist.errors import OptionError

DEFAULT_K = 5
MAX_CLASSES = 255
MAX_BANDS = 4096
MAX_BINS = 1 << 20
MAX_WINDOW = 255

Numbers = float | Sequence[float]
Classes = int | Literal["auto"] | None


class ReadOptions(TypedDict, total=False):
    """Which pixels are read, and where the work runs."""

    bands: Sequence[int | str] | int | str | None
    scale: Numbers | None
    offset: Numbers | None
    nodata: Numbers | Literal["none"] | None
    mask: Any
    mask_values: Numbers | None
    stack: bool
    grid: str | os.PathLike[str] | None
    channel_axis: int | None
    select: Mapping[str, int] | None
    device: str
    memory: int | str | None
    scheduler: Any


class CountOptions(ReadOptions, total=False):
    """What is counted."""

    method: str
    bins: int | None
    clip: bool


class FitOptions(CountOptions, total=False):
    """How counts become classes."""

    solver: str | None
    init: Any
    max_iter: int | None
    space: str | None
    thresholds: Numbers | None


@dataclass(frozen=True)
class Settings:
    """Checked options. None stands for "not given".

    `literal` is no option. It reads stored values and plain tags, and infers nothing: for class
    maps, and for models of format version 1.
    """

    k: Classes = None
    method: str = "auto"
    solver: str | None = None
    init: Any = None
    max_iter: int | None = None
    bins: int | None = None
    space: str | None = None
    thresholds: tuple[float, ...] | None = None
    clip: bool = True
    bands: tuple[int | str, ...] | None = None
    scale: tuple[float, ...] | None = None
    offset: tuple[float, ...] | None = None
    nodata: tuple[float, ...] | None = None
    mask: Any = None  # an array, or the location of a raster
    mask_values: tuple[float, ...] | None = None
    stack: bool = False
    grid: str | None = None
    literal: bool = False
    channel_axis: int | None = None
    select: Mapping[str, int] | None = None
    smooth: int = 1
    device: str = "auto"
    memory: int | str | None = None
    scheduler: Any = field(default=None, repr=False)

    @property
    def classes(self) -> int | Literal["auto"]:
        if self.thresholds:
            return len(self.thresholds) + 1
        if self.k is None:
            return DEFAULT_K if self.init is None else len(self.init)
        return self.k

    @property
    def iterates(self) -> bool:
        """Whether a one-dimensional method uses Lloyd's loop."""
        return self.solver == "lloyd" or self.init is not None or self.max_iter is not None

    @property
    def iteration_limit(self) -> int:
        return self.max_iter or 300

    def given(self, *names: str) -> list[str]:
        """Those of `names` that differ from their defaults."""
        values = ((name, getattr(self, name)) for name in names)
        return [
            name
            for name, value in values
            if value is not None and (_DEFAULTS[name] is None or value != _DEFAULTS[name])
        ]


_DEFAULTS = {item.name: item.default for item in fields(Settings)}
_CHOICES = {
    "solver": ("exact", "lloyd"),
    "space": ("lab", "rgb"),
    "device": ("auto", "cpu", "cuda"),
}
_RANGES = {
    "k": (1, MAX_CLASSES),
    "max_iter": (1, 1_000_000),
    "bins": (2, MAX_BINS),
    "smooth": (0, MAX_WINDOW),
    "channel_axis": (-3, 2),
}


def check(options: Mapping[str, Any], accepted: Any, **named: Any) -> Settings:
    """Settings from a call's keyword `options`, whose names the TypedDict `accepted` lists."""
    if unknown := sorted(options.keys() - accepted.__optional_keys__):
        known = ", ".join(sorted({*accepted.__optional_keys__, *named}))
        raise OptionError(f"`{unknown[0]}` is not an option of this call; its options are {known}")
    given = {name: value for name, value in {**options, **named}.items() if value is not None}
    settings = Settings(**{name: _checked(name, value) for name, value in given.items()})
    if settings.solver == "exact" and (unused := settings.given("init", "max_iter")):
        raise OptionError(f"`{unused[0]}` applies to the solver lloyd, not to exact")
    if settings.thresholds:
        if unused := settings.given("solver", "init", "max_iter"):
            raise OptionError(f"`{unused[0]}` applies to a fit; `thresholds` takes its place")
        if settings.k not in (None, settings.classes):
            raise OptionError(
                f"`thresholds` make {settings.classes} classes, but k is {settings.k}"
            )
    if settings.mask_values and settings.mask is None:
        raise OptionError("`mask_values` needs a `mask`")
    if settings.init is not None and settings.classes != len(settings.init):
        raise OptionError(f"`init` has {len(settings.init)} centres, but k is {settings.k}")
    return settings


def _checked(name: str, value: Any) -> Any:
    if name in _CHOICES and value not in _CHOICES[name]:
        raise OptionError(f"`{name}` must be one of {', '.join(_CHOICES[name])}, not {value!r}")
    if name in _RANGES and not (name == "k" and value == "auto"):
        value = _whole_number(name, value, *_RANGES[name])
    match name:
        case "smooth" if value and value % 2 == 0:
            raise OptionError(f"`smooth` is the side of a window and must be odd, not {value}")
        case "smooth":
            return value or 1
        case "bands":
            return _bands(value)
        case "init":
            return _centers(value)
        case "memory":
            return _byte_count(value)
        case "nodata" if isinstance(value, str) and value.lower() == "none":
            return ()
        case "nodata" | "mask_values":
            return _numbers(name, value)
        case "scale" | "offset" | "thresholds":
            return _finite_numbers(name, value)
        case "mask" | "grid" if isinstance(value, str | os.PathLike):
            return absolute(value)
        case "grid":
            raise OptionError(f"`grid` is the path or URL of a raster, not {value!r}")
    return value


def _whole_number(name: str, value: Any, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        also = ' or "auto"' if name == "k" else ""
        raise OptionError(
            f"`{name}` must be a whole number from {low} to {high}{also}, not {value!r}"
        )
    return int(value)


def _listed(value: Any) -> list[Any]:
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _numbers(name: str, value: Any) -> tuple[float, ...]:
    items = _listed(value)
    if not items or not all(isinstance(item, Real) for item in items):
        also = ', or "none"' if name == "nodata" else ""
        raise OptionError(f"`{name}` takes one number or several{also}, not {value!r}")
    return tuple(int(item) if isinstance(item, Integral) else float(item) for item in items)


def _finite_numbers(name: str, value: Any) -> tuple[float, ...]:
    numbers = tuple(map(float, _numbers(name, value)))
    if not all(map(math.isfinite, numbers)) or (name == "scale" and not all(numbers)):
        raise OptionError(f"`{name}` cannot be {value!r}")
    rising = sorted(set(numbers)) == list(numbers)
    if name == "thresholds" and not (rising and len(numbers) < MAX_CLASSES):
        raise OptionError(f"`thresholds` must be under {MAX_CLASSES} rising numbers, not {value!r}")
    return numbers


def _bands(value: Any) -> tuple[int | str, ...]:
    def band(item: Any) -> int | str:
        if isinstance(item, str) and not item.strip().lstrip("-").isdecimal():
            return item.strip()
        return int(item) if isinstance(item, str) else operator.index(item)

    try:
        bands = tuple(map(band, value.split(",") if isinstance(value, str) else _listed(value)))
    except (TypeError, ValueError):
        bands = ()
    if not (bands and all(item if isinstance(item, str) else item > 0 for item in bands)):
        raise OptionError(f"`bands` lists names, or numbers counted from 1, not {value!r}")
    return bands


def _centers(value: Any) -> list[Any]:
    import numpy as np

    try:
        centers = np.array(value.tolist() if hasattr(value, "tolist") else value, dtype=float)
    except (TypeError, ValueError):
        centers = np.array(np.nan)
    if not (centers.ndim in (1, 2) and 0 < len(centers) <= MAX_CLASSES) or not all(
        np.isfinite(centers).flat
    ):
        raise OptionError(f"`init` must list 1 to {MAX_CLASSES} finite centres, not {value!r}")
    return list(centers.tolist())


def _byte_count(value: Any) -> int:
    from dask.utils import parse_bytes

    try:
        count = int(parse_bytes(value))
    except (AttributeError, OverflowError, TypeError, ValueError):
        count = 0
    if count < 1_000_000:
        raise OptionError(f"`memory` must be a size of 1MB or more, such as 2GB, not {value!r}")
    return count

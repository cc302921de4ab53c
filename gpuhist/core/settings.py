"""Checked options, and which calls take which. `options.py` describes each."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, TypedDict

from gpuhist.core.options import MAX_BINS as MAX_BINS
from gpuhist.core.options import checked
from gpuhist.core.values import MAX_CLASSES as MAX_CLASSES
from gpuhist.errors import OptionError

DEFAULT_K = 5
MAX_BANDS = 4096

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
    within: Any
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
    train: Any
    field: str | None
    classes: str | os.PathLike[str] | None
    palette: str | None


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
    train: Any = None  # a location, a GeoDataFrame or an array
    field: str | None = None
    classes: str | None = None  # the location of a legend
    palette: str | None = None
    min_area: str | float | None = None
    clip: bool = True
    bands: tuple[int | str, ...] | None = None
    scale: tuple[float, ...] | None = None
    offset: tuple[float, ...] | None = None
    nodata: tuple[float, ...] | None = None
    mask: Any = None  # an array, or the location of a raster
    mask_values: tuple[float, ...] | None = None
    within: Any = None  # a location or a GeoDataFrame
    stack: bool = False
    grid: str | None = None
    literal: bool = False
    channel_axis: int | None = None
    select: Mapping[str, int] | None = None
    smooth: int = 1
    device: str = "auto"
    memory: int | str | None = None
    scheduler: Any = None

    @property
    def class_count(self) -> int | Literal["auto"]:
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


def check(options: Mapping[str, Any], accepted: Any, **named: Any) -> Settings:
    """Settings from a call's keyword `options`, whose names the TypedDict `accepted` lists.

    `named` are the options in the call's signature; those that are no settings are only checked.
    """
    if unknown := sorted(options.keys() - accepted.__optional_keys__):
        known = ", ".join(sorted({*accepted.__optional_keys__, *named}))
        raise OptionError(f"`{unknown[0]}` is not an option of this call; its options are {known}")
    given = {name: checked(name, v) for name, v in {**options, **named}.items() if v is not None}
    settings = Settings(**{name: value for name, value in given.items() if name in _DEFAULTS})
    if settings.solver in ("exact", "mixture") and (unused := settings.given("init", "max_iter")):
        raise OptionError(f"`{unused[0]}` applies to the solver lloyd, not to {settings.solver}")
    if settings.thresholds:
        if unused := settings.given("solver", "init", "max_iter"):
            raise OptionError(f"`{unused[0]}` applies to a fit; `thresholds` takes its place")
        if settings.k not in (None, settings.class_count):
            raise OptionError(
                f"`thresholds` make {settings.class_count} classes, but `k` is {settings.k}"
            )
    if settings.field and settings.train is None and accepted is FitOptions:
        raise OptionError("`field` names a column of the samples in `train`")
    if settings.mask_values and settings.mask is None:
        raise OptionError("`mask_values` needs a `mask`")
    if settings.init is not None and settings.class_count != len(settings.init):
        raise OptionError(f"`init` has {len(settings.init)} centres, but `k` is {settings.k}")
    return settings

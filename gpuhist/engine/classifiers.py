"""The kinds of model: how each turns a projected pixel into a class, and how it is stored."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuhist.backends import Backend, cpu
from gpuhist.core.binning import Binning, numbers, require
from gpuhist.core.blocks import HostArray
from gpuhist.core.colors import UNIT
from gpuhist.core.rules import Cuts, Matrix, Nearest, Rule, as_matrix


@dataclass(frozen=True)
class Thresholds:
    """Ordered classes of one value."""

    values: tuple[float, ...]

    @property
    def k(self) -> int:
        return len(self.values) + 1

    def rule(self, backend: Backend) -> Rule:
        return Cuts(backend.upload(np.array([self.values], np.float64)))

    def to_dict(self) -> dict[str, Any]:
        return {"thresholds": self.values}


@dataclass(frozen=True)
class NearestCenter:
    """Classes of colours. `points` are their centres, in the integer coordinates of `space`."""

    space: str
    points: Matrix

    @property
    def k(self) -> int:
        return len(self.points)

    def rule(self, backend: Backend) -> Rule:
        return Nearest(self.space, backend.upload(np.array(self.points, np.int32)))

    def to_dict(self) -> dict[str, Any]:
        points = np.array(self.points, np.int32).tolist()
        return {"thresholds": None, "space": self.space, "points": points}

    def to_plot(self, colors: HostArray, is_rgb: bool) -> tuple[list[str], HostArray, HostArray]:
        """The names of the axes, and the centres and some `colors` along them, as rows."""
        names = ["red", "green", "blue"] if is_rgb else [f"component {n}" for n in (1, 2, 3)]
        origin = np.zeros((3, 1))
        if self.space == "lab":
            names = ["half lightness, L*/2", "green to red, a*", "blue to yellow, b*"]
            origin[0] = 8  # L* is 116 f(Y) - 16
        centers, dots = np.transpose(self.points), cpu.embed(colors, self.space)
        return names, centers / UNIT - origin, dots / UNIT - origin


ColorClassifier = NearestCenter
Classifier = Thresholds | ColorClassifier


def from_dict(stored: Mapping[str, Any], binning: Binning, k: int) -> Classifier:
    """Kernels trust these values, so every shape is checked here."""
    if binning.scale.bins:
        thresholds = numbers(stored["thresholds"], "thresholds", k - 1)
        require((np.diff(thresholds) >= 0).all(), "the order of thresholds")
        return Thresholds(tuple(thresholds.tolist()))
    points, space = numbers(stored["points"], "points", k, 3), stored["space"]
    require(space in ("lab", "rgb") and np.abs(points).max() <= 1 << 14, "points")
    return NearestCenter(space, as_matrix(points.astype(np.int32)))

"""The kinds of model: how each turns a projected pixel into a class, and how it is stored."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuhist.backends import Backend, cpu
from gpuhist.core.binning import Binning, numbers, require
from gpuhist.core.blocks import HostArray
from gpuhist.core.colors import SPACES, UNIT
from gpuhist.core.rules import Cuts, Matrix, Nearest, Rule, Scores, as_matrix

_FURTHEST = 1 << 14  # no coordinate in any space is larger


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
class ColorClassifier(ABC):
    """Classes of colours or texture keys. `points` are their centres, as integers in `space`."""

    space: str
    points: Matrix

    @property
    def k(self) -> int:
        return len(self.points)

    @abstractmethod
    def rule(self, backend: Backend) -> Rule: ...

    def to_dict(self) -> dict[str, Any]:
        points = np.array(self.points, np.int32).tolist()
        return {"thresholds": None, "space": self.space, "points": points}

    def to_plot(self, colors: HostArray, is_rgb: bool) -> tuple[list[str], HostArray, HostArray]:
        """The names of the axes, and the centres and some `colors` along them, as rows."""
        names = ["red", "green", "blue"] if is_rgb else [f"component {n}" for n in (1, 2, 3)]
        origin = np.zeros((SPACES[self.space], 1))
        if self.space == "lab":
            names = ["half lightness, L*/2", "green to red, a*", "blue to yellow, b*"]
            origin[0] = 8  # L* is 116 f(Y) - 16
        elif self.space != "rgb":
            names = ["lightness", "green to red", "blue to yellow", "roughness"][: len(origin)]
        centers, dots = np.transpose(self.points), cpu.embed(colors, self.space)
        return names, centers / UNIT - origin, dots / UNIT - origin


@dataclass(frozen=True)
class NearestCenter(ColorClassifier):
    def rule(self, backend: Backend) -> Rule:
        return Nearest(self.space, backend.upload(np.array(self.points, np.int32)))


@dataclass(frozen=True)
class HighestScore(ColorClassifier):
    """`rows` are as in the rule `Scores`."""

    rows: Matrix

    def rule(self, backend: Backend) -> Rule:
        return Scores(self.space, backend.upload(np.array(self.rows, np.int64)))

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), "scores": np.array(self.rows, np.int64).tolist()}


Classifier = Thresholds | ColorClassifier


def from_dict(stored: Mapping[str, Any], binning: Binning, k: int) -> Classifier:
    """Kernels trust these values, so every shape is checked here."""
    if binning.scale.bins:
        thresholds = numbers(stored["thresholds"], "thresholds", k - 1)
        require((np.diff(thresholds) >= 0).all(), "the order of thresholds")
        return Thresholds(tuple(thresholds.tolist()))
    space = stored["space"]
    require(space in SPACES and (space == "texture") == binning.is_texture, "space")
    axes = SPACES[space]
    points = numbers(stored["points"], "points", k, axes)
    require(np.abs(points).max() <= _FURTHEST, "points")
    if "scores" not in stored and axes == 3:
        return NearestCenter(space, as_matrix(points.astype(np.int32)))
    rows = numbers(stored["scores"], "scores", k, None)
    products = rows.shape[1] - 2 - axes
    require(products in (0, axes * (axes + 1) // 2) and not (rows % 1).any(), "scores")
    require(sorted(rows[:, 0]) == list(range(1, k + 1)), "the labels of scores")
    largest_terms = [1, *[_FURTHEST] * axes, *[_FURTHEST**2] * products]
    require((np.abs(rows[:, 1:]).clip(max=2**53) @ largest_terms < 2**53).all(), "scores")
    return HighestScore(space, as_matrix(points.astype(np.int32)), as_matrix(rows))

"""Drawing a model on Matplotlib axes."""

from typing import Any

import numpy as np
from matplotlib.ticker import EngFormatter, MaxNLocator

from gpuhist.backends import cpu
from gpuhist.core.blocks import HostArray
from gpuhist.core.colors import UNIT
from gpuhist.results.histogram import Histogram
from gpuhist.results.model import Model
from gpuhist.results.palette import own_colors

_INK = "#30343b"
_BARS = 256
_DOTS = 6000
_QUANTITY = {
    "gray": "value",
    "distance": "distance from the mean, in levels",
    "pca": "first principal component",
    "ndvi": "normalised difference",
    "ndwi": "normalised difference of green and near infrared",
    "exg": "excess green",
}


def draw_model(ax: Any, model: Model, histogram: Histogram | None) -> None:
    if model.space:
        _draw_clusters(ax, model, histogram)
    else:
        _draw_cuts(ax, model, histogram)


def _draw_cuts(ax: Any, model: Model, histogram: Histogram | None) -> None:
    assert model.thresholds is not None
    colors = own_colors(model) / 255
    if histogram is None or not (bins := histogram.binning.scale.bins):
        ax.vlines(model.centers, 0, model.sizes, colors=colors, linewidth=8)
    else:
        first, last = np.flatnonzero(histogram.counts)[[0, -1]]
        group = -(-(last - first + 1) // _BARS)
        starts = np.arange(first, last + 1, group)
        heights = np.add.reduceat(histogram.counts[: last + 1], starts)
        middles = bins.low + bins.width * (starts + (group - 1) / 2)
        classes = np.searchsorted(model.thresholds, middles)
        ax.bar(
            middles,
            heights,
            bins.width * group,
            color=colors[classes],
            linewidth=0,
            antialiased=False,
        )
    for cut in model.thresholds:
        ax.axvline(cut, color=_INK, linewidth=0.8, linestyle="--")
        if model.k <= 12:
            place = {
                "xycoords": ("data", "axes fraction"),
                "rotation": 90,
                "ha": "right",
                "va": "top",
            }
            ax.annotate(f"{cut:.5g}", (cut, 1), color=_INK, fontsize="small", **place)
    ax.set(xlabel=_QUANTITY.get(model.method, model.method), ylabel="pixels")
    ax.set_ylim(0, ax.get_ylim()[1] * 1.15)
    ax.yaxis.set_major_formatter(EngFormatter(sep=""))


def _draw_clusters(ax: Any, model: Model, histogram: Histogram | None) -> None:
    """In the two coordinates along which the centres differ most."""
    assert model.points is not None
    assert model.space
    names = ["half lightness, L*/2", "green to red, a*", "blue to yellow, b*"]
    if model.space == "rgb":
        is_rgb = model.binning.band_count == 3
        names = ["red", "green", "blue"] if is_rgb else [f"component {n}" for n in (1, 2, 3)]
    y, x = np.argsort(model.points.var(axis=0), kind="stable")[1:]
    origin = np.array([[8 * (model.space == "lab")], [0], [0]])  # L* is 116 f(Y) - 16
    centers = model.points.T / UNIT - origin
    if histogram is not None:
        ends = np.cumsum(histogram.counts)  # each dot stands for equally many pixels
        picks = np.searchsorted(ends, np.random.default_rng(0).random(_DOTS) * ends[-1])
        colors = histogram.values[picks]
        dots = cpu.embed(colors, model.space) / UNIT - origin
        shades = colors / 255 if model.binning.band_count == 3 else "#9aa0a6"
        ax.scatter(dots[x], dots[y], s=5, color=shades, alpha=0.7, linewidths=0)
    fills = own_colors(model) / 255
    ax.scatter(centers[x], centers[y], s=170, color=fills, edgecolors=_INK, zorder=3)
    for label, (across, up, fill) in enumerate(zip(centers[x], centers[y], fills, strict=True), 1):
        ink = "white" if fill.mean() < 0.5 else "black"
        ax.text(
            across,
            up,
            label,
            color=ink,
            ha="center",
            va="center_baseline",
            fontsize="small",
            zorder=4,
        )
    ax.set(xlabel=names[x], ylabel=names[y])


def draw_convergence(ax: Any, history: HostArray) -> None:
    ax.plot(
        np.arange(1, len(history) + 1), history, color=_INK, marker="o", markersize=3, clip_on=False
    )
    ax.set(xlabel="iteration", ylabel="movement of the centres", ylim=(0, None))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def draw_curve(ax: Any, curve: HostArray, k: int) -> None:
    explained = 100 * (1 - curve / curve[0]) if curve[0] else np.full(len(curve), 100.0)
    ax.plot(np.arange(1, len(curve) + 1), explained, color=_INK, marker="o", markersize=3)
    if k <= len(curve):
        ax.plot(k, explained[k - 1], marker="o", markersize=10, fillstyle="none", color="#c2410c")
    ax.set(xlabel="k", ylabel="variance explained, %", ylim=(0, 104))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))

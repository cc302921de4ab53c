"""Drawing on Matplotlib axes."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import font_manager
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator

from gpuhist.core.blocks import HostArray, ceil_div

_INK = "#30343b"
_BARS = 256
DOTS = 6000
_MOST_NAMED, _MOST_TICKS, _LONGEST_NAME = 12, 16, 28
_QUANTITY = {
    "gray": "value",
    "distance": "distance from the mean, in levels",
    "pca": "first principal component",
    "ndvi": "normalised difference",
    "ndwi": "normalised difference of green and near infrared",
    "exg": "excess green",
}


def current_axis() -> Any:
    from matplotlib import pyplot

    return pyplot.gca()


def draw_cuts(
    ax: Any,
    method: str,
    thresholds: HostArray,
    colors: HostArray,
    values: HostArray,
    counts: HostArray,
) -> None:
    """`values` are evenly spaced bins, or else the centres."""
    if len(values) == len(colors):
        ax.vlines(values, 0, counts, colors=colors / 255, linewidth=8)
    else:
        first, last = np.flatnonzero(counts)[[0, -1]]
        group, width = ceil_div(last - first + 1, _BARS), values[1] - values[0]
        starts = np.arange(first, last + 1, group)
        heights = np.add.reduceat(counts[: last + 1], starts)
        middles = values[starts] + width * (group - 1) / 2
        fills = colors[np.searchsorted(thresholds, middles)] / 255
        ax.bar(middles, heights, width * group, color=fills, linewidth=0, antialiased=False)
    for cut in thresholds:
        ax.axvline(cut, color=_INK, linewidth=0.8, linestyle="--")
        if len(colors) <= 12:
            place = {
                "xycoords": ("data", "axes fraction"),
                "rotation": 90,
                "ha": "right",
                "va": "top",
            }
            ax.annotate(f"{cut:.5g}", (cut, 1), color=_INK, fontsize="small", **place)
    ax.set(xlabel=_QUANTITY.get(method, method), ylabel="pixels")
    ax.set_ylim(0, ax.get_ylim()[1] * 1.15)
    ax.yaxis.set_major_formatter(EngFormatter(sep=""))


def draw_clusters(
    ax: Any,
    names: list[str],
    centers: HostArray,
    colors: HostArray,
    dots: HostArray,
    dot_colors: HostArray | None,
    labels: Sequence[int] | None = None,
) -> None:
    """In the two coordinates, which are rows, along which the centres differ most."""
    y, x = np.argsort(centers.var(axis=1), kind="stable")[-2:]
    shades, fills = "#9aa0a6" if dot_colors is None else dot_colors / 255, colors / 255
    ax.scatter(dots[x], dots[y], s=5, color=shades, alpha=0.7, linewidths=0)
    ax.scatter(centers[x], centers[y], s=170, color=fills, edgecolors=_INK, zorder=3)
    labels = labels or range(1, len(fills) + 1)
    for label, across, up, fill in zip(labels, centers[x], centers[y], fills, strict=True):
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


def draw_signatures(
    ax: Any, means: HostArray, colors: HostArray, numbers: Sequence[int], names: Sequence[str]
) -> None:
    """`means` are `(class, band)`, and the bands have these numbers and names."""
    few = len(numbers) <= _MOST_TICKS
    line = {"marker": "o" if few else "", "markeredgecolor": _INK, "markeredgewidth": 0.5}
    width = 2 if len(means) <= _MOST_NAMED else 0.7
    for signature, color in zip(means, colors / 255, strict=True):
        ax.plot(signature, color=_INK, linewidth=width + 0.6, alpha=0.4)  # pale lines need an edge
        ax.plot(signature, color=color, linewidth=width, markersize=3 * width, **line)
    places = range(0, len(numbers), ceil_div(len(numbers), _MOST_TICKS))
    ticks = [_caption(numbers[place], names[place]) for place in places]
    slant = {"rotation": 30, "ha": "right"} if len(ticks) * max(map(len, ticks)) > 80 else {}
    ax.set_xticks(places, ticks, parse_math=False, **slant)
    ax.set(xlabel="band", ylabel="mean value")


def draw_key(
    ax: Any, labels: Sequence[int], names: Sequence[str] | None, colors: HostArray
) -> None:
    """Beside the axes, if the classes have names and are few."""
    if not names or len(names) > _MOST_NAMED:
        return
    swatches = [Patch(facecolor=color, edgecolor=_INK, linewidth=0.5) for color in colors / 255]
    captions = list(map(_caption, labels, names))
    place = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    for text in ax.legend(swatches, captions, frameon=False, fontsize="small", **place).texts:
        text.set_parse_math(False)


def _caption(number: int, name: str) -> str:
    """The number alone where Matplotlib would garble the name. The page's tables have it."""
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    for letter in name:
        if not font.get_char_index(ord(letter)) or unicodedata.bidirectional(letter) in ("R", "AL"):
            return str(number)
    short = name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"
    return f"{number} {short}".strip()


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

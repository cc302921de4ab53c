"""One self-contained page about a result, made from what the passes already gathered."""

import base64
import io
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure
from matplotlib.image import imsave

from gpuhist import __version__
from gpuhist.core.blocks import HostArray
from gpuhist.engine.scans.arrays import ArrayScan
from gpuhist.io.meaning.validity import Selection
from gpuhist.pipeline import fitting
from gpuhist.report import figures
from gpuhist.results.classes import headings
from gpuhist.results.palette import own_colors, ramp, to_display
from gpuhist.results.result import Result
from gpuhist.solvers.choose_k import LARGEST_K

_TOLD_APART = 16  # levels of red, green or blue


def render(result: Result) -> str:
    model, preview = result.model, result.preview
    histogram = model.histogram
    if histogram is None and preview.valid.any():  # a loaded model: count the preview
        scan = ArrayScan(
            preview.used, preview.valid, Selection(tuple(range(preview.used.shape[2])))
        )
        histogram = fitting.count(scan, model.binning)
    histogram = histogram if histogram and histogram.total else None
    curve = histogram.curve(max(LARGEST_K, min(model.k, 32)), model.space) if histogram else None

    photo = np.broadcast_to(to_display(preview.colors, preview.valid), (*preview.valid.shape, 3))
    colors = own_colors(model)
    template = (resources.files(__package__) / "page.html").read_text(encoding="utf-8")
    rows = result.classes
    page: str = jinja2.Template(template, autoescape=True, undefined=jinja2.StrictUndefined).render(
        result=result,
        model=model,
        title=Path(result.output).name,
        version=__version__,
        rows=rows,
        headings=headings(rows),
        from_preview=model.histogram is None,
        photo=_picture(photo, preview.valid),
        classes=_class_picture(preview.labels, colors),
        contrasted=_look_alike(colors) and _class_picture(preview.labels, ramp(model.k)),
        histogram=_chart(lambda ax: figures.draw_model(ax, model, histogram), 9.6),
        convergence=len(model.history)
        and _chart(lambda ax: figures.draw_convergence(ax, model.history)),
        curve=curve is not None and _chart(lambda ax: figures.draw_curve(ax, curve, model.k)),
    )
    return page


def _look_alike(colors: HostArray) -> bool:
    """Mean colours may: with `distance`, each class mixes darker and lighter pixels."""
    apart = np.abs(colors[:, None].astype(int) - colors).max(axis=2)
    close = apart[np.triu_indices(len(colors), 1)] < _TOLD_APART
    return bool(close.any()) and not np.array_equal(colors, ramp(len(colors)))


def _class_picture(labels: HostArray, colors: HostArray) -> str:
    return _picture(np.vstack([np.zeros(3, np.uint8), colors])[labels], labels > 0)


def _picture(colors: HostArray, opaque: HostArray) -> str:
    png = io.BytesIO()
    imsave(png, np.dstack([colors, opaque * np.uint8(255)]), format="png", origin="upper")
    return _data_url(png)


def _chart(draw: Callable[[Any], None], width: float = 4.7) -> str:
    figure, png = Figure(figsize=(width, 3.2), layout="constrained"), io.BytesIO()
    ax = figure.add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    draw(ax)
    figure.savefig(png, format="png", dpi=160)
    return _data_url(png)


def _data_url(png: io.BytesIO) -> str:
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()

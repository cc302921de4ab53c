"""One self-contained page about a result, made from what the passes already gathered."""

import base64
import io
from collections.abc import Callable
from importlib import resources

import jinja2
import numpy as np
from matplotlib.figure import Figure
from matplotlib.image import imsave

from gpuhist._version import __version__
from gpuhist.core.blocks import HostArray
from gpuhist.report import figures


def render(**values: object) -> str:
    """page.html, which may also call this module's functions and `figures`."""
    text = (resources.files(__package__) / "page.html").read_text(encoding="utf-8")
    template = jinja2.Template(text, autoescape=True, undefined=jinja2.StrictUndefined)
    helpers = {"picture": _picture, "class_picture": _class_picture, "chart": _chart}
    page: str = template.render(version=__version__, figures=figures, **helpers, **values)
    return page


def _class_picture(labels: HostArray, colors: HostArray) -> str:
    return _picture(np.vstack([np.zeros(3, np.uint8), colors])[labels], labels > 0)


def _picture(colors: HostArray, opaque: HostArray) -> str:
    png = io.BytesIO()
    imsave(png, np.dstack([colors, opaque * np.uint8(255)]), format="png", origin="upper")
    return _data_url(png)


def _chart(draw: Callable[..., None], *values: object, width: float = 4.7) -> str:
    figure, png = Figure(figsize=(width, 3.2), layout="constrained"), io.BytesIO()
    ax = figure.add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    draw(ax, *values)
    figure.savefig(png, format="png", dpi=160)
    return _data_url(png)


def _data_url(png: io.BytesIO) -> str:
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()

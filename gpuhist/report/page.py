"""One self-contained page about a result, made from what the passes already gathered."""

import io
from collections.abc import Callable, Sequence
from importlib import resources
from typing import Any

import jinja2
from matplotlib.figure import Figure

from gpuhist._version import __version__
from gpuhist.report import figures, pictures


def render(**values: object) -> str:
    """page.html, which may also call `chart`, `figures` and `pictures`."""
    text = (resources.files(__package__) / "page.html").read_text(encoding="utf-8")
    template = jinja2.Template(text, autoescape=True, undefined=jinja2.StrictUndefined)
    helpers = {"chart": _chart, "figures": figures, "pictures": pictures}
    page: str = template.render(version=__version__, **helpers, **values)
    return page


def _chart(
    draw: Callable[..., None], *values: object, width: float = 4.7, key: Sequence[Any] = ()
) -> str:
    """`key` has the classes' numbers, names and colours."""
    figure, png = Figure(figsize=(width, 3.2), layout="constrained"), io.BytesIO()
    ax = figure.add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    draw(ax, *values)
    if key:
        figures.draw_key(ax, *key)
    figure.savefig(png, format="png", dpi=160)
    return pictures.data_url(png, "png")

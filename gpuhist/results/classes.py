"""The table of classes, for pages and spreadsheets."""

import csv
import html
import io
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuhist.core.blocks import HostArray


class ClassRow(NamedTuple):
    label: int
    color: str
    center: tuple[float, ...]
    upper: float | None  # the greatest value in the class, if it is ordered and not the last
    pixels: int
    share: float
    area: float | None  # square metres
    name: str | None = None

    @property
    def shown(self) -> dict[str, str]:
        """By heading, and rounded for reading."""
        center = ", ".join(
            f"{value:.{4 if len(self.center) > 1 else 6}g}" for value in self.center[:6]
        )
        center += ", ..." * (len(self.center) > 6)
        return {
            "Name": self.name or "",
            "Centre": center,
            "Up to": "" if self.upper is None else f"{self.upper:.6g}",
            "Pixels": f"{self.pixels:,}",
            "Share": f"{self.share:.1%}",
            "Area": _area(self.area),
        }


def class_rows(
    labels: Sequence[int],
    names: Sequence[str] | None,
    colors: HostArray,
    centers: HostArray,
    uppers: Sequence[float | None],
    counts: HostArray,
    areas: Sequence[float] | None,
) -> list[ClassRow]:
    unknown: Sequence[Any] = (None,) * len(labels)
    columns = labels, names or unknown, colors, centers, uppers, counts.tolist(), areas or unknown
    return [
        ClassRow(
            label=label,
            name=name,
            color=f"#{bytes(color.tolist()).hex()}",
            center=tuple(np.atleast_1d(center).tolist()),
            upper=upper,
            pixels=pixels,
            share=pixels / max(1, int(counts.sum())),
            area=area,
        )
        for label, name, color, center, upper, pixels, area in zip(*columns, strict=True)
    ]


def headings(rows: Sequence[ClassRow]) -> list[str]:
    return [name for name in rows[0].shown if any(row.shown[name] for row in rows)]


def as_html(caption: str, rows: Sequence[ClassRow]) -> str:
    names = headings(rows)
    lines = [f"<table><caption>{html.escape(caption)}</caption>"]
    lines.append(
        "<tr>" + "".join(f"<th>{name}</th>" for name in ("Class", "Colour", *names)) + "</tr>"
    )
    for row in rows:
        swatch = f'<span style="background:{row.color};padding:0 .7em;margin-right:.5em"></span>'
        cells = row.label, swatch + row.color, *(html.escape(row.shown[name]) for name in names)
        lines.append("<tr>" + "".join(f"<td>{cell}</td>" for cell in cells) + "</tr>")
    return "\n".join([*lines, "</table>"])


def as_csv(rows: Sequence[ClassRow]) -> bytes:
    bands = len(rows[0].center)
    centers = ["center"] if bands == 1 else [f"center_{band + 1}" for band in range(bands)]
    header = ["class", "name", "color", "pixels", "share", "area_m2", "upper_threshold", *centers]
    body = ([r.label, r.name, r.color, r.pixels, r.share, r.area, r.upper, *r.center] for r in rows)
    return spreadsheet([header, *body])


def spreadsheet(rows: Iterable[Iterable[object]]) -> bytes:
    """CSV in which text that a spreadsheet would run as a formula stays text."""

    def inert(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

    text = io.StringIO()
    csv.writer(text).writerows(map(inert, row) for row in rows)
    content = text.getvalue()
    # Excel needs the mark to read other scripts as UTF-8.
    return content.encode("utf-8" if content.isascii() else "utf-8-sig", "backslashreplace")


def _area(square_metres: float | None) -> str:
    if square_metres is None:
        return ""
    if square_metres >= 1e7:
        return f"{square_metres / 1e6:,.2f} km²"
    return f"{square_metres:,.{0 if square_metres >= 100 else 2}f} m²"

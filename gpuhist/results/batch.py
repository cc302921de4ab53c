"""What `batch` returns, and its summary."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np

from gpuhist.results.classes import ClassRow, spreadsheet
from gpuhist.results.model import Model

SUMMARY = "summary.csv"
COLUMNS = ("input", "output", "status", "error", "method", "k", "thresholds")


@dataclass(frozen=True)
class BatchRow:
    """What became of one image. `counts` are each class's pixels, and `areas` its square metres."""

    input: str
    output: str
    status: Literal["done", "skipped", "failed"]
    error: str | None = None
    method: str | None = None
    k: int | None = None
    device: str | None = None
    centers: list[Any] | None = None
    thresholds: list[float] | None = None
    counts: list[int] | None = None
    areas: list[float] | None = None


@dataclass(frozen=True)
class BatchResult:
    """A row for each image, in order, and the model if all share one."""

    rows: list[BatchRow]
    model: Model | None
    summary: str

    @property
    def failed(self) -> list[BatchRow]:
        return [row for row in self.rows if row.status == "failed"]

    @property
    def classes(self) -> list[ClassRow] | None:
        """Each class's pixels, share and area in all the maps, if one model made them."""
        counts = self._totals("counts")
        if self.model is None or counts is None:
            return None
        return self.model._rows(np.array(counts), self._totals("areas"))

    def to_dict(self) -> dict[str, Any]:
        """What the images have in common, or None where they differ; their total counts; each."""
        made = [row for row in self.rows if row.counts]

        def common(name: str) -> Any:
            values = [getattr(row, name) for row in made]
            return values[0] if values and values.count(values[0]) == len(values) else None

        shared = {name: common(name) for name in ("method", "k", "centers", "thresholds")}
        found = self.model._summary() if self.model else {}
        return {
            **shared,
            "device": "+".join(sorted({row.device for row in made if row.device})) or None,
            **{name: found.get(name) for name in ("labels", "names")},
            **{name: self._totals(name) if shared["k"] else None for name in ("counts", "areas")},
            "summary": self.summary,
            "images": [asdict(row) for row in self.rows],
        }

    def _totals(self, name: str) -> list[Any] | None:
        lists = [getattr(row, name) for row in self.rows if row.counts]
        return list(map(sum, zip(*lists, strict=True))) if lists and all(lists) else None


def as_csv(rows: Sequence[BatchRow], model: Model | None) -> bytes:
    labels = model.labels if model else range(1, max(row.k or 0 for row in rows) + 1)
    headings = {"counts": "class_{}"}
    if any(row.areas for row in rows):
        headings["areas"] = "area_m2_{}"
    table: list[list[object]] = [
        [*COLUMNS, *(heading.format(label) for heading in headings.values() for label in labels)]
    ]
    for row in rows:
        thresholds = json.dumps(row.thresholds) if row.thresholds else None
        cells = [*(getattr(row, name) for name in COLUMNS[:-1]), thresholds]
        for values in (getattr(row, name) or [] for name in headings):
            cells += values + [None] * (len(labels) - len(values))
        table.append(cells)
    return spreadsheet(table)

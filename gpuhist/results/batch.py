"""What `batch` returns, and its summary."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from gpuhist.results.classes import spreadsheet
from gpuhist.results.model import Model

SUMMARY = "summary.csv"
COLUMNS = ("input", "output", "status", "error", "method", "k", "thresholds")


@dataclass(frozen=True)
class BatchRow:
    """What became of one image. `counts` are the pixels of classes 1 to k."""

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


@dataclass(frozen=True)
class BatchResult:
    """A row for each image, in order, and the model if all share one."""

    rows: list[BatchRow]
    model: Model | None
    summary: str

    @property
    def failed(self) -> list[BatchRow]:
        return [row for row in self.rows if row.status == "failed"]

    def to_dict(self) -> dict[str, Any]:
        """What the images have in common, or None where they differ; their total counts; each."""
        made = [row for row in self.rows if row.counts]

        def common(name: str) -> Any:
            values = [getattr(row, name) for row in made]
            return values[0] if values and values.count(values[0]) == len(values) else None

        shared = {name: common(name) for name in ("method", "k", "centers", "thresholds")}
        counts = [sum(c) for c in zip(*(row.counts or () for row in made), strict=False)]
        return {
            **shared,
            "device": "+".join(sorted({row.device for row in made if row.device})) or None,
            "counts": counts if shared["k"] else None,
            "summary": self.summary,
            "images": [asdict(row) for row in self.rows],
        }


def as_csv(rows: Sequence[BatchRow]) -> bytes:
    classes = max(row.k or 0 for row in rows)
    table: list[list[object]] = [[*COLUMNS, *(f"class_{label + 1}" for label in range(classes))]]
    for row in rows:
        thresholds = row.thresholds and json.dumps(row.thresholds)
        counts = [*(row.counts or ()), *[None] * (classes - (row.k or 0))]
        table.append(
            [
                row.input,
                row.output,
                row.status,
                row.error,
                row.method,
                row.k,
                thresholds or None,
                *counts,
            ]
        )
    return spreadsheet(table)

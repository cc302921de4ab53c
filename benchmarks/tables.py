"""Results, as Markdown and as JSON."""

import json
import os
import platform
from pathlib import Path
from typing import NamedTuple

import gpuhist


class Table(NamedTuple):
    title: str
    rows: list[dict]

    def markdown(self):
        columns = list(dict.fromkeys(name for row in self.rows for name in row))
        cells = [[_shown(row.get(name, "")) for name in columns] for row in self.rows]
        lines = [columns, ["---"] * len(columns), *cells]
        return f"### {self.title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _shown(value):
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:#.3g}".rstrip(".")
    return f"{value:,}" if isinstance(value, int) else value


def publish(tables, path=None, **about):
    """Print each table once it is measured, and keep the JSON at `path` up to date."""
    about = {
        "gpuhist": gpuhist.__version__,
        "python": platform.python_version(),
        "cores": len(os.sched_getaffinity(0)),
        **about,
    }
    print(", ".join(f"{name} {value}" for name, value in about.items()), end="\n\n")
    measured = {}
    for table in tables:
        print(table.markdown(), flush=True)
        measured[table.title] = table.rows
        if path:
            Path(path).write_text(json.dumps({**about, "tables": measured}, indent=1, default=str))

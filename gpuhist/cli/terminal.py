"""What the command shows. Progress, tables and messages go to standard error."""

import json
import logging
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from gpuhist.cli.spelling import respelled
from gpuhist.errors import Notice

if TYPE_CHECKING:
    from rich.console import Console

    from gpuhist.engine.runners.base import Progress
    from gpuhist.results.classes import ClassRow

_log = logging.getLogger("gpuhist")
# Control codes, line separators, marks that reorder text, and bytes that are not UTF-8.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


@cache
def _console() -> "Console":
    from rich.console import Console

    # File names are text, not markup.
    return Console(stderr=True, markup=False, highlight=False, emoji=False)


def printable(text: str) -> str:
    """With what a terminal would act on spelled out, since names come from anywhere."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def say(message: str, style: str | None = None) -> None:
    """Show one line, with its options as they are typed here."""
    _console().print(printable(respelled(message)), style=style, soft_wrap=True)


def print_json(content: Any) -> None:
    print(json.dumps(content, allow_nan=False))


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage(), style="dim")


def show_messages() -> None:
    """Show notices as plain notes, and what gpuhist logs as it is."""
    usual = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
        if issubclass(category, Notice):
            say(f"Note: {message}", style="yellow")
        else:
            usual(printable(str(message)), category, *where, **more)

    warnings.showwarning = show
    _log.addHandler(_Handler())
    _log.setLevel(logging.INFO)


@contextmanager
def progress_bars(quiet: bool) -> Iterator["Progress | None"]:
    if quiet:
        _log.setLevel(logging.WARNING)
    if quiet or not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.text import Text

    class Rate(progress.ProgressColumn):
        def render(self, task: progress.Task) -> Text:
            rate = task.completed / (task.finished_time or task.elapsed or 1)
            return Text(
                f"{rate:,.1f} /s" if task.description == "Images" else f"{rate / 1e6:,.0f} Mpx/s"
            )

    columns = "{task.description}", progress.BarColumn(), progress.TaskProgressColumn(), Rate()
    left = progress.TimeRemainingColumn(elapsed_when_finished=True)
    with progress.Progress(*columns, left, console=_console(), refresh_per_second=5) as bars:

        def start(title: str, total: int) -> Callable[[int], None]:
            task = bars.add_task(title, total=total)
            return lambda done: bars.advance(task, done)

        yield start


def show_classes(rows: Sequence["ClassRow"]) -> None:
    from rich.table import Column, Table
    from rich.text import Text

    from gpuhist.results.classes import headings

    names = headings(rows)
    table = Table(
        *(Column(name, justify="right") for name in ("Class", "Colour", *names)), box=None
    )
    for row in rows:
        swatch = Text.assemble(("  ", f"on {row.color}"), f" {row.color}")
        cells = (printable(row.shown.get(name, "")) for name in names)
        table.add_row(str(row.label), swatch, *cells)
    _console().print(table)

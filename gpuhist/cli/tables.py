"""Tables that are a command's answer, and so go to standard output."""

from collections.abc import Iterable, Sequence

from gpuhist.cli.terminal import printable


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Whole, however narrow the terminal is: a cut number would mislead."""
    lines = [list(map(printable, row)) for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.rjust, line, widths)).rstrip())

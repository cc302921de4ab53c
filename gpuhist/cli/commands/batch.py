"""gpuhist batch"""

from collections import Counter
from dataclasses import replace
from typing import Any

from rich_click import option

import gpuhist
from gpuhist.cli.app import command, inputs_argument, json_option, output_option, quiet_option
from gpuhist.cli.spelling import respelled
from gpuhist.cli.terminal import print_json, progress_bars, say, show_classes
from gpuhist.core.locations import absolute
from gpuhist.core.settings import FitOptions


@command(
    "batch photos/ -o maps/ -k 4",
    "batch tiles/ -o maps/ -k 5 --shared-model",
    "batch tiles/ -o maps/ --model model.json",
    options=[
        "k",
        "smooth",
        "min_area",
        "model",
        "shared_model",
        "format",
        "overwrite",
        *FitOptions.__annotations__,
    ],
)
@inputs_argument
@output_option("The folder for the maps and summary.csv.")
@option("--stats", metavar="CSV", help="Write the totals of one model's classes.")
@json_option
@quiet_option
def batch(
    inputs: tuple[str, ...],
    output: str,
    stats: str | None,
    as_json: bool,
    quiet: bool,
    **options: Any,
) -> None:
    """Write a map for each image. A rerun skips what is done."""
    from gpuhist.api.commands import check_batch_totals
    from gpuhist.io.storage.staging import save_bytes
    from gpuhist.results import classes
    from gpuhist.results.batch import SUMMARY, as_csv

    if stats:
        check_batch_totals(stats, output, inputs, options)
    with progress_bars(quiet) as progress:
        result = gpuhist.batch(inputs, output, progress=progress, **options)
    rows = [replace(row, error=row.error and respelled(row.error)) for row in result.rows]
    if rows != result.rows:
        result = replace(result, rows=rows)
        save_bytes(f"{absolute(output)}/{SUMMARY}", as_csv(rows, result.model))
    if stats and result.classes:
        save_bytes(stats, classes.as_csv(result.classes))
    for row in result.failed:
        say(f"Failed: {row.input}: {row.error}", style="red")
    if as_json:
        print_json(result.to_dict())
    elif not quiet:
        if result.classes:
            show_classes(result.classes)
        statuses = Counter(row.status for row in result.rows)
        say(
            ", ".join(f"{n:,} {status}" for status, n in statuses.items())
            + f"; see {result.summary}"
        )
    raise SystemExit(1 if result.failed else 0)

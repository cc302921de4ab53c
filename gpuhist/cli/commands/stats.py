"""gpuhist stats"""

import math
from itertools import islice
from typing import Any

from rich_click import argument

from gpuhist.cli.app import command, json_option, output_option, quiet_option
from gpuhist.cli.tables import show_table
from gpuhist.cli.terminal import print_json, progress_bars, say
from gpuhist.core.locations import shown

_ROWS_SHOWN = 20


@command(
    "stats classes.tif",
    "stats classes.tif --zones parcels.gpkg -o areas.csv",
    options=["zones", "within", "memory", "scheduler", "overwrite"],
)
@argument("source", metavar="MAP", help="One band of classes.")
@output_option("The table: .csv or .gpkg.", required=False)
@json_option
@quiet_option
def stats(source: str, output: str | None, as_json: bool, quiet: bool, **options: Any) -> None:
    """Count each class's pixels and area, in a whole map or in each zone."""
    from gpuhist.api.zones import stats

    with progress_bars(quiet) as progress:
        table = stats(source, output, progress=progress, **options)
    if as_json:
        rows = [dict(zip(table.columns, map(_plain, row), strict=True)) for row in table.rows()]
        print_json({"output": output and shown(output), "rows": rows})
    elif output and not quiet:
        say(f"Wrote {shown(output)}: {len(table):,} rows.")
    elif not quiet:
        show_table(table.columns, map(_for_reading, islice(table.rows(), _ROWS_SHOWN)))
        if len(table) > _ROWS_SHOWN:
            say(f"{len(table) - _ROWS_SHOWN:,} more rows; write them all with -o table.csv")


def _plain(value: object) -> object:
    """As JSON can hold it: it has no dates, and no NaN."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, int | str | None) else str(value)


def _for_reading(row: tuple[Any, ...]) -> list[str]:
    *labels, pixels, share, area = row
    words = ["" if label is None else str(label) for label in labels]
    return [*words, f"{pixels:,}", f"{share:.1%}", "" if area is None else f"{area:,.2f}"]

"""gpuhist polygons"""

from typing import Annotated, Any

from typer import Argument

from gpuhist.cli.app import AsJson, Quiet, command, output_option
from gpuhist.cli.terminal import print_json, progress_bars, say


@command("polygons classes.tif -o classes.gpkg", options=["memory", "scheduler", "overwrite"])
def polygons(
    maps: Annotated[list[str], Argument(metavar="MAP", help="A class map, or the files of one.")],
    output: Annotated[str, output_option("The polygons: .gpkg, .fgb or .geojson.")],
    as_json: AsJson = False,
    quiet: Quiet = False,
    **options: Any,
) -> None:
    """Write each patch of a class map as a polygon."""
    from gpuhist.api import patches

    with progress_bars(quiet) as progress:
        made = patches.polygons(maps, output, progress=progress, **options)
    if as_json:
        print_json(made)
    elif not quiet:
        count = sum(made["polygons"])
        say(f"Wrote {made['output']}: {count:,} polygon{'' if count == 1 else 's'}.")

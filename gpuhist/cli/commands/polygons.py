"""gpuhist polygons"""

from typing import Any

from gpuhist.cli.app import command, json_option, maps_argument, output_option, quiet_option
from gpuhist.cli.terminal import print_json, progress_bars, say


@command("polygons classes.tif -o classes.gpkg", options=["memory", "scheduler", "overwrite"])
@maps_argument
@output_option("The polygons: .gpkg, .fgb or .geojson.")
@json_option
@quiet_option
def polygons(
    maps: tuple[str, ...], output: str, as_json: bool, quiet: bool, **options: Any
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

"""gpuhist sieve"""

from typing import Any

from gpuhist.cli.app import command, json_option, maps_argument, output_option, quiet_option
from gpuhist.cli.terminal import print_json, progress_bars, say
from gpuhist.errors import OptionError


@command(
    "sieve classes.tif -o clean.tif --min-area 2m2",
    options=["min_area", "memory", "scheduler", "overwrite"],
)
@maps_argument
@output_option("The sieved map: .tif, .zarr or .png.")
@json_option
@quiet_option
def sieve(maps: tuple[str, ...], output: str, as_json: bool, quiet: bool, **options: Any) -> None:
    """Merge the small patches of a class map into their neighbours."""
    if "min_area" not in options:
        raise OptionError("sieve needs the least area of a patch, as in `min_area='2m2'`")
    from gpuhist.api import patches

    with progress_bars(quiet) as progress:
        made = patches.sieve(maps, output, progress=progress, **options)
    if as_json:
        print_json(made)
    elif not quiet:
        say(f"Wrote {made['output']}: {sum(made['counts']):,} pixels, sieved.")

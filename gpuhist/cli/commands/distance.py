"""gpuhist distance"""

from typing import Any

import gpuhist
from gpuhist.cli.app import command, inputs_argument, json_option, output_option, quiet_option
from gpuhist.cli.terminal import print_json, progress_bars, say
from gpuhist.core.settings import ReadOptions


@command(
    "distance ortho.tif -o distance.tif",
    options=["clip", "overwrite", *ReadOptions.__annotations__],
)
@inputs_argument
@output_option("The distance map: .tif, .zarr or .png.")
@json_option
@quiet_option
def distance(
    inputs: tuple[str, ...], output: str, as_json: bool, quiet: bool, **options: Any
) -> None:
    """Write each pixel's distance from the mean colour, as levels 0 to 255."""
    with progress_bars(quiet) as progress:
        made = gpuhist.distance_file(inputs, output, progress=progress, **options)
    if as_json:
        print_json(dict.fromkeys(("k", "centers", "thresholds", "counts")) | made)
    elif not quiet:
        low, high = made["range"]
        say(f"Wrote {made['output']}: distances from {low:.4g} to {high:.4g}, on {made['device']}.")

"""gpuhist distance"""

from typing import Annotated, Any

import gpuhist
from gpuhist.cli.app import AsJson, Inputs, Quiet, command, output_option
from gpuhist.cli.terminal import print_json, progress_bars, say
from gpuhist.core.settings import ReadOptions


@command(
    "distance ortho.tif -o distance.tif",
    options=["clip", "overwrite", *ReadOptions.__annotations__],
)
def distance(
    inputs: Inputs,
    output: Annotated[str, output_option("The distance map: .tif, .zarr or .png.")],
    as_json: AsJson = False,
    quiet: Quiet = False,
    **options: Any,
) -> None:
    """Write each pixel's distance from the mean colour, as levels 0 to 255."""
    with progress_bars(quiet) as progress:
        made = gpuhist.distance_file(inputs, output, progress=progress, **options)
    if as_json:
        print_json(dict.fromkeys(("k", "centers", "thresholds", "counts")) | made)
    elif not quiet:
        low, high = made["range"]
        say(f"Wrote {made['output']}: distances from {low:.4g} to {high:.4g}, on {made['device']}.")

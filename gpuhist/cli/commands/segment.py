"""gpuhist segment"""

from dataclasses import replace
from typing import Any

from rich_click import option

from gpuhist.cli.app import command, inputs_argument, json_option, output_option, quiet_option
from gpuhist.cli.spelling import respelled
from gpuhist.cli.terminal import print_json, progress_bars, say, show_classes
from gpuhist.core.settings import FitOptions
from gpuhist.errors import require_extra


@command(
    "segment ortho.tif -o classes.tif -k 5 --smooth 3 --report report.html",
    "segment ortho.tif -o cover.tif --train samples.gpkg --min-area 2m2 --polygons cover.gpkg",
    "segment drone.tif -o cover.tif --method exg --thresholds 0.1 --stats cover.csv",
    "segment scene/ --stack --mask clouds.tif --mask-values 3,8,9 -o classes.tif",
    "segment tiles/ -o classes.zarr --scheduler tcp://head:8786",
    options=[
        *("k", "smooth", "min_area", "zones", "model", "overwrite", "resume"),
        *FitOptions.__annotations__,
    ],
)
@inputs_argument
@output_option("The class map: .tif, .zarr or .png.")
@option("--report", metavar="HTML", help="Write a page to look at.")
@option("--stats", metavar="CSV", help="Write the table of classes, or of --zones.")
@option("--polygons", metavar="GPKG", help="Write polygons too.")
@json_option
@quiet_option
def segment(
    inputs: tuple[str, ...],
    output: str,
    report: str | None,
    stats: str | None,
    polygons: str | None,
    as_json: bool,
    quiet: bool,
    **options: Any,
) -> None:
    """Write the class map of one mosaic, however many files it is in."""
    from gpuhist.api.commands import check_extras, check_side_outputs, segment_with_extras

    if report:
        require_extra("report", "--report", "matplotlib", "jinja2")
    check_side_outputs([report, stats, polygons], inputs, options, main=output)
    check_extras(inputs, stats, polygons, options)
    with progress_bars(quiet) as progress:
        result = segment_with_extras(
            inputs, output, stats=stats, polygons=polygons, progress=progress, **options
        )
    result = replace(result, notes=tuple(map(respelled, result.notes)))
    if report:
        result.report(report)
    if as_json:
        print_json(result.to_dict())
    elif not quiet:
        show_classes(result.classes)
        found = f"{result.model.k} classes by {result.model.method} of {result._bands_shown}"
        say(f"Wrote {result.output}: {found}, on {result.device}.")

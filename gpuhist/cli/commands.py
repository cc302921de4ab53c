"""The commands."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer import Argument, Option

import gpuhist
from gpuhist.cli.options import (
    AsJson,
    Inputs,
    Overwrite,
    Quiet,
    SavedModel,
    Smooth,
    number,
    with_options,
)
from gpuhist.cli.terminal import print_json, progress_bars, say, show_classes
from gpuhist.errors import OptionError, require_extra

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _examples(*commands: str) -> str:
    return "\n\n".join(["Examples:", *(f"gpuhist {command}" for command in commands)])


def _output(text: str) -> Any:
    return Option("--output", "-o", metavar="PATH", help=text)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"gpuhist {gpuhist.__version__}")
        raise typer.Exit


@app.callback(
    epilog=_examples("sample sample.tif", "segment sample.tif -o classes.tif -k 5 --smooth 3")
)
def overview(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Class maps of orthophoto mosaics, by k-means over their histogram."""


@app.command(
    epilog=_examples(
        "segment ortho.tif -o classes.tif -k 5 --smooth 3 --report report.html",
        "segment drone.tif -o cover.tif --method exg --thresholds 0.1 --stats cover.csv",
        "segment scene/ --stack --mask clouds.tif --mask-values 3,8,9 -o classes.tif",
        "segment tiles/ -o classes.zarr --scheduler tcp://head:8786",
    )
)
@with_options("Classes", "Pixels", "Resources")
def segment(
    inputs: Inputs,
    output: Annotated[str, _output("The class map: .tif, .zarr or .png.")],
    smooth: Smooth = None,
    model: SavedModel = None,
    report: Annotated[str | None, Option(metavar="HTML", help="Write a page to look at.")] = None,
    stats: Annotated[str | None, Option(metavar="CSV", help="Write the table of classes.")] = None,
    resume: Annotated[bool, Option("--resume", help="Continue an interrupted Zarr job.")] = False,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    quiet: Quiet = False,
    **options: Any,
) -> None:
    """Write the class map of one mosaic, however many files it is in."""
    if report:
        require_extra("report", "--report", "matplotlib", "jinja2")
    _check_side_outputs([report, stats], [*inputs, *filter(None, [model])], overwrite, output)
    with progress_bars(quiet) as progress:
        options |= {"model": model, "overwrite": overwrite, "resume": resume, "progress": progress}
        result = gpuhist.segment_file(inputs, output, smooth=smooth, **options)
    if report:
        result.report(report)
    if stats:
        result.save_stats(stats)
        if result.pixel_area.square_metres is None:
            say(f"Note: {result.pixel_area.note}", style="yellow")
    if as_json:
        print_json(result.to_dict())
    elif not quiet:
        from gpuhist.results.classes import class_rows

        show_classes(class_rows(result.model, result.counts))
        found = f"{result.model.k} classes by {result.model.method} of {result.bands_shown}"
        say(f"Wrote {result.output}: {found}, on {result.device}.")


@app.command(
    epilog=_examples(
        "batch photos/ -o maps/ -k 4",
        "batch tiles/ -o maps/ -k 5 --shared-model",
        "batch tiles/ -o maps/ --model model.json",
    )
)
@with_options("Classes", "Pixels", "Resources")
def batch(
    inputs: Inputs,
    output: Annotated[str, _output("The folder for the maps and summary.csv.")],
    smooth: Smooth = None,
    model: SavedModel = None,
    shared_model: Annotated[bool, Option("--shared-model", help="Fit one model on all.")] = False,
    format: Annotated[str, Option(metavar="tif|zarr|png", help="The maps' format.")] = "tif",
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    quiet: Quiet = False,
    **options: Any,
) -> None:
    """Write a map for each image. A rerun skips what is done."""
    with progress_bars(quiet) as progress:
        options |= {"model": model, "shared_model": shared_model, "overwrite": overwrite}
        result = gpuhist.batch(
            inputs, output, smooth=smooth, format=format, progress=progress, **options
        )
    for row in result.failed:
        say(f"Failed: {row.input}: {row.error}", style="red")
    if as_json:
        print_json(result.to_dict())
    elif not quiet:
        statuses = Counter(row.status for row in result.rows)
        say(
            ", ".join(f"{n:,} {status}" for status, n in statuses.items())
            + f"; see {result.summary}"
        )
    raise typer.Exit(1 if result.failed else 0)


@app.command(
    epilog=_examples("fit ortho.tif -o model.json -k 5", "fit dsm.tif -o model.json -k auto")
)
@with_options("Classes", "Pixels", "Resources")
def fit(
    inputs: Inputs,
    output: Annotated[str, _output("The model, as JSON.")],
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    quiet: Quiet = False,
    **options: Any,
) -> None:
    """Fit a model, for segment --model and batch --model."""
    from gpuhist.core.locations import shown, suffix
    from gpuhist.core.settings import FitOptions, check
    from gpuhist.io.metadata import MAP_SUFFIXES
    from gpuhist.io.read.kinds import saved_histogram
    from gpuhist.pipeline.job import counting, fit_stored
    from gpuhist.results.classes import class_rows
    from gpuhist.results.result import summary

    k = options.pop("k", None)
    settings = check(options, FitOptions, k=k)
    if suffix(output) in MAP_SUFFIXES:
        raise OptionError("fit writes a model, such as model.json; for a map, use segment")
    _check_side_outputs([output], inputs, overwrite)
    if saved := saved_histogram(inputs):
        model, device = gpuhist.fit(saved, k, **options), "cpu"
    else:
        with progress_bars(quiet) as progress, counting(inputs, settings, None, progress) as scan:
            model, device = fit_stored(scan, settings), scan.device
    model.save(output)
    if as_json:
        print_json(summary(model, model.sizes, device))
    elif not quiet:
        show_classes(class_rows(model, model.sizes))
        say(f"Wrote {shown(output)}: {model.k} classes by {model.method}, on {device}.")


@app.command(epilog=_examples("distance ortho.tif -o distance.tif"))
@with_options("Pixels", "Resources")
def distance(
    inputs: Inputs,
    output: Annotated[str, _output("The distance map: .tif, .zarr or .png.")],
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    quiet: Quiet = False,
    **options: Any,
) -> None:
    """Write each pixel's distance from the mean colour, as levels 0 to 255."""
    with progress_bars(quiet) as progress:
        made = gpuhist.distance_file(
            inputs, output, overwrite=overwrite, progress=progress, **options
        )
    if as_json:
        print_json(dict.fromkeys(("k", "centers", "thresholds", "counts")) | made)
    elif not quiet:
        low, high = made["range"]
        say(f"Wrote {made['output']}: distances from {low:.4g} to {high:.4g}, on {made['device']}.")


@app.command(
    epilog=_examples("evaluate classes.tif truth.png --ignore '#9b9b9b' --ignore '#000000'")
)
def evaluate(
    labels: Annotated[str, Argument(help="The class map.")],
    truth: Annotated[str, Argument(help="Class numbers or colours, of the same size.")],
    ignore: Annotated[
        list[str] | None,
        Option(metavar="VALUE|#RRGGBB", help="True values to leave out; repeat it, or use commas."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Score a class map against the truth."""
    words = [word.strip() for listed in ignore or () for word in listed.split(",")]
    try:
        ignored = [word if word.startswith("#") else number(word) for word in words]
    except ValueError:
        raise OptionError(f"--ignore takes numbers or #rrggbb colours, not {ignore}") from None
    scores = gpuhist.evaluate(labels, truth, ignore=ignored)
    found = {name: getattr(scores, name) for name in ("psnr", "ari", "nmi", "accuracy", "mean_iou")}
    if as_json:
        finite = {name: value if math.isfinite(value) else None for name, value in found.items()}
        print_json({**finite, "pixels": scores.pixels})
    else:
        print(*(f"{name:9} {value:.4f}" for name, value in found.items()), sep="\n")


@app.command(epilog=_examples("sample sample.tif"))
def sample(
    output: Annotated[str, Argument(help="The GeoTIFF to write.")],
    size: Annotated[int, Option(min=16, max=8192, help="Pixels a side.")] = 1024,
    overwrite: Overwrite = False,
) -> None:
    """Write a made-up orthophoto to try gpuhist on."""
    from gpuhist.api.sample import write_sample

    write_sample(output, size, overwrite)


@app.command()
def doctor(as_json: AsJson = False) -> None:
    """Show versions and devices, and why CUDA is or is not in use."""
    from gpuhist.cli.doctor import findings

    found = findings()
    if as_json:
        print_json(found)
    else:
        flat = {**found.pop("versions"), **found, "gpus": ", ".join(found["gpus"]) or "none"}
        print(*(f"{name:12} {value or 'not installed'}" for name, value in flat.items()), sep="\n")


def _check_side_outputs(
    paths: Sequence[str | None], inputs: Sequence[str], overwrite: bool, main: str | None = None
) -> None:
    """Refuse before the work what could not be written after it."""
    from gpuhist.core.locations import absolute
    from gpuhist.io.storage.listing import expand
    from gpuhist.io.storage.staging import check_target

    targets = [absolute(path) for path in paths if path]
    if len({*targets, main and absolute(main)}) <= len(targets):
        raise OptionError("two outputs have the same path; give each its own")
    for target in targets:
        check_target(target, expand(inputs), overwrite)

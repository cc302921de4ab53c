"""gpuhist fit"""

from typing import Annotated, Any

from gpuhist.cli.app import AsJson, Inputs, Quiet, command, output_option
from gpuhist.cli.terminal import print_json, progress_bars, say, show_classes
from gpuhist.core.locations import shown
from gpuhist.core.settings import FitOptions


@command(
    "fit ortho.tif -o model.json -k 5",
    "fit dsm.tif -o model.json -k auto",
    options=["k", "overwrite", *FitOptions.__annotations__],
)
def fit(
    inputs: Inputs,
    output: Annotated[str, output_option("The model, as JSON.")],
    as_json: AsJson = False,
    quiet: Quiet = False,
    **options: Any,
) -> None:
    """Fit a model, for segment --model and batch --model."""
    from gpuhist.api.commands import fit_to_file

    with progress_bars(quiet) as progress:
        model, device = fit_to_file(inputs, output, progress=progress, **options)
    if as_json:
        print_json({**model._summary(), "counts": model.sizes.tolist(), "device": device})
    elif not quiet:
        show_classes(model._rows(model.sizes))
        say(f"Wrote {shown(output)}: {model.k} classes by {model.method}, on {device}.")

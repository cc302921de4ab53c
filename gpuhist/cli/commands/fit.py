"""gpuhist fit"""

from typing import Any

from gpuhist.cli.app import command, inputs_argument, json_option, output_option, quiet_option
from gpuhist.cli.terminal import print_json, progress_bars, say, show_classes
from gpuhist.core.locations import shown
from gpuhist.core.settings import FitOptions


@command(
    "fit ortho.tif -o model.json -k 5",
    "fit dsm.tif -o model.json -k auto",
    options=["k", "overwrite", *FitOptions.__annotations__],
)
@inputs_argument
@output_option("The model, as JSON.")
@json_option
@quiet_option
def fit(inputs: tuple[str, ...], output: str, as_json: bool, quiet: bool, **options: Any) -> None:
    """Fit a model, for segment --model and batch --model."""
    from gpuhist.api.commands import fit_to_file

    with progress_bars(quiet) as progress:
        model, device = fit_to_file(inputs, output, progress=progress, **options)
    if as_json:
        print_json({**model._summary(), "counts": model.sizes.tolist(), "device": device})
    elif not quiet:
        show_classes(model._rows(model.sizes))
        say(f"Wrote {shown(output)}: {model.k} classes by {model.method}, on {device}.")

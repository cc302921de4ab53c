"""gpuhist evaluate"""

import math
from typing import Annotated

from typer import Argument, Option

import gpuhist
from gpuhist.cli.app import AsJson, command
from gpuhist.cli.terminal import print_json
from gpuhist.core.values import read_number
from gpuhist.errors import OptionError


@command("evaluate classes.tif truth.png --ignore '#9b9b9b' --ignore '#000000'")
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
        ignored = [word if word.startswith("#") else read_number(word) for word in words]
    except ValueError:
        raise OptionError(f"--ignore takes numbers or #rrggbb colours, not {ignore}") from None
    scores = gpuhist.evaluate(labels, truth, ignore=ignored)
    found = {name: getattr(scores, name) for name in ("psnr", "ari", "nmi", "accuracy", "mean_iou")}
    if as_json:
        finite = {name: value if math.isfinite(value) else None for name, value in found.items()}
        print_json({**finite, "pixels": scores.pixels})
    else:
        print(*(f"{name:9} {value:.4f}" for name, value in found.items()), sep="\n")

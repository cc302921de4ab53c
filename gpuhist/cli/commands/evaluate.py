"""gpuhist evaluate"""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from rich_click import argument, option

import gpuhist
from gpuhist.cli.app import command, json_option, output_option, quiet_option
from gpuhist.cli.tables import show_table
from gpuhist.cli.terminal import print_json, printable, progress_bars, say
from gpuhist.core.locations import shown
from gpuhist.core.values import read_number

if TYPE_CHECKING:
    from gpuhist.maps.metrics import Scores

_MATCHES = {
    "none": "classes are compared as they are",
    "one": "classes were re-matched one to one, to agree best",
    "many": "each class was re-matched to the true class that it holds most of",
}
_MOST_SHOWN = 30  # classes


@command(
    "evaluate classes.tif reference.gpkg --field cover",
    "evaluate classes.tif truth.png --ignore '#9b9b9b' --ignore '#000000'",
    "evaluate 2026.tif 2020.tif --match none --zones plots.gpkg -o change.csv",
    options=["field", "match", "zones", "within", "memory", "scheduler", "overwrite"],
)
@argument("labels", metavar="MAP", help="The class map.")
@argument("reference", metavar="TRUTH", help="Points, polygons, or a raster of classes or colours.")
@output_option("Each pair of classes: .csv or .gpkg.", required=False)
@option(
    "--ignore",
    multiple=True,
    metavar="VALUE|#RRGGBB",
    help="True values to leave out; repeat it, or use commas.",
)
@json_option
@quiet_option
def evaluate(
    labels: str,
    reference: str,
    output: str | None,
    ignore: tuple[str, ...],
    as_json: bool,
    quiet: bool,
    **options: Any,
) -> None:
    """Score a class map against the truth, or tabulate its change."""
    ignored = [_value(word.strip()) for listed in ignore for word in listed.split(",")]
    with progress_bars(quiet) as progress:
        scores = gpuhist.evaluate(
            labels, reference, output, ignore=ignored, progress=progress, **options
        )
    if as_json:
        print_json(scores.to_dict())
    elif not quiet:
        _show(scores)
        if output:
            say(f"Wrote {shown(output)}.")


def _value(word: str) -> float | str:
    with suppress(ValueError):
        return read_number(word)
    return word


def _show(scores: "Scores") -> None:
    for name in ("psnr", "ari", "nmi", "accuracy", "mean_iou", "kappa"):
        print(f"{name:9} {getattr(scores, name):.4f}")
    print(f"{'match':9} {scores.match}: {_MATCHES[scores.match]}")
    if len(scores.classes) > _MOST_SHOWN:
        say(f"For the table of its {len(scores.classes):,} classes, use -o or --json.")
        return
    if scores.match != "none":
        for label in scores.labels.tolist():
            truth = scores.matched.get(label)
            ours, theirs = (
                scores.label_names.get(label, label),
                scores.truth_names.get(truth, truth),
            )
            print(printable(f"{'':9} {ours} -> {'nothing' if truth is None else theirs}"))

    def share(value: float) -> str:
        return f"{value:.1%}" if value == value else ""

    names = list(map(str, scores.classes))
    rows = [
        [name, *(f"{count:,}" for count in counts), share(found)]
        for name, counts, found in zip(names, scores.matrix, scores.producers_accuracy, strict=True)
    ]
    print()
    users = ["user's", *map(share, scores.users_accuracy), ""]
    show_table(["truth \\ map", *names, "producer's"], [*rows, users])
    if scores.match == "none" and scores.areas_m2 is not None:
        print()
        areas = zip(names, scores.areas_m2, strict=True)
        show_table(["m2", *names], ([name, *(f"{a:,.2f}" for a in row)] for name, row in areas))

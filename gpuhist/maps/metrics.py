"""Agreement between a class map and the truth, from their contingency table."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuhist.core.blocks import HostArray
from gpuhist.errors import OptionError
from gpuhist.maps.tables import Table

Names = Mapping[Any, str]


@dataclass(frozen=True)
class Scores:
    """What `evaluate` found. A point counts as one pixel. For all scores but `psnr`, 1 is perfect.

    Attributes
    ----------
    match, matched : str, dict
        How classes were paired, and the true class of each label that has one.
    classes : list
        The names or numbers of the rows and columns of `matrix`.
    matrix, areas_m2 : array
        Pixels by true class (rows) and matched class (columns), and their areas if known.
    accuracy, kappa, mean_iou : float
        The share of pixels that agree; the same beyond chance; and intersection over union,
        averaged over the true classes.
    users_accuracy, producers_accuracy : array
        The share of each column, and of each row, that is right. NaN where there is none.
    ari, nmi : float
        The adjusted Rand index, and mutual information over the mean of the two entropies.
        They need no matching.
    psnr : float
        Between class numbers, with a peak of 255, in dB.
    table, labels, truths : array
        Pixels by label (rows) and true class (columns) before matching, and the numbers of those.
    label_names, truth_names : dict
        By number, where classes have names.
    pairs : Table
        A row for each true class and label that meet, in each zone if there are zones.
    """

    psnr: float
    ari: float
    nmi: float
    accuracy: float
    mean_iou: float
    table: HostArray
    labels: HostArray
    truths: HostArray
    kappa: float
    match: str
    matched: dict[Any, Any]
    classes: list[Any]
    matrix: HostArray
    areas_m2: HostArray | None
    label_names: Names = field(repr=False)
    truth_names: Names = field(repr=False)
    pairs: Table | None = None

    @property
    def pixels(self) -> int:
        return int(self.table.sum())

    @property
    def users_accuracy(self) -> HostArray:
        return _shares(self.matrix.diagonal(), self.matrix.sum(axis=0))

    @property
    def producers_accuracy(self) -> HostArray:
        return _shares(self.matrix.diagonal(), self.matrix.sum(axis=1))

    def to_dict(self) -> dict[str, Any]:
        """Fit for JSON, with None for what is infinite or undefined."""
        names = ["psnr", "ari", "nmi", "accuracy", "mean_iou", "pixels", "kappa"]
        names += ["users_accuracy", "producers_accuracy", "matrix"]
        values = {name: np.asarray(getattr(self, name)) for name in names}
        return {
            **{name: np.ma.masked_invalid(v).tolist() for name, v in values.items()},
            "classes": self.classes,
            "areas_m2": None if self.areas_m2 is None else self.areas_m2.tolist(),
            "match": self.match,
            "matched": {
                str(label): self.truth_names.get(truth, truth)
                for label, truth in self.matched.items()
            },
        }


def scores(
    table: HostArray,
    labels: HostArray,
    truths: HostArray,
    match: str = "one",
    label_names: Names | None = None,
    truth_names: Names | None = None,
    areas: HostArray | None = None,
) -> Scores:
    """`table` and `areas` are by label and true class."""
    label_names, truth_names = label_names or {}, truth_names or {}
    ours, theirs = labels.tolist(), truths.tolist()
    by_name = bool(label_names and truth_names)
    if match != "none":
        matched = {ours[row]: theirs[column] for row, column in _best_pairs(table, match)}
    elif by_name:
        matched = _same_names(ours, label_names, theirs, truth_names)
    else:
        matched = {label: label for label in ours}

    # A label that has no true class gets a column of its own, and an empty row.
    true_classes = sorted({*theirs, *matched.values()})
    unmatched = [label for label in ours if label not in matched]
    place_of = {truth: place for place, truth in enumerate(true_classes)}
    places = {label: place_of[truth] for label, truth in matched.items()}
    places |= {label: place for place, label in enumerate(unmatched, len(true_classes))}
    rows, columns = [place_of[truth] for truth in theirs], [places[label] for label in ours]
    names = truth_names or (label_names if match == "none" else {})
    classes = [names.get(truth, truth) for truth in true_classes]
    for label in unmatched:
        name = label_names.get(label, label)
        classes.append(name if match == "none" else f"unmatched {name}")

    def square(by_label: HostArray) -> HostArray:
        matrix = np.zeros((len(classes), len(classes)), by_label.dtype)
        np.add.at(matrix, np.ix_(rows, columns), by_label.T)
        return matrix

    matrix, total = square(table), table.sum()
    agreed, true, found = matrix.diagonal(), matrix.sum(axis=1), matrix.sum(axis=0)
    accuracy, by_chance = float(agreed.sum() / total), float((true / total) @ (found / total))
    error = (table * np.subtract.outer(labels, truths).astype(float) ** 2).sum() / total
    entropies = _entropy(table.sum(axis=1)) + _entropy(table.sum(axis=0))
    return Scores(
        psnr=10 * math.log10(255**2 / error) if error else math.inf,
        ari=_adjusted_rand(table),
        nmi=max(0.0, 2 - 2 * _entropy(table) / entropies) if entropies else 1.0,
        accuracy=accuracy,
        mean_iou=float(_shares(agreed, true + found - agreed)[rows].mean()),
        table=table,
        labels=labels,
        truths=truths,
        kappa=(accuracy - by_chance) / (1 - by_chance) if by_chance < 1 else math.nan,
        match=match,
        matched=matched,
        classes=classes,
        matrix=matrix,
        areas_m2=None if areas is None else square(areas),
        label_names=label_names,
        truth_names=truth_names,
    )


def _best_pairs(table: HostArray, match: str) -> list[tuple[int, int]]:
    if match == "many":
        return list(enumerate(table.argmax(axis=1).tolist()))
    from scipy.optimize import linear_sum_assignment

    return list(zip(*linear_sum_assignment(table, maximize=True), strict=True))


def _same_names(
    labels: list[Any], label_names: Names, truths: list[Any], truth_names: Names
) -> dict[Any, Any]:
    """Each side numbers its names in its own way. A class without a name goes by its number."""

    def key(number: Any, names: Names) -> str:
        return names.get(number, str(number)).strip().casefold()

    truth_of = {key(truth, truth_names): truth for truth in (*truth_names, *truths)}
    if not any(key(label, label_names) in truth_of for label in (*label_names, *labels)):
        raise OptionError(
            f"the map's classes ({', '.join(label_names.values())}) and the truth's "
            f"({', '.join(truth_names.values())}) share no name; rename them, or use `match=one`"
        )
    keys = {label: key(label, label_names) for label in labels}
    return {label: truth_of[name] for label, name in keys.items() if name in truth_of}


def _shares(parts: HostArray, wholes: HostArray) -> HostArray:
    with np.errstate(invalid="ignore"):
        return np.asarray(parts / wholes)


def _entropy(counts: HostArray) -> float:
    shares = counts[counts > 0] / counts.sum()
    return float(-(shares * np.log(shares)).sum())


def _adjusted_rand(table: HostArray) -> float:
    def pairs(counts: HostArray) -> int:  # in Python's integers: these pass 2**63
        return sum(math.comb(count, 2) for count in np.ravel(counts).tolist())

    both, everything = pairs(table), pairs(table.sum())
    of_labels, of_truth = pairs(table.sum(axis=1)), pairs(table.sum(axis=0))
    by_chance = of_labels * of_truth
    room = (of_labels + of_truth) * everything - 2 * by_chance
    return 2 * (both * everything - by_chance) / room if room else 1.0

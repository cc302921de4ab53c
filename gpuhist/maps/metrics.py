"""Agreement between a class map and the truth, from their contingency table."""

import math
from dataclasses import dataclass

import numpy as np

from gpuhist.core.blocks import HostArray


@dataclass(frozen=True)
class Scores:
    """All but `psnr` are independent of how classes are numbered, and 1 is perfect.

    psnr      between class numbers, with a peak of 255, in dB
    ari       adjusted Rand index
    nmi       mutual information over the mean of the two entropies
    accuracy  the share of pixels that agree under the best one-to-one matching of classes
    mean_iou  intersection over union under that matching, averaged over the true classes
    table     pixels by label (rows) and true class (columns)
    """

    psnr: float
    ari: float
    nmi: float
    accuracy: float
    mean_iou: float
    table: HostArray
    labels: HostArray
    truths: HostArray

    @property
    def pixels(self) -> int:
        return int(self.table.sum())


def scores(table: HostArray, labels: HostArray, truths: HostArray) -> Scores:
    from scipy.optimize import linear_sum_assignment

    total, per_label, per_truth = table.sum(), table.sum(axis=1), table.sum(axis=0)
    error = (table * np.subtract.outer(labels, truths).astype(float) ** 2).sum() / total
    rows, columns = linear_sum_assignment(table, maximize=True)
    matched = table[rows, columns]
    unions = per_label[rows] + per_truth[columns] - matched
    entropies = _entropy(per_label) + _entropy(per_truth)
    return Scores(
        psnr=10 * math.log10(255**2 / error) if error else math.inf,
        ari=_adjusted_rand(table),
        nmi=max(0.0, 2 - 2 * _entropy(table) / entropies) if entropies else 1.0,
        accuracy=float(matched.sum() / total),
        mean_iou=float((matched / unions).sum() / len(truths)),
        table=table,
        labels=labels,
        truths=truths,
    )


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

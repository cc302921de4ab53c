"""The class with the highest score, under the rule `Scores`."""

import numpy as np

from gpuhist.backends.cpu.jit import Lanes, kernel, lanes
from gpuhist.core.blocks import Array

_RUN = 256


def highest(points: Array, rows: Array, labels: Array) -> None:
    """Give each of the points `(axes, n)` the label of its best row."""
    highest_of(points, rows.astype(np.float64), lanes(rows.shape[1] - 2), labels)


@kernel
def highest_of(points: Array, rows: Array, each_term: Lanes, labels: Array) -> None:
    """All sums are whole numbers below 2**53, so float64 is exact; unlike int64, it vectorises."""
    terms = np.zeros((len(each_term), _RUN))
    best, winners = np.empty(_RUN), np.empty(_RUN)
    for start in range(0, labels.size, _RUN):
        out = labels[start : start + _RUN]
        _fill_terms(points, start, out.size, terms)
        best[:] = -np.inf
        for row in range(len(rows)):
            label, constant = rows[row, 0], rows[row, 1]
            for i in range(_RUN):
                score = constant
                for term in range(len(each_term)):
                    score += rows[row, 2 + term] * terms[term, i]
                wins = score > best[i]
                best[i], winners[i] = (score if wins else best[i]), (label if wins else winners[i])
        for i in range(out.size):
            out[i] = np.int32(winners[i])


@kernel
def _fill_terms(points: Array, start: int, size: int, terms: Array) -> None:
    """The coordinates; then, if there is room, their products."""
    axes = term = len(points)
    for axis in range(axes):
        for i in range(size):
            terms[axis, i] = points[axis, np.uintp(start + i)]
    for axis in range(axes if len(terms) > axes else 0):
        for other in range(axis, axes):
            for i in range(size):
                terms[term, i] = terms[axis, i] * terms[other, i]
            term += 1

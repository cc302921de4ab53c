"""Scoring a map."""

from typing import Any

from gpuhist.maps.evaluation import Ignored, compare
from gpuhist.maps.metrics import Scores


def evaluate(labels: Any, truth: Any, *, ignore: Ignored = None) -> Scores:
    """Score a class map against the truth. Each is an array, or files, of the same size.

    The truth is class numbers or colours, which count from 1 in the order of their hex codes.
    Left out are label 0, nodata, and true values in `ignore`: numbers, "#rrggbb" or (r, g, b).

    >>> evaluate(np.uint8([[1, 1, 2, 2]]), np.uint8([[7, 7, 4, 9]]), ignore=9).ari
    1.0
    """
    return compare(labels, truth, ignore)

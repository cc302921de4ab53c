"""Scoring a map."""

from __future__ import annotations

from gpuhist.core.images import ImageOrFiles
from gpuhist.core.options import checked, documented
from gpuhist.core.values import IGNORED, SOURCE
from gpuhist.maps.evaluation import Ignored, compare
from gpuhist.maps.metrics import Scores


@documented()
def evaluate(labels: ImageOrFiles, truth: ImageOrFiles, *, ignore: Ignored = None) -> Scores:
    """Score a class map against the truth. Label 0 and nodata are left out.

    Parameters
    ----------
    labels : array, path, URL or a list of paths and URLs
        The class map.
    truth : array, path, URL or a list of paths and URLs
        Of the same size: class numbers, or colours, which count from 1 in the order of their
        hex codes.
    ignore : number, "#rrggbb", (r, g, b) or a list of them, optional
        True values to leave out.

    Returns
    -------
    Scores
        `ari`, `nmi`, `accuracy`, `mean_iou`, `psnr`, and the `table` behind them.

    {raises OptionError InputError}

    Examples
    --------
    >>> evaluate(np.uint8([[1, 1, 2, 2]]), np.uint8([[7, 7, 4, 9]]), ignore=9).ari
    1.0
    """
    if ignore is not None:
        ignore = checked("ignore", ignore, IGNORED)
    return compare(checked("labels", labels, SOURCE), checked("truth", truth, SOURCE), ignore)

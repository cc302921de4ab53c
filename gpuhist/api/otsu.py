"""Multilevel Otsu thresholds, as scikit-image offers them."""

from typing import Any

from gpuhist.core.settings import CountOptions, check
from gpuhist.errors import OptionError
from gpuhist.pipeline import otsu


def threshold_multiotsu(
    image: Any = None, classes: int = 3, nbins: int = 256, *, hist: Any = None
) -> Any:
    """The `classes - 1` thresholds of least error: the last value of each lower class.

    All values of `image`, of any shape, count; integers get a bin each and floats get `nbins`.
    `hist` is counts, or counts and evenly spaced bin centres, in place of an image.

    >>> threshold_multiotsu(np.uint8([10, 11, 100, 101, 200, 201])).tolist()
    [11, 101]
    """
    settings = check({"bins": nbins}, CountOptions, k=classes)
    if image is None and hist is None:
        raise OptionError("give an image or `hist`")
    assert isinstance(settings.k, int)
    return otsu.thresholds(image, hist, classes=settings.k, nbins=nbins)

"""Multilevel Otsu thresholds, as scikit-image offers them."""

from __future__ import annotations

from gpuhist.core.blocks import Array
from gpuhist.core.images import Image
from gpuhist.core.options import checked, documented
from gpuhist.core.settings import MAX_BINS, MAX_CLASSES
from gpuhist.core.values import IMAGE, whole
from gpuhist.errors import OptionError
from gpuhist.pipeline import otsu


@documented()
def threshold_multiotsu(
    image: Image | None = None, classes: int = 3, nbins: int = 256, *, hist: Image | None = None
) -> Array:
    """Find the thresholds of least squared error, as scikit-image's function of this name does.

    Parameters
    ----------
    image : array, optional
        Of any shape; all its values count.
    classes : int, default 3
        The number of classes, 1 to 255.
    nbins : int, default 256
        Bins for floats. Integers get a bin each.
    hist : array, or a pair of them, optional
        In place of an image: counts, or counts and evenly spaced bin centres.

    Returns
    -------
    array
        `classes - 1` thresholds, each the last value of the class below it.

    {raises OptionError InputError}

    Examples
    --------
    >>> threshold_multiotsu(np.uint8([10, 11, 100, 101, 200, 201])).tolist()
    [11, 101]
    """
    classes = checked("classes", classes, whole(1, MAX_CLASSES))
    nbins = checked("nbins", nbins, whole(2, MAX_BINS))
    if image is None and hist is None:
        raise OptionError("give an image or `hist`")
    checked(*(("image", image) if hist is None else ("hist", hist)), IMAGE)
    return otsu.thresholds(image, hist, classes=classes, nbins=nbins)

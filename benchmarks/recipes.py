"""How a practised user would do each method with OpenCV, Ckmeans and scikit-learn.

A recipe gets `over`, which maps a function over all pieces of an image, and returns the function
that labels a piece. None handles nodata, and `color` fits on one pixel in 1,024.
"""

import ckwrap
import cv2
import numpy as np


def optimal_cuts(counts, k):
    """The last level of each class but the highest."""
    (levels,) = counts.nonzero()
    classes = ckwrap.ckmeans(levels * 1.0, k, weights=counts[levels] * 1.0).labels
    return levels[:-1][classes[1:] != classes[:-1]]


def class_of_level(cuts, size=256):
    return 1 + np.digitize(np.arange(size), cuts, right=True).astype(np.uint8)


def _by_levels(to_levels, over, k):
    parts = over(lambda piece: cv2.calcHist([to_levels(piece)], [0], None, [256], [0, 256]))
    table = class_of_level(optimal_cuts(np.sum(parts, axis=0, dtype=np.float64).ravel(), k))
    return lambda piece: cv2.LUT(to_levels(piece), table)


def gray(over, k):
    def luma(piece):
        return piece if piece.ndim == 2 else cv2.cvtColor(piece, cv2.COLOR_RGB2GRAY)

    return _by_levels(luma, over, k)


def distance(over, k):
    totals = np.sum(over(lambda piece: [*cv2.sumElems(piece)[:3], piece.size // 3]), axis=0)
    offsets = np.subtract.outer(np.arange(256), totals[:3] / totals[3])
    squares, add_bands = np.float32([offsets**2]), np.float32([[1, 1, 1]])

    def squared(piece):
        return cv2.transform(cv2.LUT(piece, squares), add_bands)

    ends = np.sqrt(over(lambda piece: cv2.minMaxLoc(squared(piece))[:2]))
    gain = 255 / (ends.max() - ends.min())

    def levels(piece):
        return cv2.convertScaleAbs(cv2.sqrt(squared(piece)), None, gain, -gain * ends.min())

    return _by_levels(levels, over, k)


def color(over, k):
    from sklearn.cluster import KMeans

    def points(piece):
        return np.float32(piece).reshape(-1, 3)

    sample = np.vstack(over(lambda piece: points(piece[::32, ::32])))
    means = KMeans(k, n_init=1, random_state=0).fit(sample)
    return lambda piece: np.uint8(means.predict(points(piece)) + 1).reshape(piece.shape[:2])


RECIPES = {"gray": gray, "distance": distance, "color": color}

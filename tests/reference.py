"""The definitions, in plain and slow NumPy. Nothing here imports gpuhist."""

import itertools
from fractions import Fraction

import numpy as np


def luma(rgb):
    red, green, blue = np.moveaxis(rgb.astype(np.int64), -1, 0)
    return (299 * red + 587 * green + 114 * blue + 500) // 1000


def distance_levels(image, valid=None):
    image = np.atleast_3d(image)
    valid = np.ones(image.shape[:2], bool) if valid is None else valid
    squares = 0
    for band in np.moveaxis(image, -1, 0):
        mean = band[valid].sum(dtype=np.float64) / valid.sum()
        squares = squares + (band.astype(np.float64) - mean) ** 2
    distances = np.sqrt(squares)
    low, high = distances[valid].min(), distances[valid].max()
    if high - low <= 1e-9 * high:
        return np.zeros(valid.shape, np.uint8)
    return np.where(valid, np.floor((distances - low) / (high - low) * 255 + 0.5), 0).astype(
        np.uint8
    )


def exact_error(values, counts, stops):
    """The squared error of the classes that end before each of `stops`, as a fraction."""
    error = Fraction(0)
    for start, stop in itertools.pairwise([0, *stops]):
        pairs = list(zip(map(int, values[start:stop]), map(int, counts[start:stop]), strict=True))
        mass, size = sum(v * n for v, n in pairs), sum(n for _, n in pairs)
        error += sum(v * v * n for v, n in pairs) - Fraction(mass * mass, size)
    return error


def brute_force_stops(values, counts, k):
    """Every partition is tried; `min` keeps the first, which has the lowest cuts."""
    every = (
        (*inner, len(values)) for inner in itertools.combinations(range(1, len(values)), k - 1)
    )
    return min(every, key=lambda stops: exact_error(values, counts, stops))


def optimal_stops(values, counts, k):
    """The same by the textbook's quadratic programme, for too many values to try all."""
    sizes, masses = (np.r_[0, np.cumsum(a)].astype(float) for a in (counts, counts * values))
    with np.errstate(divide="ignore", invalid="ignore"):
        gain = (masses - masses[:, None]) ** 2 / (sizes - sizes[:, None])
    gain[np.tril_indices(len(gain))] = -np.inf
    best = [np.r_[np.full(len(values), -np.inf), 0]]
    for _ in range(k - 1):
        best.append((gain + best[-1]).max(axis=1))
    stops = [0]
    for later in reversed(best):
        options = gain[stops[-1]] + later
        stops.append(int(np.argmax(options >= options.max() * (1 - 1e-14))))
    return stops[1:]


def thresholds(levels, k):
    values, counts = np.unique(levels, return_counts=True)
    values = values.astype(np.int64)
    parts = itertools.pairwise([0, *optimal_stops(values - values[len(values) // 2], counts, k)])
    centers = np.array([(values[a:b] * counts[a:b]).sum() / counts[a:b].sum() for a, b in parts])
    return (centers[:-1] + centers[1:]) / 2


def lloyd(values, centers, max_iter=300):
    """On the pixels themselves, by distances. Returns the centres and their movements."""
    centers, history = np.sort(np.array(centers, float)), []
    while len(history) < max_iter and (not history or history[-1]):
        classes = (values[:, None] > (centers[:-1] + centers[1:]) / 2).sum(axis=1)
        members = [values[classes == i] for i in range(len(centers))]
        moved = np.array([m.mean() if len(m) else c for m, c in zip(members, centers, strict=True)])
        history.append(np.abs(moved - centers).sum())
        centers = moved
    return centers, history


def cut(values, cuts, valid=None):
    labels = 1 + (values[..., None] > np.asarray(cuts, np.float64)).sum(axis=-1)
    return (labels if valid is None else labels * valid).astype(np.uint8)


def smooth(labels, window, majority=False):
    if not window or window == 1:
        return labels
    padded = np.pad(labels, window // 2)
    around = np.lib.stride_tricks.sliding_window_view(padded, (window, window))
    classes = np.unique(labels[labels > 0]) if labels.any() else np.array([1])
    votes = np.stack([(around == label).sum(axis=(2, 3)) for label in classes], axis=-1)
    if majority:
        own = (votes * (classes == labels[..., None])).sum(axis=-1)
        winners = np.where(own == votes.max(axis=-1), labels, classes[votes.argmax(axis=-1)])
    else:
        middle = (votes.sum(axis=-1, keepdims=True) - 1) // 2
        winners = classes[(votes.cumsum(axis=-1) > middle).argmax(axis=-1)]
    return np.where(labels > 0, winners, 0).astype(np.uint8)


def levels(image, method, valid=None):
    if method == "distance":
        return distance_levels(image, valid)
    return luma(image) if np.atleast_3d(image).shape[2] == 3 else np.atleast_3d(image)[..., 0]


def segment(image, k, method="gray", window=None, valid=None):
    values = levels(image, method, valid)
    return smooth(
        cut(values, thresholds(values if valid is None else values[valid], k), valid), window
    )

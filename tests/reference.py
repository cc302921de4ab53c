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


def window_sums(values, radius):
    """Over a square around each pixel, with nothing beyond the image."""
    side = 2 * radius + 1
    table = np.pad(values.astype(np.int64), (radius + 1, radius)).cumsum(axis=0).cumsum(axis=1)
    return table[side:, side:] - table[:-side, side:] - table[side:, :-side] + table[:-side, :-side]


def ladder(eighths, knee, per_octave):
    fraction, exponent = np.frexp(1 + eighths / knee)
    return np.floor(per_octave * (exponent - 2 + 2 * fraction)).astype(np.int64)


def texture_keys(rgb, valid=None):
    valid = np.ones(rgb.shape[:2], bool) if valid is None else valid
    red, green, blue = np.moveaxis(rgb.astype(np.int64), -1, 0)
    brightness = red + 2 * green + blue

    def mean(values, counts, radius):
        return 8 * window_sums(values, radius) // np.maximum(window_sums(counts, radius), 1)

    def tint(values, knee):
        eighths = mean(values * valid, valid, 2)
        steps = ladder(np.where(eighths < 0, -1 - eighths, eighths), knee, 6)
        return np.where(eighths < 0, 31 - steps, 32 + steps)

    steps, pairs = np.zeros((2, *valid.shape), np.int64)
    for shift, axis in itertools.product((-1, 1), (0, 1)):
        other, both = (np.roll(np.pad(a, 1), shift, axis)[1:-1, 1:-1] for a in (brightness, valid))
        steps += np.abs(brightness - other) * (both & valid)
        pairs += both & valid
    code = ladder(mean(brightness * valid, valid, 2), 1024, 20)
    code = code * 64 + tint(red - green, 64)
    code = code * 64 + tint(red + green - 2 * blue, 128)
    code = code * 64 + np.minimum(ladder(mean(steps, pairs, 8), 8, 7), 63)
    return np.dstack([code >> 16, code >> 8, code]).astype(np.uint8)


def opponent(rgb):
    """Coordinates `(n, 3)` in 64ths of a unit."""
    red, green, blue = rgb.reshape(-1, 3).T.astype(float)
    axes = (
        59 * np.cbrt((red + 2 * green + blue + 52) / 560),
        21 * np.arcsinh((red - green) / 48),
        22 * np.arcsinh((red + green - 2 * blue) / 96),
    )
    return np.rint(64 * np.column_stack(axes)).astype(np.int64)


def highest_score(points, rows):
    terms = [np.ones(len(points), np.int64), *points.T]
    terms += [a * b for a, b in itertools.combinations_with_replacement(points.T, 2)]
    rows = np.array(rows, np.int64)
    scores = rows[:, 1:] @ np.array(terms[: rows.shape[1] - 1])
    return rows[scores.argmax(axis=0), 0].astype(np.uint8)


def mixture_step(points, labels):
    """The labels under Gaussians of one covariance, fitted to these labels."""
    members = [points[labels == label] for label in range(1, labels.max() + 1)]
    within = sum(np.cov(own.T, bias=True) * len(own) for own in members) / len(points)
    within += 0.02 * points.var(axis=0).sum() * np.eye(points.shape[1])
    scores = [
        np.log(len(own) / len(points) + 0.05 / len(members))
        + log_density(points, own.mean(axis=0), within)
        for own in members
    ]
    return 1 + np.argmax(scores, axis=0)


def log_density(points, mean, covariance):
    away = points - mean
    squares = (away @ np.linalg.inv(covariance) * away).sum(axis=1)
    return -(squares + np.linalg.slogdet(covariance)[1]) / 2


def trained(points, samples):
    own = [np.cov(sample.T, bias=True) for sample in samples]
    ridge = 0.005 * points.var(axis=0).sum() * np.eye(points.shape[1])
    scores = np.array(
        [
            log_density(points, sample.mean(axis=0), (spread + np.mean(own, axis=0)) / 2 + ridge)
            for sample, spread in zip(samples, own, strict=True)
        ]
    )
    shares = np.full((len(samples), 1), 1 / len(samples))
    for _ in range(10):
        claims = np.exp(scores - scores.max(axis=0)) * shares
        shares = (claims / claims.sum(axis=0)).mean(axis=1, keepdims=True) + 0.05 / len(samples)
    return 1 + (scores + np.log(shares)).argmax(axis=0)

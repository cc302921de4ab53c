"""The partition of least squared error, which is multilevel Otsu's optimum.

Minimising the error is maximising the gain, the sum over classes of mass**2 / pixels. Dynamic
programming finds it in floating point; where a rival comes within rounding error, the same
search runs again over the rivals alone, in exact fractions.
"""

from fractions import Fraction

import numpy as np

from gpuhist.backends.cpu.jit import flat, kernel
from gpuhist.core.blocks import HostArray

_ROUNDING = 64 * float(np.finfo(np.float64).eps)  # for each class, as a share of the gain
_CLEAR, _NEAR_TIE, _TOO_FEW = 0, 1, 2


def exact_cuts(counts: HostArray, k: int) -> HostArray:
    """For each row of counts, the last occupied level of each class; -1 if under k occur."""
    cuts, verdicts = np.empty((len(counts), k), np.int64), np.empty(len(counts), np.int8)
    _solve_rows(flat(counts).reshape(counts.shape), cuts, verdicts)
    for row in np.flatnonzero(verdicts == _NEAR_TIE):
        cuts[row] = _settle_ties(flat(counts[row]), k)
    return cuts


def exact_centers(counts: HostArray, first: int, k: int) -> tuple[HostArray, HostArray]:
    """The centres for each row of counts of the levels `first`, ..., and whether it has any."""
    centers, cuts = np.zeros((len(counts), k)), exact_cuts(counts, k)
    _class_means(flat(counts).reshape(counts.shape), first, cuts, centers)
    return centers, cuts[:, 0] >= 0


def cuts_for_each_k(counts: HostArray, largest: int) -> list[HostArray]:
    """Cuts for k = 1, 2, ... from one table, without settling ties."""
    levels, pixels, mass = _prefix_sums(flat(counts))
    largest = min(largest, len(levels))
    gains = _suffix_gains(pixels, mass, largest - 1)
    every = [np.empty(k, np.int64) for k in range(1, largest + 1)]
    for stops in every:
        _trace(pixels, mass, gains, stops)
    return [levels[stops - 1] for stops in every]


@kernel
def _solve_rows(counts: HostArray, cuts: HostArray, verdicts: HostArray) -> None:
    k = cuts.shape[1]
    for row in range(len(counts)):
        levels, pixels, mass = _prefix_sums(counts[row])
        enough = levels.size >= k
        verdicts[row] = _TOO_FEW
        if enough:
            verdicts[row] = _trace(pixels, mass, _suffix_gains(pixels, mass, k - 1), cuts[row])
        for i in range(k):
            cuts[row, i] = levels[cuts[row, i] - 1] if enough else -1


@kernel
def _class_means(counts: HostArray, first: int, cuts: HostArray, centers: HostArray) -> None:
    for row in range(len(counts)):
        start = 0
        for i in range(cuts.shape[1] if cuts[row, 0] >= 0 else 0):
            pixels = mass = 0
            for level in range(start, cuts[row, i] + 1):
                pixels += counts[row, level]
                mass += counts[row, level] * (first + level)
            centers[row, i], start = mass / pixels, cuts[row, i] + 1


@kernel
def _prefix_sums(counts: HostArray) -> tuple[HostArray, HostArray, HostArray]:
    """The occupied levels, and running sums over them. Centring keeps the gains small."""
    levels, size, total, moment = np.empty(counts.size + 1, np.int64), 0, 0, 0
    for level in range(counts.size):
        levels[size] = level
        size += counts[level] > 0
        total += counts[level]
        moment += counts[level] * level
    middle = moment // max(total, 1)
    pixels, mass = np.zeros(size + 1, np.int64), np.zeros(size + 1, np.int64)
    for i in range(size):
        pixels[i + 1] = pixels[i] + counts[levels[i]]
        mass[i + 1] = mass[i] + counts[levels[i]] * (levels[i] - middle)
    return levels[:size], pixels, mass


@kernel
def _best_stops(
    starts: tuple[HostArray, HostArray, HostArray],
    stops: tuple[HostArray, HostArray, HostArray],
    gains: HostArray,
    chosen: HostArray,
) -> None:
    """For each start of a class, the stop with the most gain; the lowest of equals.

    A start has its running sums and its first possible stop; a stop has its sums and the gain
    that follows it. Best stops never fall as starts rise, so neighbours bound each search.
    """
    start_pixels, start_mass, earliest = starts
    stop_pixels, stop_mass, later_gains = stops
    size, stride = len(earliest), 1
    while 2 * stride <= size:
        stride *= 2
    while stride:
        for start in range(stride - 1, size, 2 * stride):
            low = max(chosen[start - stride] if start >= stride else 0, earliest[start])
            high = chosen[start + stride] if start + stride < size else len(later_gains) - 1
            pixels_before, mass_before = start_pixels[start], start_mass[start]
            most, best = -1.0, low
            for candidate in range(low, high + 1):
                stop = np.uintp(candidate)
                mass = stop_mass[stop] - mass_before
                gain = mass * (mass / (stop_pixels[stop] - pixels_before)) + later_gains[stop]
                best = candidate if gain > most else best
                most = gain if gain > most else most
            gains[start], chosen[start] = most, best
        stride //= 2


@kernel
def _suffix_gains(pixels: HostArray, mass: HostArray, classes: int) -> HostArray:
    """`gains[c, i]`: the most that c classes gain from the occupied levels from i on."""
    size = pixels.size - 1
    gains = np.empty((classes + 1, size + 1))
    places, chosen = np.empty(size, np.int64), np.empty(size, np.int64)
    for c in range(classes + 1):
        for i in range(size - c + 1 if c else 0, size + 1):
            gains[c, i] = -np.inf
    gains[0, size] = 0.0
    for i in range(size if classes else 0):
        rest = mass[size] - mass[i]
        places[i], gains[1, i] = i, rest * (rest / (pixels[size] - pixels[i]))
    for c in range(2, classes + 1):
        n = size - c + 1
        stops = pixels[1 : n + 1], mass[1 : n + 1], gains[c - 1, 1 : n + 1]
        _best_stops((pixels[:n], mass[:n], places[:n]), stops, gains[c], chosen)
    return gains


@kernel
def _trace(pixels: HostArray, mass: HostArray, gains: HostArray, stops: HostArray) -> int:
    """Follow the best partition, and say whether it had a close rival."""
    k, start, slack, verdict = stops.size, 0, 0.0, _CLEAR
    for i in range(k):
        most = second = -np.inf
        for stop in range(start + 1, pixels.size):
            own = mass[stop] - mass[start]
            gain = own * (own / (pixels[stop] - pixels[start])) + gains[k - 1 - i, stop]
            if gain > most:
                second, most, stops[i] = most, gain, stop
            elif gain > second:
                second = gain
        slack = max(slack, most * k * _ROUNDING)
        if second >= most - slack:
            verdict = _NEAR_TIE
        start = stops[i]
    return verdict


def _settle_ties(counts: HostArray, k: int) -> HostArray:
    levels, pixels, mass = _prefix_sums(counts)
    after = _suffix_gains(pixels, mass, k)
    before = _suffix_gains(pixels[-1] - pixels[::-1], mass[-1] - mass[::-1], k)[:, ::-1]
    good_enough = after[k, 0] * (1 - 2 * k * _ROUNDING)

    def sums(places: HostArray) -> tuple[HostArray, HostArray]:
        return pixels[places].astype(object), np.array([*map(Fraction, mass[places].tolist())])

    stops, gains, choices = np.array([len(levels)]), np.zeros(1, object), []
    for earlier in reversed(range(k)):
        starts = np.flatnonzero((before[earlier] + after[k - earlier])[: stops[-1]] >= good_enough)
        later, gains, chosen = gains, np.empty(len(starts), object), np.empty(len(starts), int)
        earliest = np.searchsorted(stops, starts, side="right")
        search = _best_stops.py_func  # type: ignore[attr-defined]
        search((*sums(starts), earliest), (*sums(stops), later), gains, chosen)
        choices.append(dict(zip(starts.tolist(), stops[chosen].tolist(), strict=True)))
        stops = starts
    path = [0]
    for choice in reversed(choices):
        path.append(choice[path[-1]])
    return np.asarray(levels[np.array(path[1:]) - 1])

"""Median and majority filters in which nodata (0) neither votes nor changes."""

import numpy as np

from gpuhist.backends.cpu.count import count_levels
from gpuhist.backends.cpu.jit import flat, inlined, kernel
from gpuhist.core.blocks import Array, Block

Nine = tuple[int, int, int, int, int, int, int, int, int]


def smooth(
    labels: Array, window: int, majority: bool, top: int, out: Array, classes: int = 255
) -> None:
    """These loops need no bound on `classes`: the labels present are cheap to find."""
    labels = flat(labels).reshape(labels.shape)
    if window == 3:
        _smooth_3x3(labels, True if majority else None, top, out)
        return
    counts = np.zeros((1, 256), np.int64)
    count_levels(Block(labels), counts)
    present = np.uint8(1) + np.flatnonzero(counts[0, 1:]).astype(np.uint8)
    if not present.size:
        out[...] = 0
        return
    narrowest = np.uint8 if window**2 < 256 else np.uint16  # so that a vector holds more
    columns = np.zeros((len(present), labels.shape[1] + window - 1), narrowest)
    _smooth_any(labels, present, columns, majority, top, out)


@inlined
def _ordered(a: int, b: int) -> tuple[int, int]:
    return (a, b) if a < b else (b, a)


@inlined
def _ordered3(a: int, b: int, c: int) -> tuple[int, int, int]:
    a, b = _ordered(a, b)
    b, c = _ordered(b, c)
    a, b = _ordered(a, b)
    return a, b, c


@inlined
def _sorted(above: Array, row: Array, below: Array, x: int) -> Nine:
    """The window from column `x`, through a sorting network: no branches, so it vectorises."""
    left, middle, right = np.uintp(x), np.uintp(x + 1), np.uintp(x + 2)
    a, b, c = _ordered3(above[left], above[middle], above[right])
    d, e, f = _ordered3(row[left], row[middle], row[right])
    g, h, i = _ordered3(below[left], below[middle], below[right])
    a, d, g = _ordered3(a, d, g)
    b, e, h = _ordered3(b, e, h)
    c, f, i = _ordered3(c, f, i)
    b, d = _ordered(b, d)
    f, h = _ordered(f, h)
    c, e, g = _ordered3(c, e, g)
    c, d = _ordered(c, d)
    f, g = _ordered(f, g)
    return a, b, c, d, e, f, g, h, i


@inlined
def _median(votes: Nine) -> int:
    # Zeros sort first, and every two of them move the lower median one place up.
    median = votes[5] if votes[1] == 0 else votes[4]
    median = votes[6] if votes[3] == 0 else median
    median = votes[7] if votes[5] == 0 else median
    return votes[8] if votes[7] == 0 else median


@inlined
def _mode(votes: Nine, own: int) -> int:
    one = np.uint8(1)
    best = previous = np.uint8(0)
    most = run = own_votes = np.uint8(0)
    for place in range(9):
        vote = votes[place]
        run = np.uint8(run + one) if vote == previous else one
        leads = (run > most) & (vote != 0)
        best, most = (vote if leads else best), (run if leads else most)  # type: ignore[assignment]
        own_votes = run if vote == own else own_votes
        previous = vote  # type: ignore[assignment]
    return own if own_votes == most else best  # type: ignore[return-value]


@inlined
def _load_row(labels: Array, y: int, padded: Array) -> None:
    if 0 <= y < len(labels):
        row = labels[y]
        for x in range(row.size):
            padded[np.uintp(x + 1)] = row[x]
    else:
        for x in range(padded.size):
            padded[x] = 0


@kernel
def _smooth_3x3(labels: Array, majority: bool | None, top: int, out: Array) -> None:
    width = labels.shape[1]
    rows = np.zeros((3, width + 2), np.uint8)
    above, row, below = rows[0], rows[1], rows[2]
    _load_row(labels, top - 1, row)
    _load_row(labels, top, below)
    for y in range(len(out)):
        above, row, below = row, below, above
        _load_row(labels, top + y + 1, below)
        smoothed = out[y]
        for x in range(width):
            votes, own = _sorted(above, row, below, x), row[np.uintp(x + 1)]
            winner = _median(votes) if majority is None else _mode(votes, own)
            smoothed[x] = winner if own else own


@kernel
def _slide(entering: Array, leaving: Array, least: np.uint8, most: np.uint8, counts: Array) -> None:
    for x in range(entering.size):
        gained = (least <= entering[x]) & (entering[x] <= most)
        lost = (least <= leaving[x]) & (leaving[x] <= most)
        counts[x] += np.uint8(gained) - np.uint8(lost)


@kernel
def _window_sums(counts: Array, radius: int, sums: Array) -> None:
    for x in range(sums.size):
        sums[x] = counts[x]
    for offset in range(1, 2 * radius, 2):
        for x in range(sums.size):
            sums[x] += counts[np.uintp(x + offset)] + counts[np.uintp(x + offset + 1)]


@kernel
def _take_lead(label: np.uint8, votes: Array, own: Array, most: Array, winner: Array) -> None:
    for x in range(winner.size):
        count, best, earlier = votes[x], most[x], winner[x]
        leads = (count > best) | ((count == best) & (own[x] == label))
        winner[x], most[x] = (label if leads else earlier), max(best, count)


@kernel
def _pass_median(label: np.uint8, below: Array, total: Array, winner: Array) -> None:
    for x in range(winner.size):
        passed = below[x] < total.dtype.type(total[x] - below[x])
        winner[x] = max(winner[x], label if passed else np.uint8(0))


@kernel
def _smooth_any(
    labels: Array, present: Array, columns: Array, majority: bool, top: int, out: Array
) -> None:
    """`columns` counts each class in the window's rows; for a median, with all below it."""
    height, width = labels.shape
    radius = (columns.shape[1] - width) // 2
    votes, bar = np.empty(width, columns.dtype), np.empty(width, columns.dtype)
    nothing, first = np.zeros(width, np.uint8), max(0, top - radius)
    for y in range(top - 2 * radius, top + len(out)):
        entering = labels[y + radius] if first <= y + radius < height else nothing
        leaving = labels[y - radius - 1] if first <= y - radius - 1 else nothing
        for place, label in enumerate(present):
            _slide(entering, leaving, present[place * majority], label, columns[place, radius:])
        if y < top:
            continue
        own, winner = labels[y], out[y - top]
        winner[:], bar[:] = present[0], 0
        if majority:
            for place, label in enumerate(present):
                _window_sums(columns[place], radius, votes)
                _take_lead(label, votes, own, bar, winner)
        else:
            _window_sums(columns[-1], radius, bar)
            for place, label in enumerate(present[1:]):
                _window_sums(columns[place], radius, votes)
                _pass_median(label, votes, bar, winner)
        for x in range(width):
            winner[x] *= own[x] != 0

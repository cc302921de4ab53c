"""Median and majority filters in which nodata (0) neither votes nor changes."""

import numpy as np

from gpuhist.backends.cpu.jit import flat, inlined, kernel
from gpuhist.core.blocks import Array

Nine = tuple[int, int, int, int, int, int, int, int, int]


def smooth(
    labels: Array, window: int, majority: bool, top: int, out: Array, classes: int = 255
) -> None:
    """These loops need no bound on `classes`: the highest label present is cheap to find."""
    labels = flat(labels).reshape(labels.shape)
    if window == 3:
        _smooth_3x3(labels, True if majority else None, top, out)
    else:
        _smooth_any(labels, int(labels.max()), window // 2, majority, top, out)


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


@inlined
def _slide(labels: Array, y: int, change: int, columns: Array, radius: int) -> None:
    if 0 <= y < len(labels):
        row = labels[y]
        for x in range(row.size):
            columns[row[x], np.uintp(x + radius)] += change


@inlined
def _window_sums(column: Array, radius: int, sums: Array) -> None:
    for x in range(sums.size):
        sums[x] = 0
    for offset in range(2 * radius + 1):
        shifted = column[offset:]
        for x in range(sums.size):
            sums[x] += shifted[x]


@kernel
def _smooth_any(labels: Array, k: int, radius: int, majority: bool, top: int, out: Array) -> None:
    """Keep each class's count in each column of the window's rows, and sum them across."""
    width = labels.shape[1]
    columns = np.zeros((k + 1, width + 2 * radius), np.uint16)
    votes = np.zeros((k + 1, width), np.uint16)
    bar, seen = np.zeros(width, np.uint16), np.zeros(width, np.uint16)
    for y in range(top - radius, top + radius):
        _slide(labels, y, 1, columns, radius)
    for y in range(len(out)):
        _slide(labels, top + y + radius, 1, columns, radius)
        own, winner = labels[top + y], out[y]
        for x in range(width):
            bar[x], seen[x], winner[x] = 0, 0, 1
        for label in range(1, k + 1):
            count = votes[label]
            _window_sums(columns[label], radius, count)
            for x in range(width):
                if majority:
                    leads = (count[x] > bar[x]) | ((count[x] == bar[x]) & (own[x] == label))
                    winner[x] = np.uint8(label) if leads else winner[x]
                    bar[x] = max(bar[x], count[x])
                else:
                    bar[x] += count[x]
        if not majority:
            for label in range(1, k):
                count = votes[label]
                for x in range(width):
                    seen[x] += count[x]
                    winner[x] += seen[x] < np.uint16(bar[x] - seen[x])
        for x in range(width):
            winner[x] = winner[x] if own[x] else own[x]
        _slide(labels, top + y - radius, -1, columns, radius)

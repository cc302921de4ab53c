"""The steps of k-means: Lloyd's loop over levels, and nearest centres of colours."""

import numpy as np

from gpuhist.backends.cpu.colors import color_at, color_code
from gpuhist.backends.cpu.jit import flat, kernel
from gpuhist.core.blocks import Array, HostArray
from gpuhist.core.colors import SPACES, UNIT, lab_tables
from gpuhist.core.texture import MOST_RED, MOST_YELLOW, coordinate_table

_RUN = 1024


@kernel
def lloyd(counts: Array, first: int, centers: Array, seeded: bool, history: Array) -> Array:
    images, size = counts.shape
    iterations = np.zeros(images, np.int32)
    pixels, mass = np.zeros(size + 1, np.int64), np.zeros(size + 1, np.int64)
    occupied = np.empty(size, np.int64)
    for image in range(images):
        found = 0
        for level in range(size):
            count = counts[image, level]
            pixels[level + 1] = pixels[level] + count
            mass[level + 1] = mass[level] + count * (first + level)
            occupied[found] = level
            found += count > 0
        if found >= centers.shape[1]:
            if not seeded:
                _start_at_quantiles(pixels, occupied[:found], first, centers[image])
            iterations[image] = _iterate(pixels, mass, first, centers[image], history[image])
    return iterations


@kernel
def _start_at_quantiles(pixels: Array, occupied: Array, first: int, centers: Array) -> None:
    k, rank = centers.size, -1
    for i in range(k):
        below = pixels[-1] * (2 * i + 1) // (2 * k)
        rank += 1
        while rank < occupied.size - k + i and pixels[occupied[rank] + 1] <= below:
            rank += 1
        centers[i] = first + occupied[rank]


@kernel
def _iterate(pixels: Array, mass: Array, first: int, centers: Array, history: Array) -> int:
    size = pixels.size - 1
    for iteration in range(history.size):
        start, moved = 0, 0.0
        for i in range(centers.size):
            stop = size
            if i + 1 < centers.size:
                last = np.floor((centers[i] + centers[i + 1]) / 2) - first
                stop = int(min(max(last + 1, 0.0), float(size)))
            if pixels[stop] > pixels[start]:
                mean = (mass[stop] - mass[start]) / (pixels[stop] - pixels[start])
                moved += abs(mean - centers[i])
                centers[i] = mean
            start = stop
        history[iteration] = moved
        if moved == 0:
            return iteration + 1
    return int(history.size)


def embed(colors: Array, space: str) -> Array:
    """The int16 coordinates `(3, n)` of colours `(n, 3)`; or `(4, n)`, of texture keys."""
    points = np.empty((SPACES[space], len(colors)), np.int16)
    if space == "lab":
        _to_lab(flat(colors), *lab_tables(), points)
    elif space == "opponent":
        _to_opponent(flat(colors), coordinate_table(space), points)
    elif space == "texture":
        _from_keys(flat(colors), coordinate_table(space), points)
    else:
        np.multiply(colors.T, np.int16(UNIT), out=points)
    return points


@kernel
def _to_lab(colors: Array, light: Array, root: Array, points: Array) -> None:
    for i in range(points.shape[1]):
        red, green, blue = color_at(colors, i)
        xyz = light[0, red] + light[1, green] + light[2, blue]
        x, y, z = root[np.uint16(xyz)], root[np.uint16(xyz >> 16)], root[np.uint16(xyz >> 32)]
        points[0, i] = np.uint32(58 * y) // np.uint32(500)
        points[1, i] = x - y
        points[2, i] = np.int32(np.uint32(2 * (y - z) + 80_000) // np.uint32(5)) - 16_000


@kernel
def _to_opponent(colors: Array, table: Array, points: Array) -> None:
    for i in range(points.shape[1]):
        color = color_at(colors, i)
        red, green, blue = np.int16(color[0]), np.int16(color[1]), np.int16(color[2])
        points[0, i] = table[0, np.uintp(red + 2 * green + blue)]
        points[1, i] = table[1, np.uintp(red - green + MOST_RED)]
        points[2, i] = table[2, np.uintp(red + green - 2 * blue + MOST_YELLOW)]


@kernel
def _from_keys(keys: Array, table: Array, points: Array) -> None:
    for i in range(points.shape[1]):
        first, second, third = color_at(keys, i)
        code = color_code(first, second, third)
        for axis in range(4):
            points[axis, i] = table[axis, np.uintp(code >> (18 - 6 * axis) & 63)]


@kernel
def nearest(points: Array, start: int, centers: Array, squares: Array, classes: Array) -> None:
    """The nearest centre, from 0, and its squared distance, for a run of points from `start`."""
    xs, ys, zs = points[0, start:], points[1, start:], points[2, start:]
    for i in range(classes.size):
        squares[i], classes[i] = 2**31 - 1, 0
    for center in range(len(centers)):
        cx, cy, cz = centers[center, 0], centers[center, 1], centers[center, 2]
        for i in range(classes.size):
            x, y, z = np.int32(xs[i] - cx), np.int32(ys[i] - cy), np.int32(zs[i] - cz)
            square = np.int32(x * x + y * y + z * z)
            classes[i] = np.int32(center) if square < squares[i] else classes[i]
            squares[i] = min(square, squares[i])


@kernel
def assign(points: Array, weights: Array, centers: HostArray) -> HostArray:
    sums = np.zeros((len(centers), 4), np.int64)
    squares, classes = np.empty(_RUN, np.int32), np.empty(_RUN, np.int32)
    for start in range(0, weights.size, _RUN):
        run = min(_RUN, weights.size - start)
        nearest(points, start, centers, squares, classes[:run])
        for i in range(run):
            at, center = np.uintp(start + i), np.uintp(classes[i])
            weight = weights[at]
            x, y, z = points[0, at], points[1, at], points[2, at]
            sums[center, 0] += weight * x
            sums[center, 1] += weight * y
            sums[center, 2] += weight * z
            sums[center, 3] += weight
    return sums

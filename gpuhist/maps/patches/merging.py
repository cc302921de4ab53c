"""The sieve's rule, on a graph of patches.

The smallest patch under the least size takes the class with which it shares the longest border,
and so joins its neighbours of that class; and so on until none is left. Ties, of size and of
border, go to the lower class.

A patch's turn changes only itself, and leaves a patch larger than all that went into it. So a patch
that is smaller than each of its neighbours may as well take its turn at once. That lets a cell
settle nearly all of its patches, and leave only those that wait for something beyond its sides.
"""

from typing import NamedTuple

import numpy as np

from gpuhist.backends.cpu.jit import kernel
from gpuhist.core.blocks import HostArray
from gpuhist.maps.patches.labelling import NODATA, root

_END = -1
_DENSE = 1 << 16  # classes that lie no further apart need no sorting


class Graph(NamedTuple):
    """Patches, and the borders of the small ones: rows of two patches and a length."""

    classes: HostArray
    sizes: HostArray
    borders: HostArray


class _Lists(NamedTuple):
    """Each small patch's borders, as a linked list. Entry `2 * border + end` leads to that end."""

    first: HostArray
    last: HostArray
    following: HostArray


def settle(graph: Graph, is_open: HostArray, least: int) -> tuple[HostArray, Graph]:
    """Take every turn that does not depend on how the open patches go on.

    Returns each patch's number in the graph that is left, and that graph. In it, all the patches
    of one class that can no longer change are one.
    """
    classes, sizes = graph.classes, np.minimum(graph.sizes, least)
    sizes[classes == NODATA] = least
    lists = _Lists(*_linked(graph.borders, len(sizes)))
    waits = is_open.copy()
    roots = _take_turns(_ranks(classes), sizes, waits, graph.borders, lists, least)

    is_root = roots == np.arange(len(roots))
    is_left = is_root & waits & (sizes < least)
    left, final = np.flatnonzero(is_left), np.flatnonzero(is_root & ~is_left)
    final_classes, places = np.unique(classes[final], return_inverse=True)
    numbers = np.empty(len(roots), np.int32)
    numbers[left], numbers[final] = np.arange(len(left)), len(left) + places
    numbers = numbers[roots]
    return numbers, Graph(
        classes=np.concatenate([classes[left], final_classes]),
        sizes=np.concatenate([sizes[left], np.full(len(final_classes), least)]),
        borders=_borders_of(left, numbers, graph.borders, lists.first, lists.following).copy(),
    )


def _ranks(classes: HostArray) -> HostArray:
    """Small numbers in the classes' order. That of nodata is never used."""
    classes = classes.clip(min=classes.min(initial=classes.max(), where=classes != NODATA))
    if int(classes.max()) - int(classes.min()) > _DENSE:
        return np.unique(classes, return_inverse=True)[1].astype(np.uint32)
    return np.asarray(classes - classes.min(), np.uint32)


@kernel
def _linked(borders: HostArray, count: int) -> tuple[HostArray, HostArray, HostArray]:
    first, last = np.full(count, _END, np.int32), np.full(count, _END, np.int32)
    following = np.empty(2 * len(borders), np.int32)
    for border in range(len(borders)):
        for end in range(2):
            patch, entry = np.uint32(borders[border, 1 - end]), 2 * border + end
            following[entry] = first[patch]
            last[patch] = entry if first[patch] == _END else last[patch]
            first[patch] = entry
    return first, last, following


@kernel
def _take_turns(
    ranks: HostArray,
    sizes: HostArray,
    waits: HostArray,
    borders: HostArray,
    lists: _Lists,
    least: int,
) -> HostArray:
    """Returns the patch that each has joined. Updates the sizes, lists and `waits` of those."""
    (first, last, following), count = lists, len(ranks)
    parents, due = np.empty(count, np.uint32), np.empty(count, np.uint32)
    pending, highest = 0, 0
    for patch in range(count):
        parents[patch] = due[pending] = patch
        pending, highest = pending + int(sizes[patch] < least), max(highest, ranks[patch])
    stack, around = np.empty(count, np.uint32), np.empty(len(following), np.uint32)
    votes = np.zeros(highest + 1, np.int64)

    # Rounds of doubling size, so that a patch seldom meets a smaller one and must start again.
    bound = 1
    while pending:
        kept, bound = 0, min(2 * bound, least)
        for start in due[:pending]:
            stack[0], depth = start, int(sizes[start] < bound)
            while depth:
                patch = stack[depth - 1]
                if (parents[patch] != patch) | waits[patch] | (sizes[patch] >= bound):
                    depth -= 1
                    continue

                found, best, earlier, entry = 0, 0, patch, first[patch]
                while entry != _END:
                    border = np.uint32(entry >> 1)
                    other = root(parents, borders[border, np.uint32(entry & 1)])
                    rank, entry = ranks[other], following[np.uint32(entry)]
                    if sizes[other] - (rank < ranks[patch]) < sizes[patch]:
                        earlier = other
                        break
                    around[np.uint32(found)], found = other, found + (other != patch)
                    votes[rank] += borders[border, 2] * (other != patch)
                    best = max(best, votes[rank] * (highest + 1) + highest - rank)

                chosen, alike = highest - best % (highest + 1), 0
                for other in around[:found]:
                    votes[ranks[other]], around[np.uint32(alike)] = 0, other
                    alike += ranks[other] == chosen
                if earlier != patch:
                    waits[patch], stack[depth] = waits[earlier], earlier
                    depth += 1
                    continue
                if not found:
                    sizes[patch] = least  # it has nothing to join
                for other in around[:alike]:
                    if (other != patch) & (parents[other] == other):
                        parents[patch] = other
                        waits[other] |= waits[patch]
                        sizes[other] = min(sizes[other] + sizes[patch], least)
                        following[last[other]], last[other] = first[patch], last[patch]
                        patch = other
                depth -= 1
            due[kept] = start
            kept += (parents[start] == start) & (not waits[start]) & (sizes[start] < least)
        pending = kept

    for patch in range(count):
        parents[patch] = root(parents, patch)
    return parents


@kernel
def _borders_of(
    left: HostArray, numbers: HostArray, borders: HostArray, first: HostArray, following: HostArray
) -> HostArray:
    """The borders of the patches that are left, in new numbers, and one for each pair."""
    kept, count = np.empty_like(borders), 0
    rows = np.full(len(numbers), -1, np.int32)
    for number, patch in enumerate(left):
        entry, begun = first[patch], count
        while entry != _END:
            other = numbers[borders[entry >> 1, entry & 1]]
            if other > number:
                if rows[other] < begun:
                    kept[count, 0], kept[count, 1], kept[count, 2] = number, other, 0
                    rows[other] = count
                    count += 1
                kept[rows[other], 2] += borders[entry >> 1, 2]
            entry = following[entry]
    return kept[:count]

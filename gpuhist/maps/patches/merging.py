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

from gpuhist.backends.cpu.jit import inlined, kernel
from gpuhist.core.blocks import HostArray
from gpuhist.maps.patches.labelling import NODATA, root

_END = -1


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
    roots = _take_turns(classes, sizes, graph.borders, *lists, waits, least)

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
        borders=_borders_of(left, numbers, graph.borders, lists.first, lists.following),
    )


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
    classes: HostArray,
    sizes: HostArray,
    borders: HostArray,
    first: HostArray,
    last: HostArray,
    following: HostArray,
    waits: HostArray,
    least: int,
) -> HostArray:
    """Returns the patch that each has joined. Updates the sizes, lists and `waits` of those."""
    count = len(classes)
    parents, stack = np.arange(count, dtype=np.uint32), np.empty(count, np.uint32)
    # A patch's neighbours, the border with each, and where each is in that list.
    around, shared = np.empty(count, np.uint32), np.empty(count, np.int64)
    places = np.zeros(count, np.uint32)

    # Rounds of doubling size, so that a patch seldom finds a smaller neighbour and starts again.
    due, bound = np.flatnonzero(sizes < least), 1
    while len(due):
        kept, bound = 0, 2 * bound
        for start in due:
            stack[0], depth = start, int(sizes[start] < bound)
            while depth:
                patch = stack[depth - 1]
                if parents[patch] != patch or waits[patch] or sizes[patch] >= min(bound, least):
                    depth -= 1
                    continue

                found, smallest, entry = 0, patch, first[patch]
                while entry != _END:
                    border, end = np.uint32(entry >> 1), np.uint32(entry & 1)
                    other = root(parents, borders[border, end])
                    place = places[other]
                    if place < found and around[place] == other:
                        shared[place] += borders[border, 2]
                    elif other != patch:
                        around[found], shared[found] = other, borders[border, 2]
                        places[other] = found
                        found += 1
                        if _goes_first(other, smallest, sizes, classes):
                            smallest = other
                    entry = following[np.uint32(entry)]

                if not found:
                    sizes[patch] = least  # it has nothing to join
                elif smallest == patch:
                    chosen = _commonest(around, shared, found, classes)
                    for place in range(found):
                        other = around[place]
                        if classes[other] == chosen:
                            parents[patch] = other
                            waits[other] |= waits[patch]
                            sizes[other] = min(sizes[other] + sizes[patch], least)
                            if sizes[other] < least:
                                following[last[other]], last[other] = first[patch], last[patch]
                            patch = other
                elif waits[smallest]:
                    waits[patch] = True
                else:
                    stack[depth] = smallest
                    depth += 1
            if parents[start] == start and not waits[start] and sizes[start] < least:
                due[kept] = start
                kept += 1
        due = due[:kept]

    for patch in range(count):
        parents[patch] = root(parents, patch)
    return parents


@inlined
def _goes_first(one: int, other: int, sizes: HostArray, classes: HostArray) -> bool:
    tied = sizes[one] == sizes[other]
    return bool((sizes[one] < sizes[other]) | (tied & (classes[one] < classes[other])))


@inlined
def _commonest(around: HostArray, shared: HostArray, found: int, classes: HostArray) -> int:
    """The class with the longest border. Uses up `shared`."""
    chosen, longest = 0, 0
    for place in range(found):
        if not shared[place]:
            continue
        kind, length = classes[around[place]], 0
        for later in range(place, found):
            counted = shared[later] * (classes[around[later]] == kind)
            length += counted
            shared[later] -= counted
        if length > longest or (length == longest and kind < chosen):
            chosen, longest = kind, length
    return chosen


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
    return kept[:count].copy()

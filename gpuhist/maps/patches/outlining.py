"""A map's polygons in one pass. Cells finish the patches that lie inside them, and the chains of
the others are held until their patch has ended."""

import warnings
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuhist.core.blocks import Block, HostArray, Window
from gpuhist.engine.runners.base import Progress, Runner
from gpuhist.errors import Notice
from gpuhist.io import area
from gpuhist.io.read.source import Raster, Source
from gpuhist.maps.patches.cells import Cells, as_classes
from gpuhist.maps.patches.labelling import NODATA, label
from gpuhist.maps.patches.rings import Ground, Polygons, polygons_of
from gpuhist.maps.patches.seams import Pieces, Seams
from gpuhist.maps.patches.spool import Spool
from gpuhist.maps.patches.tracing import Chains, along, trace

MANY = 2_000_000  # polygons
_SAMPLES, _SAMPLE_SIDE = 24, 256
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly
_IN_PIXELS = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)


class _Outlined(NamedTuple):
    finished: Polygons
    pieces: Pieces
    chains: Chains  # of the pieces


def outline(
    source: Source,
    emit: Callable[[Polygons], None],
    *,
    runner: Runner,
    progress: Progress,
    scratch: Path | None,
) -> None:
    """Emit every patch once, in an order that depends on nothing but the map."""
    cells, ground = Cells.of(source), ground_of(source.raster)
    joining = _Joining(ground, emit)
    advance = progress("Outlining", sum(task.size for task in cells.tasks()))
    with closing(Spool(scratch)) as early:
        work = partial(_outline_cell, ground)
        cells.by_rows(work, joining.add, runner=runner, advance=advance, spool=early)
    joining.add([])


def ground_of(raster: Raster) -> Ground:
    transform = raster.georeference.transform or _IN_PIXELS
    rows = area.row_areas(raster.georeference, raster.shape)
    if rows is None:
        rows = np.full(raster.shape[0], np.nan)
    # Relative to the first row's, so that equal pixels add up exactly.
    above = np.append(0.0, np.cumsum(rows / rows[0]))
    return Ground(tuple(map(float, transform)), above, unit=float(rows[0]))  # type: ignore[arg-type]


def warn_of_many(source: Source) -> None:
    """Count the patches in a few windows, if there is room for very many."""
    cells, raster = Cells.of(source), source.raster
    tasks = cells.tasks()
    pixels = sum(task.size for task in tasks)
    if pixels < MANY:
        return
    samples = set()
    for number in range(_SAMPLES):
        task, across = tasks[(2 * number + 1) * len(tasks) // (2 * _SAMPLES)], number * _GOLDEN % 1
        windows = task.split(_SAMPLE_SIDE, _SAMPLE_SIDE)
        samples.add(windows[int(across * len(windows))])
    patches = 0.0
    for block in source.blocks(sorted(samples), cells.selection):
        found = label(as_classes(block, raster))
        # A patch that reaches a side is shared with another window, if not more.
        patches += np.where(found.reaches_a_side(), 0.5, 1)[found.classes != NODATA].sum()
    expected = patches * pixels / sum(window.size for window in samples)
    if expected >= MANY:
        warnings.warn(
            f"{raster.name} will give about {float(f'{expected:.2g}'):,.0f} polygons, which are "
            "slow to write and to draw; for fewer, `sieve` it first, or segment with `min_area`",
            Notice,
            stacklevel=2,
        )


def _outline_cell(ground: Ground, cell: Window, block: Block) -> _Outlined:
    found = label(block)
    chains, reaches = trace(found, cell), found.reaches_a_side()
    numbers, is_cut = _numbered(reaches), reaches[chains.patches]
    return _Outlined(
        finished=polygons_of(chains.where(~is_cut), found.classes, ground),
        pieces=Pieces(cell, found.classes[reaches], found.sides.renumbered(numbers)),
        chains=chains.where(is_cut).renumbered(numbers),
    )


def _numbered(kept: HostArray) -> HostArray:
    """New numbers for the things that are kept."""
    return np.cumsum(kept, dtype=np.int32) - 1


class _Joining:
    def __init__(self, ground: Ground, emit: Callable[[Polygons], None]) -> None:
        self._ground, self._emit, self._seams = ground, emit, Seams()
        self._held: list[Chains] = []  # row by row, so that old ones are seldom copied

    def add(self, cells: Iterable[_Outlined]) -> None:
        pieces, cut = [], []
        for outlined in cells:
            self._emit(outlined.finished)
            pieces.append(outlined.pieces)
            cut.append(outlined.chains)
        joined = self._seams.join(pieces)
        classes, is_open = joined.classes, joined.is_open
        new = [
            *map(Chains.renumbered, cut, joined.of_cells),
            *along(joined.across, classes, across=True),
            *along(joined.down, classes, across=False),
        ]
        parts = [chains.renumbered(joined.carried) for chains in self._held] + [Chains.of_all(new)]
        numbers, ended, self._held = _numbered(is_open), [], []
        while parts:  # each is freed once it is parted
            chains = parts.pop(0)
            goes_on = is_open[chains.patches]
            ended.append(chains.where(~goes_on))
            if goes_on.any():
                kept = chains if goes_on.all() else chains.where(goes_on)
                self._held.append(kept.renumbered(numbers))
        self._seams.carry(numbers, classes[is_open])
        chains = Chains.of_all(ended)
        ended.clear()
        self._emit(polygons_of(chains, classes, self._ground))

"""From an input and what it means to a scan of its pixels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuhist.core.binning import Binning, describe
from gpuhist.core.blocks import Block, HostArray
from gpuhist.core.settings import Settings
from gpuhist.engine.runners import client_for
from gpuhist.engine.runners.base import Client, Progress, no_progress
from gpuhist.engine.scans.array_paths import WholeArrayScan
from gpuhist.engine.scans.stored import StoredScan, UnreadableImagesError
from gpuhist.errors import InputError, OptionError
from gpuhist.inputs.interpretation import interpret
from gpuhist.io.meaning.meaning import Meaning
from gpuhist.io.meaning.validity import Selection
from gpuhist.io.read.arrays import Held, is_lazy
from gpuhist.io.read.opening import mask_held
from gpuhist.io.read.source import Source

if TYPE_CHECKING:
    from gpuhist.engine.scans.lazy import LazyScan

_SAMPLED_IMAGES = 16


def reading_like(settings: Settings, like: Binning | None) -> Settings:
    """An input is read by the rules under which the model or histogram was made."""
    return replace(settings, literal=True) if like and like.literal else settings


def hold(image: Any, settings: Settings, name: str = "the image") -> Held:
    """An array that is to be worked on in its own kind."""
    if unused := settings.given("stack", "grid"):
        raise OptionError(f"`{unused[0]}` applies to files, and to segment_file of an array")
    held = Held(image, settings, name)
    mask_held(held, settings)
    return held


def array_scan(
    held: Held, settings: Settings, like: Binning | None = None, threads: int | None = None
) -> "WholeArrayScan | LazyScan":
    if is_lazy(held.pixels):
        return _lazy_scan(held, settings, like)
    if settings.scheduler is not None:
        raise OptionError("`scheduler` applies to files and Dask arrays, not to arrays in memory")
    meaning = interpret(held, settings, like)
    meaning.selection = held.completed(meaning.selection, held.look)
    stored, name = [Block(held.pixels, held.mask)], held.raster.name
    return WholeArrayScan(stored, meaning, name=name, device=settings.device, threads=threads)


def _lazy_scan(held: Held, settings: Settings, like: Binning | None) -> "LazyScan":
    """A chunk cannot look at the rest of its image, so that is done beforehand."""
    from gpuhist.engine.scans.lazy import LazyScan

    with client_for(settings.scheduler, or_current=False) as held.client:
        meaning = interpret(held, settings, like)
        selection = held.completed(meaning.selection, held.look)
        if selection.ordinary:
            selection = selection._replace(ordinary=partial(np.array, selection.ordinary()))
        if held.raster.dtype.itemsize > 1 and not settings.literal:
            meaning.sample()
    return LazyScan(held.pixels, held.mask, replace(meaning, selection=selection), settings)


def stored_scan(
    sources: Sequence[Source],
    settings: Settings,
    like: Binning | None,
    *,
    client: Client | None,
    progress: Progress | None,
    writes: bool = False,
    threads: int | None = None,
) -> StoredScan:
    """Several sources are separate images, which must be of one kind."""
    meanings, kinds, failures = {}, {}, {}
    for index, source in enumerate(sources):
        try:
            meanings[index] = meaning = interpret(source, settings, like, previews=True)
        except (InputError, OptionError) as error:
            if len(sources) == 1:
                raise
            failures[index] = str(error)
            continue
        kinds[index] = describe(len(meaning.names), str(meaning.selection.dtype))
    listed = list(kinds.values())
    usual = max(dict.fromkeys(listed), key=listed.count, default="")
    for index in (index for index, kind in kinds.items() if kind != usual):
        other = sources[list(kinds)[listed.index(usual)]].raster.name
        failures[index] = (
            f"{sources[index].raster.name} gives {kinds[index]}, but {other} gives {usual}"
        )
    if failures:
        raise UnreadableImagesError(failures)
    pooled = _pooled(list(meanings.values()))
    selections = [
        _in_order_of(pooled, meaning)._replace(findings=pooled.selection.findings)
        for meaning in meanings.values()
    ]
    return StoredScan(
        sources,
        selections,
        pooled,
        settings,
        client=client,
        progress=progress or no_progress,
        writes=writes,
        threads=threads,
    )


def _in_order_of(first: Meaning, meaning: Meaning) -> Selection:
    """Separate images may store the same bands in different orders."""
    selection, names = meaning.selection, meaning.names
    if len(set(names)) < len(names) or set(names) != set(first.names):
        return selection
    return selection._replace(bands=tuple(selection.bands[names.index(n)] for n in first.names))


def _pooled(meanings: Sequence[Meaning]) -> Meaning:
    if len(meanings) == 1:
        return meanings[0]

    def sample() -> HostArray:
        some = meanings[:: len(meanings) // _SAMPLED_IMAGES + 1]
        return np.concatenate([meaning.sample() for meaning in some])

    notes = [note for meaning in meanings for note in meaning.notes]
    if len(notes) > 3:
        notes[2:] = [f"{len(notes) - 2} more notes of these kinds, for other images"]
    return replace(meanings[0], sample=cache(sample), notes=notes)

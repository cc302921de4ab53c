"""The one step that decides what an input means, for files, Zarr and arrays alike."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from gpuhist import methods
from gpuhist.core.binning import Binning
from gpuhist.core.blocks import HostArray
from gpuhist.core.settings import Settings
from gpuhist.errors import InputError, OptionError
from gpuhist.io.meaning.bands import (
    Bands,
    called,
    color_bands,
    listing,
    matched,
    with_guessed_colors,
)
from gpuhist.io.meaning.inference import looks_like_alpha
from gpuhist.io.meaning.meaning import Meaning
from gpuhist.io.meaning.sampling import ENOUGH, valid_pixels
from gpuhist.io.meaning.validity import Selection, working_dtype
from gpuhist.io.read.source import Source


def interpret(
    source: Source, settings: Settings, like: Binning | None = None, previews: bool = False
) -> Meaning:
    """The bands that the settings choose, or that an earlier histogram or model did."""
    raster = source.raster
    notes: list[str] = []
    infers = not settings.literal and settings.nodata != ()
    asked = _asked(raster.name, raster.bands, settings.bands)
    bands = raster.bands
    if not settings.literal:
        bands = _with_alpha_judged(source, asked, notes)
    bands = with_guessed_colors(bands)

    used, chosen = asked, bool(asked)
    if like and not asked:
        used, chosen = _as_before(raster.name, bands, like), bool(like.bands)
    elif not asked:
        unusable = () if settings.literal else _unusable(source, bands, infers, notes)
        kept = [place for place in range(len(bands)) if place not in unusable]
        roles = tuple(bands[place].role for place in kept)
        default = methods.for_image(settings, roles).default_bands(roles)
        used, chosen = tuple(kept[place] for place in default), bool(unusable)

    alphas = (place for place, band in enumerate(bands) if band.role == "alpha")
    selection = Selection(
        used,
        next((place for place in alphas if place not in used), None),
        findings=set() if infers else None,
    )
    colors = color_bands(tuple(band.role for band in bands))
    if previews and colors:
        selection = selection._replace(shown=tuple(band for band in colors if band not in used))
    selection = selection._replace(dtype=_dtype(source, selection, like))
    if raster.resampled:
        more = f" and {len(raster.resampled) - 1} more" if raster.resampled[1:] else ""
        notes.append(
            f"Resampled onto the map's grid, by nearest neighbour: {raster.resampled[0]}{more}"
        )
    return Meaning(
        selection=selection,
        names=tuple(bands[place].label for place in used),
        chosen=chosen,
        literal=settings.literal,
        sample=cache(partial(sample, source, selection._replace(shown=()))),
        notes=notes,
    )


def sample(source: Source, selection: Selection) -> HostArray:
    """Some valid pixels `(pixel, band)`, from all over the image."""
    found = []
    for windows in source.looks():
        found.append(valid_pixels(source.blocks(windows, selection)))
        if len(found[-1]) >= ENOUGH:
            break
    return max(found, key=len)


def _asked(name: str, bands: Bands, asked: Sequence[int | str] | None) -> tuple[int, ...]:
    places = []
    for band in asked or ():
        if isinstance(band, int) and band > len(bands):
            raise OptionError(f"`bands` names band {band}, but {name} has {len(bands)}")
        found = [band - 1] if isinstance(band, int) else called(band, with_guessed_colors(bands))
        if len(found) != 1:
            raise OptionError(
                f"`bands` names {band!r}, but {name} has {'several' if found else 'none'} of that "
                f"name; its bands are {listing(bands)}"
            )
        places += found
    return tuple(places)


def _with_alpha_judged(source: Source, asked: Sequence[int], notes: list[str]) -> Bands:
    """Alpha is a band that is tagged so or is the fourth of uint8, and that looks like it."""
    bands = list(source.raster.bands)
    fourth = len(bands) == 4 and source.raster.dtype == np.uint8 and not bands[3].label
    for place, band in enumerate(bands):
        tagged = band.role == "alpha"
        if place in asked or len(bands) == 1 or not (tagged or (fourth and place == 3)):
            continue
        is_alpha = looks_like_alpha(sample(source, Selection((place,))).ravel())
        bands[place] = band._replace(role="alpha" if is_alpha else "")
        if is_alpha != tagged:
            what = (
                "alpha, being nearly all 0 or full"
                if is_alpha
                else "data, since it does not look like alpha"
            )
            notes.append(f"Band {place + 1} of {source.raster.name} is taken as {what}")
    return tuple(bands)


def _unusable(source: Source, bands: Bands, infers: bool, notes: list[str]) -> list[int]:
    """The bands that are declared bad, or that are empty where others are not."""
    data = [place for place, band in enumerate(bands) if band.role != "alpha"]
    unusable = [place for place in data if bands[place].bad]
    usable = [place for place in data if place not in unusable]
    if len(usable) > 1 and source.raster.dtype.itemsize > 1:
        unusable += _empty(source, usable, infers)
    if not unusable or len(unusable) == len(data):
        return []
    notes.append(
        f"Left out of {source.raster.name}, as empty or declared bad: "
        f"band{'s' * (len(unusable) > 1)} {listing(bands, sorted(unusable))}"
    )
    return unusable


def _empty(source: Source, places: Sequence[int], infers: bool) -> list[int]:
    """One empty band would make every pixel nodata, so one valid pixel clears them all."""
    together = Selection(tuple(places), findings=set() if infers else None)
    for windows in source.looks():
        if any(block.validity().any() for block in source.blocks(windows, together)):
            return []
        by_band = together._replace(by_band=True, dtype=np.dtype(np.float64))
        seen = np.isfinite(valid_pixels(source.blocks(windows, by_band))).any(axis=0)
        if seen.any():
            return [
                place
                for place, has_data in zip(places, np.ravel(seen), strict=True)
                if not has_data
            ]
    return []


def _as_before(name: str, bands: Bands, like: Binning) -> tuple[int, ...]:
    roles = tuple(band.role for band in bands)
    usual = methods.named(like.method).default_bands(roles)
    if like.bands:
        usual = tuple(number - 1 for number in like.bands)
    if any(like.names) and any(band.label for band in bands):
        if found := matched(like.names, bands, usual):
            return found
        if len(usual) == like.band_count:
            raise InputError(
                f"the model is of the bands {', '.join(n or 'unnamed' for n in like.names)}, but "
                f"{name} has {listing(bands)}; choose `bands` to match"
            )
    return _asked(name, bands, [place + 1 for place in usual])


def _dtype(source: Source, selection: Selection, like: Binning | None) -> np.dtype:
    """Packed values become floats. Floats that stand for integers become those again."""
    raster = source.raster
    own = working_dtype(raster.dtype)
    if any(raster.bands[place].packed for place in selection.bands + selection.shown):
        stored = own if source.once_stored_as is None else source.once_stored_as
        return np.result_type(stored, np.float32)
    wanted = np.dtype(like.dtype) if like and like.dtype else source.once_stored_as
    if own.kind != "f" or wanted is None:
        return own
    if wanted.kind == "f":
        return wanted if wanted.name == str(source.once_stored_as) else own
    values, limits = sample(source, selection._replace(shown=())), np.iinfo(wanted)
    whole = not (values % 1).any() and (values >= limits.min).all() and (values <= limits.max).all()
    return wanted if whole else own

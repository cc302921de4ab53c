"""Images that lie side by side, read as one. Where valid pixels overlap, the later image wins."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from gpuhist.core.blocks import Window
from gpuhist.errors import GridError
from gpuhist.io.georeference import Georeference
from gpuhist.io.meaning.bands import Bands, matched, with_guessed_colors
from gpuhist.io.meaning.sampling import lattices
from gpuhist.io.meaning.validity import Selection
from gpuhist.io.read import grids
from gpuhist.io.read.assembly import KEPT_BYTES, assembled
from gpuhist.io.read.source import Raster, Reader, Source

_NEARLY_ALL = 0.9


class Mosaic(Source):
    """On `grid`, or else on the parts' common one. It covers them all, or else `extent`."""

    def __init__(
        self,
        parts: Sequence[Source],
        grid: Georeference | None = None,
        extent: Window | None = None,
    ) -> None:
        rasters = [part.raster for part in parts]
        grid, first = grid or grids.common_grid(rasters), rasters[0]
        bands = _common_bands(rasters)
        self._band_places = [_band_places(raster, bands, first) for raster in rasters]
        self._parts, places = zip(*(grids.on_grid(p, grid, extent) for p in parts), strict=True)
        extent = extent or Window.around(places)
        self._places = np.array([place.moved(-extent.top, -extent.left) for place in places])
        resampled = [part.raster for part in self._parts if isinstance(part, grids.Warped)]
        self.raster = replace(
            first,
            name=_some(rasters),
            shape=extent.shape,
            dtype=np.result_type(*{raster.dtype for raster in rasters}),
            bands=bands,
            chunk=(512, 512),
            masked=True,
            sequential=False,
            reader_bytes=KEPT_BYTES + max(part.raster.reader_bytes for part in self._parts),
            georeference=self._origin_from_parts(grids.shifted(grid, extent)),
            files=tuple(file for raster in rasters for file in raster.files),
            resampled=tuple(r.name for r in resampled) or sum((r.resampled for r in rasters), ()),
        )

    def _origin_from_parts(self, grid: Georeference) -> Georeference:
        """Take each origin from a file on that edge where possible, to add no rounding."""
        assert grid.transform
        a, b, c, d, e, f = grid.transform
        for part, (top, left, *_) in zip(self._parts[::-1], self._places[::-1], strict=True):
            own = part.raster.georeference.transform
            if own and not (b or d):
                c, f = c if left else own[2], f if top else own[5]
        return Georeference(grid.crs, (a, b, c, d, e, f))

    def _touching(self, window: Window) -> list[tuple[int, Window]]:
        top, left, bottom, right = self._places.T
        rows = (top < window.bottom) & (bottom > window.top)
        indexes = np.flatnonzero(rows & (left < window.right) & (right > window.left)).tolist()
        return [(index, Window(*self._places[index].tolist())) for index in indexes]

    def overlaps(self, window: Window) -> bool:
        return bool(self._touching(window))

    def looks(self) -> Iterator[list[Window]]:
        """Where the lattices fall between far parts, go on to the parts' own."""
        yield from super().looks()
        some = self._places[:: len(self._places) // 8 + 1].tolist()
        yield [
            window.moved(top, left) & self.raster.window
            for top, left, bottom, right in some
            for window in next(lattices((bottom - top, right - left), len(self.raster.bands)))
            if (window.moved(top, left) & self.raster.window).size
        ] or [Window(0, 0, 1, 1)]

    @contextmanager
    def open(self, selection: Selection) -> Iterator[Reader]:
        selection = selection._replace(dtype=selection.working_dtype(self.raster.dtype))

        def of_part(index: int) -> Selection:
            places, own = self._band_places[index], self._parts[index].raster.roles
            unshared = (band for band in range(len(own)) if band not in places)
            return selection._replace(
                bands=tuple(places[band] for band in selection.bands),
                shown=tuple(places[band] for band in selection.shown),
                alpha=next(unshared, None) if selection.alpha is None else places[selection.alpha],
            )

        with assembled(self._parts, selection, self.raster.dtype, of_part) as assemble:
            yield lambda window: assemble(window, self._touching(window))

    def hidden(self) -> tuple[Raster, Raster] | None:
        """An image, and a later one of the same footprint that would hide nearly all of it."""
        sizes = np.prod(self._places[:, 2:] - self._places[:, :2], axis=1)
        for under, edges in enumerate(self._places[:-1]):
            later = self._places[under + 1 :]
            sides = np.minimum(later[:, 2:], edges[2:]) - np.maximum(later[:, :2], edges[:2])
            shared = np.prod(sides.clip(0), axis=1)
            same = shared >= _NEARLY_ALL * np.maximum(sizes[under + 1 :], sizes[under])
            for over in (np.flatnonzero(same) + under + 1).tolist():
                if self._hides(over, under):
                    return self._parts[under].raster, self._parts[over].raster
        return None

    def _hides(self, over: int, under: int) -> bool:
        top, left = self._places[under, :2].tolist()
        windows = [window.moved(top, left) for window in next(self._parts[under].looks())]

        def valid(index: int) -> np.ndarray:
            part, place = self._parts[index], Window(*self._places[index].tolist())
            selection = Selection.of_data(part.raster.roles)._replace(findings=set())
            with assembled([part], selection, part.raster.dtype) as assemble:
                blocks = (assemble(window, [(0, place)]) for window in windows)
                return np.concatenate([block.validity().ravel() for block in blocks])

        seen = valid(under)
        return bool(seen.any() and valid(over)[seen].mean() >= _NEARLY_ALL)


def _some(rasters: Sequence[Raster]) -> str:
    return rasters[0].name + (f" and {len(rasters) - 1} more" if rasters[1:] else "")


def _common_bands(rasters: Sequence[Raster]) -> Bands:
    """The first image's, without an alpha that others lack; packed if any image's are."""
    bands = rasters[0].bands
    if any(len(raster.bands) != len(bands) for raster in rasters):
        bands = tuple(band for band in bands if band.role != "alpha")
    packed = next((band for raster in rasters for band in raster.bands if band.packed), None)
    if packed and not any(band.packed for band in bands):
        return tuple(band._replace(scale=packed.scale, offset=packed.offset) for band in bands)
    return bands


def _band_places(raster: Raster, common: Bands, first: Raster) -> tuple[int, ...]:
    """Where an image has the mosaic's bands."""
    if raster.dtype == first.dtype and raster.bands == common:
        return tuple(range(len(common)))
    usual = list(range(len(raster.bands)))
    if len(usual) > len(common):
        usual = [place for place in usual if raster.bands[place].role != "alpha"]
    labels = [band.label for band in with_guessed_colors(common)]
    places = matched(labels, with_guessed_colors(raster.bands), usual)
    comparable = raster.dtype == first.dtype or (_has_units(raster) and _has_units(first))
    if places is None or len(usual) != len(common) or not comparable:
        raise GridError(
            f"{first.name} and {raster.name} differ in bands ({_bands(first)}, against "
            f"{_bands(raster)}), so they are not one mosaic; use batch, or `stack=True` "
            "if they are "
            "the bands of one image"
        )
    return places


def _has_units(raster: Raster) -> bool:
    """Whether its values mean the same in any type, as those of 8- and 16-bit pictures do not."""
    signed = raster.dtype.kind != "u" and len(raster.bands) == 1
    return raster.dtype.kind == "f" or signed or any(band.packed for band in raster.bands)


def _bands(raster: Raster) -> str:
    labels = " ".join(band.label or "-" for band in raster.bands)
    return f"{len(raster.bands)} of {raster.dtype}: {labels}"

"""A thinned copy of an image, gathered during a pass that was needed anyway."""

import math
from collections.abc import Sequence

import numpy as np

from gpuhist.core.blocks import Block, HostArray, Window
from gpuhist.io.meaning.bands import color_bands
from gpuhist.io.meaning.validity import Selection, pack
from gpuhist.io.read.source import Raster

_PIXELS = 400_000
_VALUES = 8 * _PIXELS
_LONGEST_SIDE = 2048


def sample_step(rasters: Sequence[Raster], bands: int) -> int:
    pixels = sum(raster.window.size for raster in rasters)
    longest = max(max(raster.shape) for raster in rasters)
    thinning = pixels / min(_PIXELS, _VALUES / bands)
    return math.ceil(max(math.sqrt(thinning), longest / _LONGEST_SIDE))


class Preview:
    """Every `step`th row and column of the selected bands, and of the labels once known."""

    def __init__(self, raster: Raster, selection: Selection, step: int) -> None:
        self.step, self.window = step, raster.window.thinned(step)
        bands = selection.bands + selection.shown
        self._used = len(selection.bands)
        colors = color_bands(raster.roles)
        if not (colors and set(colors) <= set(bands)):
            colors = bands if self._used == 3 else None
        self._colors = None if colors is None else [bands.index(band) for band in colors]
        self.pixels = np.zeros(
            (*self.window.shape, len(bands)), selection.working_dtype(raster.dtype)
        )
        self.valid = np.zeros(self.window.shape, bool)
        self.labels = np.zeros(self.window.shape, np.uint8)

    def paste(self, window: Window, block: Block) -> None:
        self.pixels[window.slices] = block.pixels
        self.valid[window.slices] = True if block.valid is None else block.valid

    @property
    def used(self) -> HostArray:
        return self.pixels[..., : self._used]

    @property
    def has_colors(self) -> bool:
        return self._colors is not None

    @property
    def colors(self) -> HostArray:
        """Red, green and blue in the image's own units, or else the first band in use."""
        packed: HostArray = pack(self.pixels, tuple(self._colors or [0]))
        return packed

    @property
    def shows_only_rgb8(self) -> bool:
        return self._colors == [0, 1, 2] and self._used == 3 and self.pixels.dtype == np.uint8

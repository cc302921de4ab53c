"""What tasks see on their way through an image, and the thinned copy that it makes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuhist.core.blocks import Block, HostArray
from gpuhist.io.meaning.bands import color_bands
from gpuhist.io.meaning.inference import Finding
from gpuhist.io.meaning.validity import Selection, pack
from gpuhist.io.read.assembly import pasted
from gpuhist.io.read.source import Raster

_PIXELS = 400_000
_VALUES = 8 * _PIXELS
_LONGEST_SIDE = 2048


@dataclass(frozen=True)
class Seen:
    """What a pass gives beside its result. `samples` are blocks of previews, by image."""

    samples: tuple[tuple[int, Block], ...] = ()
    devices: frozenset[str] = frozenset()
    findings: frozenset[Finding] = frozenset()

    def __add__(self, other: "Seen") -> "Seen":
        samples, devices = self.samples + other.samples, self.devices | other.devices
        return Seen(samples, devices, self.findings | other.findings)

    @property
    def device(self) -> str:
        return "+".join(sorted(self.devices))


def sample_step(rasters: Sequence[Raster], bands: int) -> int:
    pixels = sum(raster.window.size for raster in rasters)
    longest = max(max(raster.shape) for raster in rasters)
    thinning = pixels / min(_PIXELS, _VALUES / bands)
    return math.ceil(max(math.sqrt(thinning), longest / _LONGEST_SIDE))


class Preview:
    """Every `step`th row and column of the bands in use, and of any others that show colour."""

    def __init__(
        self, raster: Raster, selection: Selection, step: int, samples: Sequence[Block]
    ) -> None:
        whole = raster.window.thinned(step)
        is_whole = len(samples) == 1 and samples[0].window == whole
        block = samples[0] if is_whole else pasted(whole, samples, selection, raster.dtype)
        self.step, self.valid = step, block.validity()
        self.pixels: HostArray = block.pixels
        bands, self._used = selection.bands + selection.shown, len(selection.bands)
        self.bands = bands  # the image's, from 0, in the order of `pixels`
        colors = color_bands(raster.roles)
        if not (colors and set(colors) <= set(bands)):
            colors = bands if self._used == 3 else None
        self._colors = None if colors is None else [bands.index(band) for band in colors]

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

    def colors_of(self, values: HostArray) -> HostArray | None:
        """Red, green and blue among values of the bands in use, if they are there."""
        return values[:, self._colors] if self._colors and max(self._colors) < self._used else None

    @property
    def shows_only_rgb8(self) -> bool:
        return self._colors == [0, 1, 2] and self._used == 3 and self.pixels.dtype == np.uint8

"""The opponent colour axes, and the key in which `texture` packs a pixel's surroundings.

The axes are brightness `R + 2 G + B`, redness `R - G` and yellowness `R + G - 2 B`. A key holds
four means, each cut to 6 bits: of those three over 5 x 5 pixels, and of the step in brightness
between neighbours over 17 x 17. Its three bytes are counted and looked up as a colour's are.

Backends get coordinates from the integer tables made here. No entry lies near a tie, so the last
bits of a machine's `cbrt` or `arcsinh` do not show in them.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from gpuhist.core.blocks import HostArray
from gpuhist.core.colors import UNIT

COLOR_RADIUS, ROUGHNESS_RADIUS = 2, 8
HALO = ROUGHNESS_RADIUS + 1  # a step reaches one pixel further
LEVELS = 64
PARTS = 8  # means are rounded down to eighths
MOST_BRIGHT, MOST_RED, MOST_YELLOW = 1020, 255, 510


class Ladder(NamedTuple):
    """Levels that are finest near 0. A mean of `n` eighths has the level
    `floor(per_octave * log2(1 + n / knee))`, with log2 taken as straight between powers of two.

    That logarithm is exact, and can be read from the bits of a float.
    """

    knee: int
    per_octave: int

    def middles(self, levels: int) -> HostArray:
        octaves, fraction = np.divmod((np.arange(levels) + 0.5) / self.per_octave, 1)
        return np.asarray(
            (np.ldexp(1 + fraction, octaves.astype(np.int32)) - 1) * self.knee / PARTS
        )


# Redness and yellowness have a ladder of half the levels on either side of gray.
BRIGHTNESS, REDNESS, YELLOWNESS = Ladder(1024, 20), Ladder(64, 6), Ladder(128, 6)
ROUGHNESS = Ladder(8, 7)


def _level_means() -> list[HostArray]:
    sides = REDNESS.middles(LEVELS // 2), YELLOWNESS.middles(LEVELS // 2)
    tints = [np.concatenate([-side[::-1], side]) for side in sides]
    return [BRIGHTNESS.middles(LEVELS), *tints, ROUGHNESS.middles(LEVELS)]


def exact_coordinates(space: str) -> HostArray:
    """`coordinate_table` before it is rounded."""
    brightness, redness, yellowness, roughness = _level_means()
    if space == "opponent":
        brightness = np.arange(MOST_BRIGHT + 1)
        redness, yellowness = brightness - MOST_RED, brightness - MOST_YELLOW
    axes = [
        59 * np.cbrt((brightness + 52) / 560),
        21 * np.arcsinh(redness / 48),
        22 * np.arcsinh(yellowness / 96),
    ]
    if space == "texture":
        axes.append(7 * ((roughness + 2.5) / 20) ** 0.75)
    return np.asarray(UNIT * np.array(axes))


@cache
def coordinate_table(space: str) -> HostArray:
    """`table[axis, level]` for the space `texture`; for `opponent`, `table[axis, value]` with each
    axis counted from its least value."""
    return np.asarray(np.rint(exact_coordinates(space)), np.int16)


@cache
def _color_table() -> HostArray:
    brightness, redness, yellowness = np.ix_(*_level_means()[:3])
    red = (2 * brightness + 5 * redness + yellowness) / 8
    channels = np.broadcast_arrays(red, red - redness, red - (redness + yellowness) / 2)
    return np.stack(channels, axis=-1).round().clip(0, 255).astype(np.uint8).reshape(-1, 3)


def colors_of(keys: HostArray) -> HostArray:
    """The 8-bit colours that keys `(n, 3)` stand for."""
    first, second, third = keys.T.astype(np.int32)
    return np.asarray(_color_table().take(first << 10 | second << 2 | third >> 6, axis=0))

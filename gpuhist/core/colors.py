"""8-bit colours: their codes, and the integer coordinates in which they are clustered.

Backends reach CIELAB through the two tables made here, so every device gets the same integers.
"""

from functools import cache

import numpy as np

from gpuhist.core.blocks import HostArray

COLORS = 1 << 24
SPACES = {"rgb": 3, "lab": 3, "opponent": 3, "texture": 4}  # and their axes
UNIT = 64  # steps to a unit of any space: fine enough, and squared distances fit in int32

_SRGB_TO_XYZ = np.array(
    [
        [0.412453, 0.357580, 0.180423],
        [0.212671, 0.715160, 0.072169],
        [0.019334, 0.119193, 0.950227],
    ]
)
_WHITE = 65532  # leaves room for three roundings below 2**16


def from_codes(codes: HostArray) -> HostArray:
    """The `(n, 3)` colours whose codes, `R << 16 | G << 8 | B`, are given."""
    colors = np.empty((len(codes), 3), np.uint8)
    for band, shift in enumerate((16, 8, 0)):
        np.right_shift(codes, shift, out=colors[:, band], casting="unsafe")
    return colors


def _linear(colors: HostArray) -> HostArray:
    encoded = colors / 255
    return np.where(encoded > 0.04045, ((encoded + 0.055) / 1.055) ** 2.4, encoded / 12.92)


def luminance(colors: HostArray) -> HostArray:
    """CIE Y of `(n, 3)` colours, which orders them as lightness does."""
    return np.asarray((_linear(colors) * _SRGB_TO_XYZ[1]).sum(axis=1))


@cache
def lab_tables() -> tuple[HostArray, HostArray]:
    """`light[band, value]`, which sum to X, Y and Z; and `root`, CIELAB's f of each.

    X, Y and Z are packed in 16 bits each. With f scaled by 500 UNIT, the coordinates are
    `(58 f(Y) // 500, f(X) - f(Y), 2 (f(Y) - f(Z)) // 5)`: half the lightness, a and b.
    """
    linear = _linear(np.arange(256))
    to_white = _SRGB_TO_XYZ / _SRGB_TO_XYZ.sum(axis=1, keepdims=True)
    x, y, z = np.rint(to_white[:, :, None] * linear * _WHITE).astype(np.uint64)

    share = np.arange(1 << 16) / _WHITE
    root = np.where(share > 216 / 24389, np.cbrt(share), (share * 24389 / 27 + 16) / 116)
    return x | y << 16 | z << 32, np.rint(root * 500 * UNIT).astype(np.int16)

"""Where to look at an image before reading it all. Only its shape decides, so every format and
tiling of one image shows the same pixels."""

from collections.abc import Iterable, Iterator

import numpy as np

from gpuhist.core.blocks import Block, HostArray, Window

ENOUGH = 4096  # valid pixels
_ROWS, _COLUMNS = 32, 256  # so that a window lies in one tile, or in few strips
SMALL_WINDOW = _ROWS * _COLUMNS
_WHOLE_UP_TO = 32  # windows
_FEW_BANDS = 16
_LATTICES = (4, 12, 36)


def lattices(shape: tuple[int, int], bands: int) -> Iterator[list[Window]]:
    """Ever more windows, for as long as an image shows too little. A small one is taken whole."""
    whole = Window(0, 0, *shape)
    rows = max(1, _ROWS * _FEW_BANDS // max(bands, _FEW_BANDS))
    if whole.size <= _WHOLE_UP_TO * rows * _COLUMNS:
        yield [whole]
        return
    for count in _LATTICES:
        tops, lefts = (
            sorted({size * (2 * i + 1) // (2 * count) // step * step for i in range(count)})
            for size, step in zip(shape, (rows, _COLUMNS), strict=True)
        )
        yield [Window(y, x, y + rows, x + _COLUMNS) & whole for y in tops for x in lefts]


def valid_pixels(blocks: Iterable[Block]) -> HostArray:
    """As `(pixel, band)`."""
    rows = [block.pixels if block.valid is None else block.pixels[block.valid] for block in blocks]
    return np.concatenate([row.reshape(-1, row.shape[-1]) for row in rows])

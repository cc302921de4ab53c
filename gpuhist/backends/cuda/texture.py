"""The launcher for texture.cu."""

from typing import Any

import cupy
import numpy as np

from gpuhist.backends.cuda.device import Kernel
from gpuhist.core import texture
from gpuhist.core.blocks import Array, Block, ceil_div

_TILE_HEIGHT, _TILE_WIDTH = 32, 64  # with its halo and sums, 46 KiB of shared memory
_MACROS: dict[str, Any] = {
    "TILE_HEIGHT": _TILE_HEIGHT,
    "TILE_WIDTH": _TILE_WIDTH,
    "COLOR_RADIUS": texture.COLOR_RADIUS,
    "ROUGHNESS_RADIUS": texture.ROUGHNESS_RADIUS,
    "PARTS": texture.PARTS,
    **{
        f"{name}_{field.upper()}": value
        for name in ("BRIGHTNESS", "REDNESS", "YELLOWNESS", "ROUGHNESS")
        for field, value in getattr(texture, name)._asdict().items()
    },
}


def texture_keys(block: Block) -> Array:
    height, width, _ = block.pixels.shape
    keys = cupy.empty(block.pixels.shape, np.uint8)
    tiles = ceil_div(height, _TILE_HEIGHT) * ceil_div(width, _TILE_WIDTH)
    kernel = Kernel("texture", "texture_keys", block, **_MACROS)
    kernel(tiles, block.pixels, block.valid, height, width, keys)
    return keys

"""The same jobs in plain CuPy: bincount, fused kernels, a table and cupyx's median."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import gpuhist

LLOYD_ITERATIONS = 10  # fewer than it needs to converge, which favours this side
_LLOYD_CHUNK = 1 << 24


class Toolkit(NamedTuple):
    """CuPy's parts; the tests put NumPy's in their place."""

    device: str
    xp: Any
    ndimage: Any
    fuse: Callable
    to_host: Callable
    seconds: Callable  # of one call, as the device sees it


def _square(red, green, blue, mean_red, mean_green, mean_blue):
    red, green, blue = red - mean_red, green - mean_green, blue - mean_blue
    return red * red + green * green + blue * blue


class Plain:
    def __init__(self, kit):
        xp = self.xp = kit.xp
        self._kit = kit

        def level(square, low, gain):
            return xp.floor((xp.sqrt(square) - low) * gain + 0.5).astype(np.uint8)

        self._square, self._level = kit.fuse(_square), kit.fuse(level)

    def count(self, band):
        return self.xp.bincount(band.ravel(), minlength=256**band.itemsize)

    def gray(self, band, k):
        counts = gpuhist.Histogram.from_counts(self._kit.to_host(self.count(band)))
        cuts = gpuhist.fit(counts, k, device="cpu").thresholds
        table = self.xp.asarray(np.uint8(np.searchsorted(cuts, range(256)) + 1))
        return self._kit.ndimage.median_filter(table.take(band), size=3)

    def distance(self, rgb, k):
        bands = [rgb[..., band] for band in range(3)]
        squares = self._square(*bands, *(b.sum(dtype=np.int64) / b.size for b in bands))
        low, high = self.xp.sqrt(squares.min()), self.xp.sqrt(squares.max())
        return self.gray(self._level(squares, low, 255 / (high - low)), k)

    def color(self, rgb, k):
        """Lloyd on the pixels, with both of its steps as matrix products."""
        xp, pixels = self.xp, rgb.reshape(-1, rgb.shape[2])
        centers = pixels[xp.arange(k) * (len(pixels) // k)].astype(np.float32)
        labels = xp.empty(len(pixels), np.uint8)
        for _ in range(LLOYD_ITERATIONS):
            sums, sizes = xp.zeros(centers.shape), xp.zeros((k, 1))
            for start in range(0, len(pixels), _LLOYD_CHUNK):
                points = pixels[start : start + _LLOYD_CHUNK].astype(np.float32)
                scores = centers @ points.T - (centers**2).sum(axis=1, keepdims=True) / 2
                nearest = labels[start : start + _LLOYD_CHUNK] = scores.argmax(axis=0)
                members = (nearest == xp.arange(k)[:, None]).astype(np.float32)
                sums += members @ points
                sizes += members.sum(axis=1, keepdims=True)
            centers = (sums / xp.maximum(sizes, 1)).astype(np.float32)
        return labels.reshape(rgb.shape[:2]) + 1

    def texture(self, rgb, k):
        """The same, on mean colours over 5 x 5 pixels and mean steps over 17 x 17."""
        xp, mean, colors = self.xp, self._kit.ndimage.uniform_filter, rgb.astype(np.float32)
        brightness, steps = colors.mean(axis=2), xp.zeros(rgb.shape[:2], np.float32)
        steps[1:] += xp.abs(xp.diff(brightness, axis=0))
        steps[:, 1:] += xp.abs(xp.diff(brightness, axis=1))
        return self.color(xp.dstack([mean(colors, (5, 5, 1)), mean(steps, 17)]), k)

"""Pixels to measure on: a patchwork of any size, cut from a few photographs."""

import numpy as np

import gpuhist

PATCH = 512


class Patchwork:
    """Each patch is a turned crop with an exposure of its own, as flight lines have."""

    def __init__(self, photos, seed):
        self._seed = seed
        self._photos = [
            np.pad(photo, [(0, max(0, PATCH - n)) for n in photo.shape[:2]] + [(0, 0)], "wrap")
            for photo in photos or [gpuhist.sample_image(2048, seed)]
        ]

    def patch(self, row, column):
        chance = np.random.default_rng([self._seed, row, column])
        photo = self._photos[chance.integers(len(self._photos))]
        top, left = chance.integers(np.subtract(photo.shape[:2], PATCH - 1))
        crop = np.rot90(photo[top : top + PATCH, left : left + PATCH], chance.integers(4))
        curves = np.outer(chance.uniform(0.93, 1.07, 3), range(256)).round().clip(0, 255)
        return np.dstack([curves[band].astype(np.uint8)[crop[..., band]] for band in range(3)])

    def stripes(self, side):
        """Each row of patches of a square image, with the number of its first pixel row."""
        patches = range(-(-side // PATCH))
        for row in patches:
            stripe = np.hstack([self.patch(row, column) for column in patches])
            yield row * PATCH, stripe[: side - row * PATCH, :side]

    def image(self, side):
        return np.vstack([stripe for _, stripe in self.stripes(side)])


def one_band(rgb):
    return np.ascontiguousarray(rgb[..., 1])


def widened(pixels):
    """14 bits in uint16, with sensor noise in the lowest."""
    noise = np.random.default_rng(0).integers(64, size=pixels.shape, dtype=np.uint16)
    return pixels.astype(np.uint16) << 6 | noise


def heights(rgb):
    return widened(one_band(rgb)) * np.float32(0.01) + np.float32(200)

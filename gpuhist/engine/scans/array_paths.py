"""Fast paths for an array that is whole in memory, which spare the general path's copies.

The benchmark suite `arrays` runs them, and `lazy` the general path.
"""

from functools import partial

import numpy as np

from gpuhist import backends
from gpuhist.core.blocks import Array, Block, Window
from gpuhist.core.rules import Projection
from gpuhist.engine.labeller import Content, Labeller, LevelMap
from gpuhist.engine.scans.arrays import ArrayPixels, ArrayScan
from gpuhist.engine.steps import render_each
from gpuhist.io.meaning.meaning import Meaning


class WholeArrayScan(ArrayScan):
    @classmethod
    def of(cls, block: Block, threads: int | None = None) -> "WholeArrayScan":
        """Of values that need no interpreting."""
        return cls([block], Meaning.plain(block.pixels.shape[2]), threads=threads)

    @property
    def is_one_block(self) -> bool:
        """Whether to take the image whole. A GPU does where that copies nothing."""
        small = self.threads == 1 and self.window.size <= self.block_pixels(self.backend)
        packed = self._first.flags.c_contiguous and self._first.shape[2] == self.bands
        return small or (packed and self.home.name == "cuda")

    def whole(self, projection: Projection | None = None) -> Block:
        return self.pixels(self.backend).load(self._stored[0], projection)

    def render(self, content: Content) -> Array:
        """Label and smooth whole rows straight into the result; on a GPU, in one kernel."""
        labeller = content.for_job(self.window.size)
        if not (isinstance(labeller, Labeller) and labeller.rule_is_all) or labeller.halo:
            return super().render(content)
        out = self.empty(np.dtype(np.uint8))

        def task(pixels: ArrayPixels, window: Window) -> int:
            if pixels.backend is not self.home or pixels.block_shape[1] < self.window.right:
                return self.render_into(out, labeller, pixels, window)
            rule = labeller.rule(pixels.backend)
            for rows in window.divided(*pixels.block_shape):
                around = rows.grown(labeller.radius) & self.window
                pixels.backend.label(
                    pixels.load(self._stored[0].within(around), labeller.projection),
                    rule,
                    window=labeller.window,
                    majority=labeller.majority,
                    top=rows.top - around.top,
                    out=out.within(rows).pixels[..., 0],
                )
            return window.size

        self.run(task, partial(render_each, labeller), labeller.radius)
        return out.pixels[..., 0]

    def of_levels(self, projection: Projection) -> "WholeArrayScan":
        """Project once, for counting and for labelling."""
        levels, masked = self.empty(projection.dtype, projection.outputs), []

        def task(pixels: ArrayPixels, window: Window) -> int:
            for block in (load(None) for load in pixels.read(window)):
                out = levels.within(block.window).pixels
                if pixels.backend is self.home and out.flags.c_contiguous:
                    pixels.backend.project(block.pixels, projection, out)
                else:
                    backends.store(pixels.backend.project(block.pixels, projection), out)
                if block.valid is not None:
                    masked.append(backends.moved(Block(block.valid), self.home).at(block.window))
            return window.size

        self.run(task, partial(render_each, LevelMap(projection)))
        with self.session(self.home):
            valid = self.home.xp.ones(self.window.shape, bool) if masked else None
            for mask in masked:
                valid[mask.window.slices] = mask.pixels  # type: ignore[index]
        return WholeArrayScan(
            [Block(levels.pixels, valid)],
            Meaning.plain(projection.outputs),
            name=self.name,
            device=self.device,
            threads=self.threads,
        )

"""The report of a map, made from what the passes already gathered."""

from collections.abc import Sequence

import numpy as np

from gpuhist.core.blocks import Block, HostArray
from gpuhist.engine.preview import Preview
from gpuhist.engine.scans.array_paths import WholeArrayScan
from gpuhist.report.page import render
from gpuhist.results import classes, palette
from gpuhist.results.histogram import Histogram
from gpuhist.results.model import Model


def page(
    model: Model,
    rows: Sequence[classes.ClassRow],
    preview: Preview,
    labels: HostArray,
    **facts: object,
) -> str:
    """`labels` are those of the preview's pixels, and `facts` go to the page as they are."""
    histogram = model.histogram or _counted(preview, model)
    photo = palette.to_display(preview.colors, preview.valid)
    return render(
        model=model,
        rows=rows,
        headings=classes.headings(rows),
        preview=preview,
        photo=np.broadcast_to(photo, (*preview.valid.shape, 3)),
        labels=labels,
        contrasting=None,
        draw_model=model._draw,
        histogram=histogram,
        curve=histogram and model._curve(histogram, min(model.k, 32)),
        **facts,
    )


def _counted(preview: Preview, model: Model) -> Histogram | None:
    """For a model that was loaded."""
    scan = WholeArrayScan.of(Block(preview.used, preview.valid))
    histogram = Histogram._of(scan, model._binning)
    return histogram if histogram.total else None

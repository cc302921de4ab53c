"""The calls that take arrays; `histogram` and `fit` also take files."""

from typing import Any, Unpack

from gpuhist.core.locations import PathLike
from gpuhist.core.settings import Classes, CountOptions, FitOptions, ReadOptions, check
from gpuhist.engine.runners.base import Progress
from gpuhist.engine.scans.arrays import ArrayScan
from gpuhist.engine.scans.base import Scan
from gpuhist.engine.scans.inputs import array_scan, hold, reading_like
from gpuhist.errors import OptionError
from gpuhist.io.read.arrays import bare
from gpuhist.io.read.kinds import saved_histogram
from gpuhist.io.storage.listing import names_files
from gpuhist.pipeline import fitting, job, segmenting
from gpuhist.results.histogram import Histogram
from gpuhist.results.model import Model


def histogram(
    source: Any,
    *,
    like: Histogram | Model | None = None,
    progress: Progress | None = None,
    **options: Unpack[CountOptions],
) -> Histogram:
    """Count the valid pixels of an array, or of files. With `like`, share its method and bins.

    >>> histogram(np.uint8([[0, 2, 2]])).counts[:3].tolist()
    [1, 0, 2]
    """
    settings, binning = check(options, CountOptions), like.binning if like else None
    if binning and (
        settings.given("bins", "clip") or settings.method not in ("auto", binning.method)
    ):
        raise OptionError("`like` sets the method and the bins; leave out `method`, `bins`, `clip`")

    settings = reading_like(settings, binning)

    def count(scan: Scan) -> Histogram:
        if binning is None:
            found, counted = fitting.calibrate(scan, settings)
        else:
            binning.check_input("histogram", scan.name, scan.bands, scan.dtype)
            found, counted = binning, scan
        counts = fitting.count(counted, found)
        fitting.tell(scan, counts.strays)
        return counts

    if names_files(source):
        with job.counting(source, settings, binning, progress) as scan:
            return count(scan)
    return count(array_scan(hold(source, settings), settings, binning))


def fit(
    source: Any,
    k: Classes = None,
    *,
    progress: Progress | None = None,
    **options: Unpack[FitOptions],
) -> Model:
    """Fit k classes (5 by default) to every valid pixel of an array, files or a Histogram.

    Raises InputError if there are no valid pixels, or fewer distinct values than k.

    >>> fit(np.uint8([[10, 12, 20, 22]]), k=2).thresholds.tolist()
    [16.0]
    """
    settings = check(options, FitOptions, k=k)
    if saved := saved_histogram(source):
        source = Histogram.load(saved)
    if isinstance(source, Histogram):
        return fitting.fit_histogram(source, settings)
    if names_files(source):
        with job.counting(source, settings, None, progress) as stored:
            return job.fit_stored(stored, settings)
    scan = array_scan(hold(source, settings), settings)
    if not isinstance(scan, ArrayScan):
        return fitting.fit_scan(scan, settings)
    with scan.session():
        return fitting.fit_scan(scan, settings, scan.backend)


def segment(
    image: Any,
    k: Classes = None,
    *,
    smooth: int | None = None,
    model: Model | PathLike | None = None,
    **options: Unpack[FitOptions],
) -> Any:
    """Fit and label an array `(y, x)` or `(y, x, band)`: NumPy, CuPy, Dask or xarray.

    With `model`, nothing is fitted.
    Returns uint8 `(y, x)` of the same kind, with classes 1 to k and 0 for nodata.

    >>> segment(np.uint8([[10, 10, 100, 100, 200, 200]]), k=3).tolist()
    [[1, 1, 2, 2, 3, 3]]
    """
    settings = check(options, FitOptions, k=k, smooth=smooth)
    if given := job.given_model(model, settings):
        return given.label(image, settings)
    held = hold(image, settings)
    return held.wrap(segmenting.segment_scan(array_scan(held, settings), settings), 0)


def segment_stack(
    images: Any,
    k: Classes = None,
    *,
    smooth: int | None = None,
    **options: Unpack[FitOptions],
) -> Any:
    """`segment` each image of `(image, y, x)` or `(image, y, x, band)`, with a model each.

    `gray` on 8 or 16 bits takes many images in each launch. `channel_axis` counts within an
    image, and `mask` is `(image, y, x)`.

    >>> segment_stack(np.uint8([[[0, 1, 9]], [[50, 90, 91]]]), k=2).tolist()
    [[[1, 1, 2]], [[1, 2, 2]]]
    """
    settings = check(options, FitOptions, k=k, smooth=smooth)
    return segmenting.segment_stack(bare(images), settings)


def distance_map(image: Any, *, clip: bool = True, **options: Unpack[ReadOptions]) -> Any:
    """Each pixel's distance from the mean, as uint8 levels from 0 to 255. Nodata gives 0.

    >>> distance_map(np.uint8([[[0, 0, 0], [30, 30, 30], [90, 90, 90]]])).tolist()
    [[191, 0, 255]]
    """
    settings = check(options, ReadOptions, method="distance", clip=clip)
    held = hold(image, settings)
    scan = array_scan(held, settings)
    projection = fitting.calibrate(scan, settings)[0].scale.projection
    assert projection
    levels = scan.level_map(projection)
    fitting.tell(scan)
    return held.wrap(levels, None)

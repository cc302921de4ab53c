"""What the public calls on arrays do, once their options are checked."""

from typing import Any, NamedTuple

from gpuhist import backends
from gpuhist.core.locations import PathLike
from gpuhist.core.settings import Settings
from gpuhist.engine.labeller import LevelMap
from gpuhist.engine.runners.base import Progress
from gpuhist.engine.scans.base import Scan
from gpuhist.errors import OptionError
from gpuhist.inputs.scans import array_scan, hold, reading_like
from gpuhist.io.read.kinds import saved_histogram
from gpuhist.io.storage.listing import names_files
from gpuhist.pipeline import fitting, job, modelling, segmenting
from gpuhist.results.histogram import Histogram
from gpuhist.results.model import Model


class Fitted(NamedTuple):
    model: Model
    device: str  # of files, or of the solver


def histogram(
    source: Any, settings: Settings, like: Histogram | Model | None, progress: Progress | None
) -> Histogram:
    binning = like._binning if like else None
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
        counts = Histogram._of(counted, found)
        fitting.tell(scan, counts.strays)
        return counts

    if names_files(source):
        with job.counting(source, settings, binning, progress) as scan:
            return count(scan)
    return count(array_scan(hold(source, settings), settings, binning))


def fit(source: Any, settings: Settings, progress: Progress | None) -> Fitted:
    if saved := saved_histogram(source):
        source = Histogram.load(saved)
    if isinstance(source, Histogram):
        if settings.train is not None:
            raise OptionError("`train` needs the image, and a histogram has no places")
        device = backends.choose(settings.device).name
        return Fitted(modelling.named(fitting.fit_histogram(source, settings), settings), device)
    if names_files(source):
        with job.counting(source, settings, None, progress) as stored:
            return Fitted(job.fit_stored(stored, settings), stored.seen.device)
    held = hold(source, settings)
    scan = array_scan(held, settings)
    return Fitted(
        modelling.fit(scan, [(held, scan.meaning.selection)], settings), scan.backend.name
    )


def segment(image: Any, settings: Settings, model: Model | PathLike | None) -> Any:
    if given := modelling.given_model(model, settings):
        return given._label(image, settings)
    held = hold(image, settings)
    scan = array_scan(held, settings)
    if settings.given("train", "classes"):
        fitted = modelling.fit(scan, [(held, scan.meaning.selection)], settings)
        return held.wrap(scan.render(fitted._labeller(settings.smooth)), 0)
    return held.wrap(segmenting.segment_scan(scan, settings), 0)


def distance_map(image: Any, settings: Settings) -> Any:
    held = hold(image, settings)
    scan = array_scan(held, settings)
    projection = fitting.calibrate(scan, settings)[0].scale.projection
    assert projection
    levels = scan.render(LevelMap(projection))
    fitting.tell(scan)
    return held.wrap(levels, None)

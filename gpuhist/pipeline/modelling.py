"""A model as its user asked for it: fitted, trained or given, and then named by any legend."""

from collections.abc import Sequence
from dataclasses import replace

from gpuhist.core.locations import PathLike
from gpuhist.core.settings import Settings
from gpuhist.engine.scans.base import Scan
from gpuhist.errors import OptionError
from gpuhist.io.meaning.validity import Selection
from gpuhist.io.read.opening import CLASS_MAP, open_mosaic
from gpuhist.io.read.source import Source
from gpuhist.io.vectors.features import is_vector, read_features
from gpuhist.pipeline import fitting
from gpuhist.results.legend import read_entries, with_legend
from gpuhist.results.model import Model

_SOLVING = ("k", "solver", "init", "max_iter", "thresholds")
_FITTING = (*_SOLVING, "method", "bins", "space", "clip", "train")


def given_model(model: Model | PathLike | None, settings: Settings) -> Model | None:
    if model is None:
        return None
    if unused := settings.given(*_FITTING):
        raise OptionError(f"`{unused[0]}` applies to fitting; with `model`, nothing is fitted")
    model = model if isinstance(model, Model) else Model.load(model)
    return named(replace(model, _colors=None) if settings.palette else model, settings)


def fit(scan: Scan, images: Sequence[tuple[Source, Selection]], settings: Settings) -> Model:
    """`images` are those that the scan reads, for training."""
    if settings.classes:
        read_entries(settings.classes)  # a fault in it should not wait for the passes
    if settings.train is None:
        return named(fitting.fit_scan(scan, settings), settings)
    if unused := settings.given(*_SOLVING, "bins"):
        raise OptionError(
            f"`{unused[0]}` does not apply with `train`, whose samples give the classes"
        )
    from gpuhist.pipeline.training import train

    return named(train(scan, images, settings), settings)


def files_of(settings: Settings) -> list[str]:
    """Those that samples and a legend are read from."""
    files = [settings.classes] if settings.classes else []
    if isinstance(settings.train, str) and is_vector(settings.train):
        files += read_features(settings.train, "train").files
    elif isinstance(settings.train, str):
        files += open_mosaic(settings.train, CLASS_MAP, as_colors=False).raster.files
    return files


def named(model: Model, settings: Settings) -> Model:
    model = with_legend(model, settings.classes) if settings.classes else model
    return replace(model, _palette=settings.palette) if settings.palette else model

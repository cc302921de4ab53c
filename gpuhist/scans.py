"""From an input and a method's choice of bands to a scan of its pixels."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from gpuhist import methods
from gpuhist.binning import Binning, describe
from gpuhist.engine.arrays import ArrayScan
from gpuhist.engine.runners import Progress, no_progress
from gpuhist.engine.stored import StoredScan, UnreadableImagesError
from gpuhist.errors import OptionError
from gpuhist.io.arrays import Image, is_lazy
from gpuhist.io.source import Source
from gpuhist.io.validity import Roles, Selection, working_dtype
from gpuhist.settings import Settings

if TYPE_CHECKING:
    from gpuhist.engine.lazy import LazyScan


def selection_for(
    name: str, roles: Roles, settings: Settings, like: Binning | None, nodata: float | None
) -> Selection:
    """The bands that the settings choose, or that an earlier histogram or model did."""
    method = methods.named(like.method) if like else methods.for_image(settings, roles)
    bands = settings.bands or (like.bands if like else None)
    return methods.select(name, roles, method.default_bands(roles), bands, nodata)


def array_scan(
    image: Image, settings: Settings, like: Binning | None = None, threads: int | None = None
) -> "ArrayScan | LazyScan":
    selection = selection_for("the image", image.roles, settings, like, image.nodata)
    if is_lazy(image.pixels):
        from gpuhist.engine.lazy import LazyScan

        return LazyScan(image.pixels, image.mask, selection, settings)
    if settings.scheduler is not None:
        raise OptionError("`scheduler` applies to files and Dask arrays, not to arrays in memory")
    return ArrayScan(image.pixels, image.mask, selection, settings.device, threads)


def stored_scan(
    sources: Sequence[Source],
    settings: Settings,
    like: Binning | None,
    client: Any,
    progress: Progress | None = None,
    threads: int | None = None,
) -> StoredScan:
    """Several sources are separate images, which must be of one kind."""
    selections, kinds, failures = [], {}, {}
    for index, raster in enumerate(source.raster for source in sources):
        try:
            selection = selection_for(raster.name, raster.roles, settings, like, settings.nodata)
        except OptionError as error:
            if len(sources) == 1:
                raise
            failures[index] = str(error)
            continue
        selections.append(methods.with_colors(selection, raster.roles))
        kinds[index] = describe(len(selection.bands), working_dtype(raster.dtype).name)
    listed = list(kinds.values())
    usual = max(dict.fromkeys(listed), key=listed.count, default="")
    for index in (index for index, kind in kinds.items() if kind != usual):
        other = sources[list(kinds)[listed.index(usual)]].raster.name
        failures[index] = (
            f"{sources[index].raster.name} gives {kinds[index]}, but {other} gives {usual}"
        )
    if failures:
        raise UnreadableImagesError(failures)
    return StoredScan(sources, selections, settings, client, progress or no_progress, threads)

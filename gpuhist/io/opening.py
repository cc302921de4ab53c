"""From locations to sources: one image, a mosaic, or separate images."""

from pathlib import Path

from gpuhist.errors import GridError, InputError, MissingInputError, OptionError
from gpuhist.io.inputs import Inputs, expand, is_zarr
from gpuhist.io.locations import is_remote, shown
from gpuhist.io.source import Source
from gpuhist.settings import Settings


def open_image(location: str, settings: Settings, as_colors: bool = True) -> Source:
    if not is_remote(location):
        if not Path(location).exists():
            raise MissingInputError(f"{location} does not exist; check the path")
        if Path(location).is_file() and not Path(location).stat().st_size:
            raise InputError(f"{location} is empty; copy it again")
    if is_zarr(location):
        from gpuhist.io.zarr_source import ZarrSource

        return ZarrSource(location, settings.channel_axis, settings.select)
    if unused := settings.given("channel_axis", "select"):
        raise OptionError(f"`{unused[0]}` applies to arrays and Zarr, not to {shown(location)}")
    from gpuhist.io.gdal import GdalSource

    return GdalSource(location, as_colors)


def open_mosaic(images: list[str], settings: Settings, as_colors: bool = True) -> Source:
    from gpuhist.io.mosaic import Mosaic

    parts = [open_image(image, settings, as_colors) for image in images]
    return parts[0] if len(parts) == 1 else Mosaic(parts)


def open_to_count(inputs: Inputs, settings: Settings) -> list[Source]:
    """A mosaic if the files make one, so overlaps count once; otherwise separate images.

    Files with one footprint, such as two dates of a scene, are separate images too.
    """
    from gpuhist.io.mosaic import Mosaic

    parts = [open_image(image, settings) for image in expand(inputs)]
    try:
        mosaic = Mosaic(parts) if len(parts) > 1 else None
    except GridError:
        return parts
    distinct = mosaic and len(set(map(tuple, mosaic.places.tolist()))) == len(parts)
    return [mosaic] if mosaic and distinct else parts

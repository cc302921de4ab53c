"""What every stored image offers: a description, and blocks read by window."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial

import numpy as np

from gpuhist.core.blocks import Block, HostArray, Window
from gpuhist.core.settings import MAX_BANDS, Settings
from gpuhist.errors import InputError, OptionError
from gpuhist.io.georeference import Georeference
from gpuhist.io.meaning import inference
from gpuhist.io.meaning.bands import Band, Bands, Roles, roles_of
from gpuhist.io.meaning.inference import Finding
from gpuhist.io.meaning.sampling import lattices
from gpuhist.io.meaning.validity import Selection, to_block
from gpuhist.io.storage.access import reading

MAX_SIDE = 10_000_000
MAX_PIXELS = 10**13
MAX_CHUNK_BYTES = 1 << 31
BLOCK_BYTES = 6 << 20

Reader = Callable[[Window], Block]
Raw = tuple[HostArray, HostArray | None]  # all bands as stored, and any mask
RawReader = Callable[[Window], Raw]
RawLook = Callable[[Sequence[Window]], Iterator[Raw]]


@dataclass(frozen=True)
class Raster:
    """An image's description. Making one of files checks it against the limits."""

    name: str  # fit to show: no credentials
    shape: tuple[int, int]
    dtype: np.dtype
    bands: Bands
    chunk: tuple[int, int]  # the pixels that are decoded together
    masked: bool = False
    sequential: bool = False  # decodes only from the top down
    reader_bytes: int = 0  # what a reader holds between reads
    georeference: Georeference = field(default_factory=Georeference)
    files: tuple[str, ...] = field(default=(), repr=False)
    is_map: bool = False  # written by gpuhist
    resampled: tuple[str, ...] = ()  # the names of the images in it that were

    def __post_init__(self) -> None:
        (height, width), (rows, columns), bands = self.shape, self.chunk, len(self.bands)
        check_dtype(self.name, self.dtype)
        if not height * width * bands:
            raise InputError(f"{self.name} holds no pixels")
        if not self.files:
            return
        if min(self.chunk) < 1:
            raise InputError(f"{self.name} is damaged: it claims tiles of no pixels")
        if max(self.shape) > MAX_SIDE or height * width > MAX_PIXELS or bands > MAX_BANDS:
            raise InputError(
                f"{self.name} claims {width:,} x {height:,} pixels in {bands:,} bands, beyond the "
                f"limits of {MAX_SIDE:,} a side, {MAX_PIXELS:.0e} in all and {MAX_BANDS:,} bands; "
                "check that the file is not damaged"
            )
        if rows * columns * self.pixel_bytes > MAX_CHUNK_BYTES:
            raise InputError(
                f"{self.name} claims tiles of {columns:,} x {rows:,} pixels, beyond the limit of "
                "2 GiB each; if the file is not damaged, store it in smaller tiles"
            )

    @property
    def window(self) -> Window:
        return Window(0, 0, *self.shape)

    @property
    def roles(self) -> Roles:
        return roles_of(self.bands)

    @property
    def pixel_bytes(self) -> int:
        return len(self.bands) * self.dtype.itemsize

    @property
    def block_shape(self) -> tuple[int, int]:
        """The shape of one read: whole chunks, and about BLOCK_BYTES of them."""
        rows, columns = map(min, self.chunk, self.shape)
        pixels = BLOCK_BYTES // max(3, self.pixel_bytes)
        across = max(1, pixels // (max(rows, 512) * columns))
        columns = min(across * columns, self.shape[1])
        return rows * max(1, pixels // (rows * columns)), columns


def check_dtype(name: str, dtype: np.dtype) -> None:
    if dtype.kind not in "biuf":
        cure = "take their magnitude first" if dtype.kind == "c" else "convert them first"
        raise InputError(f"{name} holds {dtype} values, not real numbers; {cure}")


class Source(ABC):
    """A stored image. It pickles as paths and a description, and is opened inside each task."""

    raster: Raster
    once_stored_as: np.dtype | None = None  # for floats that xarray made of a file's integers

    @abstractmethod
    def open(self, selection: Selection) -> AbstractContextManager[Reader]:
        """A reader for one thread."""

    def overlaps(self, window: Window) -> bool:
        """Whether the window may hold any pixels."""
        return True

    def looks(self) -> Iterator[list[Window]]:
        """Where to look at the image: a few windows, and then more."""
        return lattices(self.raster.shape, len(self.raster.bands))

    def blocks(self, windows: Sequence[Window], selection: Selection) -> Iterator[Block]:
        """A few windows, for a look at the image."""
        with self.open(selection) as read:
            yield from map(read, windows)


class FileSource(Source):
    """One file, store or array, whose undeclared nodata is judged when it is first read."""

    may_have_border = False
    _borders: dict[str, int] | None = None
    _ordinary: HostArray | None = None

    @abstractmethod
    def open_raw(self) -> AbstractContextManager[RawReader]: ...

    @contextmanager
    def open(self, selection: Selection) -> Iterator[Reader]:
        with self.open_raw() as read_raw:

            def read_named(window: Window) -> Raw:
                with reading(self.raster.name):
                    return read_raw(window)

            def read(window: Window) -> Block:
                raw = read_named(window)
                look = partial(self._look, read_named, (window, raw))
                return to_block(*raw, self.completed(selection, look)).at(window)

            yield read

    def completed(self, selection: Selection, look: RawLook) -> Selection:
        """The selection with all that this image declares, or shows when `look` reads windows."""
        raster, bands = self.raster, self.raster.bands
        if selection.findings is None:
            return selection._replace(declared=bands)
        if self.may_have_border and selection.alpha is None:
            if self._borders is None:
                self._borders = inference.borders(
                    raster.shape, raster.dtype, self.looks, partial(_stored, look)
                )
            for kind, value in self._borders.items():
                selection.findings.add(Finding(kind, value, raster.name))
                bands = tuple(band._replace(nodata=(*band.nodata, value)) for band in bands)
        ordinary = (
            partial(self._ordinary_ranges, look, bands) if raster.dtype.itemsize > 1 else None
        )
        return selection._replace(declared=bands, ordinary=ordinary, image=raster.name)

    def _ordinary_ranges(self, look: RawLook, bands: Bands) -> HostArray:
        if self._ordinary is None:
            stored = tuple(Band(nodata=band.nodata) for band in bands)
            selection = Selection(tuple(range(len(bands))), by_band=True, declared=stored)
            self._ordinary = inference.ordinary_ranges(
                self.looks(), lambda windows: (to_block(*raw, selection) for raw in look(windows))
            )
        return self._ordinary

    def _look(
        self, read: RawReader, at_hand: tuple[Window, Raw], windows: Sequence[Window]
    ) -> Iterator[Raw]:
        """Small windows, from the chunks that were decoded last as far as they go."""
        read = lru_cache(maxsize=2)(read)
        for window in windows:
            held, raw = at_hand
            if (window & held) != window:
                held = window.snapped(*self.raster.chunk) & self.raster.window
                raw = read(held)
            pixels, mask = Block(*raw).at(held).within(window)
            yield pixels, mask


def _stored(look: RawLook, windows: Sequence[Window]) -> Iterator[Block]:
    return (Block(np.array(pixels), mask) for pixels, mask in look(windows))


def declare(layers: Sequence[FileSource], settings: Settings, placed: bool = False) -> None:
    """Put the options in place of what one image's layers declare. They are `placed` on the
    ground if their rasters say so, or the caller does."""
    count = sum(len(layer.raster.bands) for layer in layers)
    scales, offsets = (_for_each_band(name, settings, count) for name in ("scale", "offset"))
    for layer in layers:
        raster = layer.raster
        if settings.given("nodata", "scale", "offset"):
            bands = tuple(
                band._replace(
                    nodata=band.nodata if settings.nodata is None else settings.nodata,
                    scale=next(scales, band.scale),
                    offset=next(offsets, band.offset),
                )
                for band in raster.bands
            )
            layer.raster = replace(raster, bands=bands)
        declares = raster.masked or any(band.nodata for band in layer.raster.bands)
        where = raster.georeference
        layer.may_have_border = bool(placed or where.transform or where.gcps) and not declares


def _for_each_band(name: str, settings: Settings, count: int) -> Iterator[float]:
    numbers = getattr(settings, name) or ()
    if len(numbers) not in (0, 1, count):
        raise OptionError(
            f"`{name}` has {len(numbers)} numbers; give one, or one for each of {count} bands"
        )
    return iter(numbers * count if len(numbers) == 1 else numbers)

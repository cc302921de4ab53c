"""What every stored image offers: a description, and blocks read by window."""

import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from weakref import WeakKeyDictionary

import numpy as np

from gpuhist.core.blocks import Block, HostArray, Window
from gpuhist.core.locations import is_remote
from gpuhist.core.settings import MAX_BANDS, Settings
from gpuhist.errors import InputError, OptionError
from gpuhist.io.georeference import Georeference
from gpuhist.io.meaning import inference
from gpuhist.io.meaning.bands import Band, Bands, Roles, roles_of
from gpuhist.io.meaning.inference import Finding
from gpuhist.io.meaning.sampling import lattices
from gpuhist.io.meaning.validity import Selection, to_block
from gpuhist.io.read.ahead import read_each
from gpuhist.io.storage.access import reading

MAX_SIDE = 10_000_000
MAX_PIXELS = 10**13
MAX_CHUNK_BYTES = 1 << 31
BLOCK_BYTES = 6 << 20

Reader = Callable[[Window], Block]
Raw = tuple[HostArray, HostArray | None]  # all bands as stored, and any mask
RawReader = Callable[[Window], Raw]
RawLook = Callable[[Sequence[Window]], Iterator[Raw]]  # in any order

# One reader looks at an image for all. Sources pickle, so they cannot hold their locks.
_looking: "WeakKeyDictionary[Source, threading.Lock]" = WeakKeyDictionary()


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
    block_factor: int = 1  # how many times BLOCK_BYTES a read takes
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

    @cached_property
    def reads_ahead(self) -> bool:
        """Whether reads wait for a server, and may come in any order."""
        return not self.sequential and any(map(is_remote, self.files))

    @property
    def roles(self) -> Roles:
        return roles_of(self.bands)

    @property
    def pixel_bytes(self) -> int:
        return len(self.bands) * self.dtype.itemsize

    @property
    def block_shape(self) -> tuple[int, int]:
        """The shape of one read: whole chunks, and some megabytes of them."""
        rows, columns = map(min, self.chunk, self.shape)
        pixels = self.block_factor * BLOCK_BYTES // max(3, self.pixel_bytes)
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
    uncompressed = False  # and in one local file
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

    def blocks(
        self, windows: Sequence[Window], selection: Selection
    ) -> Generator[Block, None, None]:
        if self.raster.reads_ahead:
            selection = selection._replace(shared={})
        return read_each(partial(self.open, selection), windows, self.raster.reads_ahead)


class FileSource(Source):
    """One file, store or array, whose undeclared nodata is judged when it is first read."""

    may_have_border = False
    _borders: dict[str, int] | None = None
    _ordinary: HostArray | None = None

    @abstractmethod
    def open_raw(self) -> AbstractContextManager[RawReader]: ...

    @contextmanager
    def _open_named(self) -> Iterator[RawReader]:
        with self.open_raw() as read_raw:
            yield reading(self.raster.name)(read_raw)

    @contextmanager
    def open(self, selection: Selection) -> Iterator[Reader]:
        with self._open_named() as read_raw:

            def read(window: Window) -> Block:
                raw = read_raw(window)
                look = partial(self._look, read_raw, Block(*raw).at(window))
                return to_block(*raw, self.completed(selection, look)).at(window)

            yield read

    def completed(self, selection: Selection, look: RawLook) -> Selection:
        """The selection with all that this image declares, or shows when `look` reads windows."""
        raster, bands = self.raster, self.raster.bands
        if selection.findings is None:
            return selection._replace(declared=bands)
        if self.may_have_border and selection.alpha is None:
            with _looking.setdefault(self, threading.Lock()):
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
        with _looking.setdefault(self, threading.Lock()):
            if self._ordinary is None:
                stored = tuple(Band(nodata=band.nodata) for band in bands)
                selection = Selection(tuple(range(len(bands))), by_band=True, declared=stored)
                self._ordinary = inference.ordinary_ranges(
                    self.looks(), lambda parts: (to_block(*raw, selection) for raw in look(parts))
                )
            return self._ordinary

    def _look(self, read: RawReader, at_hand: Block, windows: Sequence[Window]) -> Iterator[Raw]:
        """Small windows, from the block at hand or else from the whole chunks around them."""

        def around(window: Window) -> Window:
            if (window & at_hand.window) == window:
                return at_hand.window
            return window.snapped(*self.raster.chunk) & self.raster.window

        groups: dict[Window, list[Window]] = defaultdict(list)
        for window in windows:
            groups[around(window)].append(window)
        lacking = [held for held in groups if held != at_hand.window]
        raws: Iterator[Raw] = map(read, lacking)
        if self.raster.reads_ahead:
            raws = read_each(self._open_named, lacking, ahead=True)
        for held, parts in groups.items():
            block = at_hand if held == at_hand.window else Block(*next(raws)).at(held)
            for window in parts:
                pixels, mask = block.within(window)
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

"""What every stored image offers: a description, and blocks read by window."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field

import numpy as np

from gpuhist.blocks import Block, HostArray, Window
from gpuhist.errors import GpuhistError, InputError
from gpuhist.io.georeference import Georeference
from gpuhist.io.locations import scrubbed
from gpuhist.io.validity import Roles, Selection, to_block

MAX_SIDE = 10_000_000
MAX_PIXELS = 10**13
MAX_BANDS = 4096
MAX_CHUNK_BYTES = 1 << 31
CELL_BYTES = 6 << 20

Reader = Callable[[Window], Block]
RawReader = Callable[[Window], tuple[HostArray, HostArray | None]]  # pixels and their mask


@dataclass(frozen=True)
class Raster:
    """A stored image's description. Making one checks it against the limits."""

    name: str  # fit to show: no credentials
    shape: tuple[int, int]
    dtype: np.dtype
    roles: Roles
    chunk: tuple[int, int]  # the pixels that are decoded together
    nodata: tuple[float | None, ...] = ()
    masked: bool = False
    sequential: bool = False  # decodes only from the top down
    reader_bytes: int = 0  # what a reader holds between reads
    georeference: Georeference = field(default_factory=Georeference)
    files: tuple[str, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        (height, width), (rows, columns), bands = self.shape, self.chunk, len(self.roles)
        check_dtype(self.name, self.dtype)
        if not height * width * bands:
            raise InputError(f"{self.name} holds no pixels")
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
    def pixel_bytes(self) -> int:
        return len(self.roles) * self.dtype.itemsize

    @property
    def cell(self) -> tuple[int, int]:
        """The shape of one read: whole chunks, and about CELL_BYTES of them."""
        rows, columns = map(min, self.chunk, self.shape)
        pixels = CELL_BYTES // max(3, self.pixel_bytes)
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

    @abstractmethod
    def open(self, selection: Selection) -> AbstractContextManager[Reader]:
        """A reader for one thread."""

    def overlaps(self, window: Window) -> bool:
        """Whether the window may hold any pixels."""
        return True


class FileSource(Source):
    """One file or store, whose failures are reported under its name."""

    @abstractmethod
    def open_raw(self) -> AbstractContextManager[RawReader]: ...

    @contextmanager
    def open(self, selection: Selection) -> Iterator[Reader]:
        with self.open_raw() as read_raw:

            def read(window: Window) -> Block:
                with reading(self.raster.name):
                    raw, mask = read_raw(window)
                return to_block(raw, mask, selection, self.raster.nodata)

            yield read


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Report whatever a decoder raises as one message that names the file."""
    try:
        yield
    except (GpuhistError, MemoryError):
        raise
    except (FileNotFoundError, PermissionError) as error:
        cause = error.strerror or type(error).__name__
        raise InputError(f"cannot open {name}: {cause}; check the path and its access") from None
    except Exception as error:
        cause = scrubbed(str(error.__cause__ or error)).rstrip(".") or type(error).__name__
        raise InputError(
            f"cannot read {name}: {cause}. It may be truncated, damaged or not a raster"
        ) from None

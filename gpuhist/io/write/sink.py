"""What every output format offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from gpuhist.core.blocks import HostArray, Window
from gpuhist.io.georeference import Georeference

Send = Callable[[Any], None]
Write = Callable[[Window, Sequence[HostArray]], None]


@dataclass(frozen=True)
class MapFormat:
    """An image of integers to write. A stripe is its values and then, if `masked`, their mask."""

    name: str  # "labels", or "distance", in which every value is a level
    shape: tuple[int, int]
    georeference: Georeference
    masked: bool = False
    dtype: DTypeLike = "uint8"
    nodata: float | None = 0

    def __post_init__(self) -> None:
        limits, nodata = np.iinfo(np.dtype(self.dtype).name), self.nodata
        # A value that the type cannot hold marks no pixel.
        held = nodata is not None and limits.min <= nodata <= limits.max and nodata % 1 == 0
        marks = held and self.name == "labels"
        object.__setattr__(self, "nodata", int(nodata or 0) if marks else None)

    @property
    def stored(self) -> np.dtype:
        """Its type, in the byte order of files."""
        return np.dtype(self.dtype).newbyteorder("<")

    def blank(self, shape: tuple[int, ...], is_mask: bool = False) -> HostArray:
        """Pixels that are all nodata."""
        dtype = np.uint8 if is_mask else self.stored
        if is_mask or not self.nodata:
            return np.zeros(shape, dtype)
        return np.full(shape, self.nodata, dtype)


@dataclass(frozen=True)
class Legend:
    """What is known only at the end: each class's colour and name, if any, and text metadata."""

    colors: Mapping[int, Sequence[int]]
    tags: Mapping[str, str]
    names: Mapping[int, str] = field(default_factory=dict)

    @property
    def classes(self) -> list[int]:
        return sorted({*self.colors, *self.names})

    @property
    def marked_tags(self) -> Mapping[str, str]:
        """At least one, for formats in which only the tags show that gpuhist wrote the map."""
        return self.tags or {"GPUHIST_MAP": "classes"}

    def color_table(self, map_format: MapFormat) -> HostArray | None:
        """Red, green, blue and alpha up to the last class, if its type can index a table."""
        dtype, nodata = np.dtype(map_format.dtype), map_format.nodata
        if dtype.kind != "u" or dtype.itemsize > 2:
            return None
        labels = [label for label in self.colors if 0 <= label < 256**dtype.itemsize]
        if not labels:
            return None
        table = np.zeros((max(labels) + 1, 4), np.uint8)
        table[labels] = [(*self.colors[label][:3], 255 * (label != nodata)) for label in labels]
        return table


class Encoder(Protocol):
    """The part of a sink that runs in tasks, and so must pickle."""

    def open(self, send: Send) -> AbstractContextManager[Write]:
        """A writer of one task's stripes. What it sends reaches the sink's `receive`."""


class Sink(ABC):
    tile: int  # windows and stripes start at multiples of this
    encoder: Encoder

    def expect(self, windows: Sequence[Window]) -> None:  # noqa: B027 (some need not know)
        """Learn beforehand that only these windows will arrive. All else is nodata."""

    def receive(self, message: Any) -> None:
        """Take what an encoder sent. Calls come one at a time."""
        raise NotImplementedError

    @abstractmethod
    def finish(self, legend: Legend) -> None:
        """Complete the output and give it its name."""

    def close(self) -> None:  # noqa: B027 (most sinks hold nothing open)
        pass

"""What every output format offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from gpuhist.core.blocks import HostArray, Window
from gpuhist.io.georeference import Georeference

Send = Callable[[Any], None]
Write = Callable[[Window, Sequence[HostArray]], None]


@dataclass(frozen=True)
class MapFormat:
    """A uint8 image to be written. Each stripe is its values and then, if `masked`, their mask."""

    name: str  # "labels", whose nodata is 0, or "distance"
    shape: tuple[int, int]
    georeference: Georeference
    masked: bool = False

    @property
    def nodata(self) -> int | None:
        return 0 if self.name == "labels" else None


@dataclass(frozen=True)
class Legend:
    """What is known only at the end: each class's colour and name, if any, and text metadata."""

    colors: Mapping[int, Sequence[int]]
    tags: Mapping[str, str]
    names: Mapping[int, str] = field(default_factory=dict)

    @property
    def color_table(self) -> dict[int, tuple[int, ...]]:
        return {0: (0, 0, 0, 0), **{label: (*color, 255) for label, color in self.colors.items()}}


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

"""What every runner offers, and the tree in which results add."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from typing import Any, Protocol

type Client = Any  # a distributed.Client, whose package is an extra
Advance = Callable[[int], None]
Progress = Callable[[str, int], Advance]  # starts a pass, given its title and its size


def ignore(message: object) -> None:
    pass


def no_progress(title: str, size: int) -> Advance:
    return ignore


class Sized(Protocol):
    @property
    def size(self) -> int:
        """A task's share of the progress: a window's pixels, or 1 for an image of a batch."""


@dataclass(frozen=True)
class Channel:
    """A running task's link to its job."""

    send: Callable[[Any], None] = ignore
    advance: Advance = ignore
    stop: threading.Event = field(default_factory=threading.Event)
    threads: int = 1  # how many tasks this process runs at once

    def check(self) -> None:
        if self.stop.is_set():
            raise CancelledError


type Work[Item, T] = Callable[[Item, Channel], T]


class Runner(Protocol):
    """Runs `work` on each item, as one task."""

    @property
    def workers(self) -> int: ...

    def total[Item: Sized, T](
        self, work: Work[Item, T], items: Sequence[Item], advance: Advance
    ) -> T:
        """Add the tasks' results."""

    def stream[Item: Sized](
        self,
        work: Work[Item, None],
        items: Sequence[Item],
        advance: Advance,
        receive: Callable[[Any], None],
    ) -> None:
        """Pass what the tasks send to `receive`, one message at a time and each task's once."""


def tree[T](leaves: Sequence[T], join: Callable[[T, T], T]) -> T:
    """Join neighbours until one is left. Tables of colours are large, so few should wait."""
    level = list(leaves)
    while len(level) > 1:
        odd_one = level[-1:] if len(level) % 2 else []
        level = [*map(join, level[::2], level[1::2]), *odd_one]
    return level[0]

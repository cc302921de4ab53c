"""What was decided about an input, and telling its user."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuhist.core.blocks import HostArray
from gpuhist.errors import Notice
from gpuhist.io.meaning.inference import Finding, described
from gpuhist.io.meaning.validity import Selection


@dataclass
class Meaning:
    """
    names    of the bands in use; "" where one has none
    chosen   whether those are other than the method's default
    literal  as in Settings
    sample   gives some valid pixels `(pixel, band)`, which takes a look at the image
    notes    all that the user has been told, or will be by `tell`
    """

    selection: Selection
    names: tuple[str, ...] = ()
    chosen: bool = False
    literal: bool = False
    sample: Callable[[], HostArray] = lambda: np.zeros((0, 1))
    notes: list[str] = field(default_factory=list)
    _told: int = 0

    @classmethod
    def plain(cls, bands: int, **known: Any) -> "Meaning":
        return cls(Selection(tuple(range(bands))), **known)

    @property
    def numbers(self) -> tuple[int, ...]:
        """The bands in use, from 1."""
        return tuple(band + 1 for band in self.selection.bands)

    def tell(self, findings: frozenset[Finding] = frozenset()) -> None:
        """Raise each note as a warning, once. `findings` are those of other processes."""
        if inferred := described(findings | (self.selection.findings or set())):
            self.notes += [] if inferred in self.notes else [inferred]
        untold, self._told = self.notes[self._told :], len(self.notes)
        for note in untold:
            warnings.warn(note, Notice, stacklevel=3)

"""What was decided about an input, and telling its user."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

from gpuhist.core.blocks import HostArray
from gpuhist.errors import Notice
from gpuhist.io.meaning.inference import described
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
    names: tuple[str, ...]
    chosen: bool
    literal: bool
    sample: Callable[[], HostArray]
    notes: list[str] = field(default_factory=list)
    _told: int = 0

    @property
    def numbers(self) -> tuple[int, ...]:
        """The bands in use, from 1."""
        return tuple(band + 1 for band in self.selection.bands)

    def tell(self) -> None:
        """Raise each note as a warning, once. Call it when the image has been read."""
        if inferred := described(self.selection.findings or ()):
            self.notes += [] if inferred in self.notes else [inferred]
        untold, self._told = self.notes[self._told :], len(self.notes)
        for note in untold:
            warnings.warn(note, Notice, stacklevel=3)

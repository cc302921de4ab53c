"""Bands: what an input declares of each, and finding them by name."""

import re
from collections.abc import Sequence
from typing import NamedTuple

Roles = tuple[str, ...]  # of each band: a key of _SPELLINGS, or "" if it is unknown
RGB = ("red", "green", "blue")

_SPELLINGS = {
    "red": "r",
    "green": "g",
    "blue": "b",
    "alpha": "transparency opacity",
    "nir": "n ir infrared nearinfrared nearir nirbroad",
    "rededge": "re",
}
_ROLE_OF = {word: role for role, words in _SPELLINGS.items() for word in (role, *words.split())}
# Words that may stand beside a role, as in "Band 4 (red, 665 nm)".
_FILLER = re.compile(r"(b|band)?\d+(a|m|nm|um)?|band|channel|nm|um|sr|toa|surface|reflectance")
_NUMBERING = re.compile(r"(band|layer|channel)?\d*")


class Band(NamedTuple):
    """Its values are the stored ones times `scale`, plus `offset`. `nodata` is as stored."""

    name: str = ""
    role: str = ""
    nodata: tuple[float, ...] = ()
    scale: float = 1.0
    offset: float = 0.0
    bad: bool = False

    @property
    def packed(self) -> bool:
        return self.scale != 1 or self.offset != 0

    @property
    def label(self) -> str:
        """What a model remembers it by. "Band 3" is a position, and no name."""
        return self.role if _NUMBERING.fullmatch("".join(words(self.name))) else self.name


Bands = tuple[Band, ...]


def words(name: str) -> list[str]:
    """In lower case and without leading zeros, so that B04 is b4."""
    return [re.sub(r"(?<!\d)0+(?=\d)", "", word) for word in re.findall(r"[^\W_]+", name.lower())]


def role_of(name: str) -> str:
    return _ROLE_OF.get("".join(word for word in words(name) if not _FILLER.fullmatch(word)), "")


def named_bands(names: Sequence[str], tags: Sequence[str] = ()) -> Bands:
    """Names that give roles outrank `tags`, which GDAL writes without being asked."""
    roles = [role_of(name) for name in names]
    tagged = [role_of(tag) for tag in tags] or roles
    bands = []
    for name, role, tag in zip(names, roles, tagged, strict=True):
        outranked = any(roles) and (name or tag in roles)
        bands.append(Band(name, role if role or outranked else tag))
    return tuple(bands)


def with_guessed_colors(bands: Bands) -> Bands:
    """Three bands of unknown roles, beside any alpha, are red, green and blue."""
    if [band.role for band in bands if band.role != "alpha"] != ["", "", ""]:
        return bands
    colors = iter(RGB)
    return tuple(band._replace(role=band.role or next(colors)) for band in bands)


def roles_of(bands: Bands) -> Roles:
    return tuple(band.role for band in with_guessed_colors(bands))


def color_bands(roles: Roles) -> tuple[int, ...] | None:
    return tuple(map(roles.index, RGB)) if set(RGB) <= set(roles) else None


def called(name: str, bands: Bands) -> list[int]:
    """The bands of this name; failing that, of this role; failing that, with it in their name."""
    wanted, role = words(name), role_of(name)
    spelled = [words(band.name) for band in bands]
    same = [i for i, own in enumerate(spelled) if own and "".join(own) == "".join(wanted)]
    if role:
        return same or [i for i, band in enumerate(bands) if band.role == role]
    return same or [
        i
        for i, own in enumerate(spelled)
        if own and wanted and (set(wanted) <= set(own) or set(own) <= set(wanted))
    ]


def matched(labels: Sequence[str], bands: Bands, usual: Sequence[int]) -> tuple[int, ...] | None:
    """Where bands with these labels are: by name, and else in their `usual` places.

    None where the names contradict those places. Names that have nothing in common, such as
    each file's own, contradict nothing.
    """
    found = [called(label, bands) if label else [] for label in labels]
    if all(len(places) == 1 for places in found):
        return tuple(places[0] for places in found)
    if len(usual) != len(labels) or max(usual) >= len(bands):
        return None
    chosen = []
    for label, places, place in zip(labels, found, usual, strict=True):
        other = bands[place]
        known_to_differ = (role_of(label) and other.role) or (label and other.label and any(found))
        if not places and known_to_differ and len(bands) > 1:
            return None
        chosen.append(places[0] if len(places) == 1 else place)
    return tuple(chosen) if len(set(chosen)) == len(set(usual)) else None


def listing(bands: Bands, places: Sequence[int] | None = None) -> str:
    """Such as "4 (nir), 1 (red)"."""
    places = range(len(bands)) if places is None else places
    return numbered([place + 1 for place in places], [bands[place].label for place in places])


def numbered(numbers: Sequence[int], labels: Sequence[str], most: int = 16) -> str:
    shown = [
        f"{n} ({label})" if label else str(n) for n, label in zip(numbers, labels, strict=True)
    ]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if shown[most:] else "")

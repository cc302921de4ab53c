"""A legend: a table that names, colours and merges a model's classes."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuhist.core.locations import shown
from gpuhist.errors import InputError
from gpuhist.io.storage.staging import load_bytes
from gpuhist.results import documents
from gpuhist.results.model import Model

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # what spreadsheets write
_SEPARATORS = ",;\t|"


class Entry(NamedTuple):
    name: str
    color: tuple[int, ...] | None


def with_legend(model: Model, location: str) -> Model:
    """Classes of one name merge, and are numbered in the order in which names first appear."""
    entries = read_entries(location)
    for fault, labels in [
        ("lists", entries.keys() - set(model.labels)),
        ("has no row for", set(model.labels) - entries.keys()),
    ]:
        if labels:
            raise InputError(
                f"{shown(location)} {fault} class {', '.join(map(str, sorted(labels)))}, but the "
                f"model's classes are {', '.join(map(str, model.labels))}; give each of those a row"
            )
    earlier = dict(zip(model.labels, model.names or (), strict=False))
    names = {n: entry.name or earlier.get(n, f"class {n}") for n, entry in entries.items()}
    groups: dict[str, list[int]] = {}
    for label, name in names.items():
        groups.setdefault(name.casefold(), []).append(label)

    places = [[model.labels.index(label) for label in group] for group in groups.values()]
    numbers = {label: n for n, group in enumerate(groups.values(), 1) for label in group}
    given = {numbers[label]: color for label, color in model._given_colors.items()}
    given |= {numbers[label]: e.color for label, e in reversed(entries.items()) if e.color}
    weights = np.maximum(model.sizes, 1e-9)  # a class may be empty
    largest = [max(group, key=weights.__getitem__) for group in places]
    colors = None if model._colors is None else model._colors[largest]
    for label, color in given.items() if colors is not None else ():
        colors[label - 1] = color  # type: ignore[index]
    return replace(
        model,
        centers=np.array([np.average(model.centers[g], 0, weights[g]) for g in places]),
        sizes=np.array([model.sizes[group].sum() for group in places]),
        names=tuple(names[group[0]] for group in groups.values()),
        _numbering=tuple(numbers[label] for label in model._numbering or model.labels),
        _colors=colors,
        _given_colors=given,
    )


def read_entries(location: str) -> dict[int, Entry]:
    """By class, in the file's order."""
    entries: dict[int, Entry] = {}
    for line, cells in _rows(location):
        where = f"line {line} of {shown(location)}"
        number = re.fullmatch(r"(\d+)([.,]0*)?", cells["class"])
        if not number and cells["name"]:
            raise InputError(
                f"{where} has the class {cells['class']!r}; give its number in the map"
            )
        if not number or not int(number[1]):  # an empty row, one of totals, or nodata
            continue
        # A table of gpuhist's own puts a quote before what a spreadsheet would take for a formula.
        name = re.sub(r"^'(?=[-=+@])", "", cells["name"])
        entry = Entry(name, _color(cells.get("color", ""), where))
        if entries.setdefault(int(number[1]), entry).name != name:
            raise InputError(f"{where} gives class {number[1]} a second name, {name!r}")
    return entries


def _rows(location: str) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows below the heading, which also tells the separator, with their line numbers."""
    from charset_normalizer import from_bytes

    content = load_bytes(location, documents.LARGEST)
    decoded = from_bytes(content, cp_isolation=_ENCODINGS, threshold=1.0).best()
    if content.startswith((b"PK", b"\xd0\xcf")) or decoded is None:
        raise InputError(f"{shown(location)} is not text; save the legend as CSV, in UTF-8")
    for separator in _SEPARATORS:
        table = csv.reader(
            io.StringIO(str(decoded), newline=None), delimiter=separator, skipinitialspace=True
        )
        rows = ([" ".join(cell.split()) for cell in row] for row in table)
        for row in rows:
            heading = [cell.casefold().replace("colour", "color") for cell in row]
            if "class" in heading and "name" in heading:
                # Of two columns with one heading, the later is the one that was added.
                for cells in rows:
                    padded = cells + [""] * (len(heading) - len(cells))
                    yield table.line_num, dict(zip(heading, padded, strict=False))
                return
    raise InputError(f"{shown(location)} has no heading with the columns class and name")


def _color(text: str, where: str) -> tuple[int, ...] | None:
    if found := re.fullmatch(r"#?([0-9a-f]{6})|#([0-9a-f]{3})", text.lower()):
        return tuple(bytes.fromhex(found[1] or "".join(2 * digit for digit in found[2])))
    if text:
        raise InputError(f"{where} has the colour {text!r}; write it as in #2e7d32")
    return None

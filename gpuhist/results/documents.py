"""The JSON in which models and the headers of histograms are stored."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from gpuhist.errors import GpuhistError, InputError

FORMAT_VERSION = 2
LARGEST = 256 << 20  # bytes; a longer file is something else, and is not read whole


def dump(kind: str, content: Mapping[str, Any], indent: int | None = None) -> str:
    header = {"format": f"gpuhist-{kind}", "format_version": FORMAT_VERSION}
    return json.dumps({**header, **content}, indent=indent, allow_nan=False)


def parse(kind: str, text: str | bytes, name: str) -> Mapping[str, Any]:
    content = json.loads(text)
    if not isinstance(content, dict) or content.get("format") != f"gpuhist-{kind}":
        raise ValueError(f'it does not say "format": "gpuhist-{kind}"')
    if not isinstance(version := content["format_version"], int | float):
        raise ValueError(f"`format_version` must be a number, not {version!r}")
    if version == 1:
        return _from_version_1(content)
    if version != FORMAT_VERSION:
        raise InputError(
            f"{name} has format version {version!r}, and this gpuhist reads up to version "
            f"{FORMAT_VERSION}; upgrade gpuhist"
        )
    return content


def _from_version_1(content: dict[str, Any]) -> dict[str, Any]:
    """It was made from stored values, with no band names and nothing inferred."""
    binning = {**content["input"], "names": [], "literal": True}
    if binning["projection"]:
        binning["projection"] = {**binning["projection"], "bounds": None}
    unknown = dict.fromkeys(("extent", "names", "numbering", "palette"))
    return {**content, **unknown, "input": binning, "given_colors": []}


@contextmanager
def understanding(kind: str, name: str) -> Iterator[None]:
    try:
        yield
    except (GpuhistError, MemoryError):
        raise
    except Exception as error:  # json and zipfile raise many kinds
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise InputError(f"{name} is not a whole gpuhist {kind}: {cause}") from None

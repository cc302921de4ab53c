"""The calls of the commands that write more than a public call does."""

import warnings
from collections.abc import Sequence
from typing import Any

from gpuhist.core.locations import absolute, suffix
from gpuhist.core.settings import FitOptions, ReadOptions, check
from gpuhist.engine.runners.base import Progress
from gpuhist.errors import Notice, OptionError
from gpuhist.io.metadata import MAP_SUFFIXES
from gpuhist.io.read.kinds import saved_histogram
from gpuhist.io.read.opening import open_to_count
from gpuhist.io.storage import sidecars
from gpuhist.io.storage.listing import expand
from gpuhist.io.storage.staging import check_target, exists
from gpuhist.pipeline import calls
from gpuhist.pipeline.versions import with_members


def fit_to_file(
    inputs: Sequence[str], output: str, *, progress: Progress | None, **options: Any
) -> calls.Fitted:
    if suffix(output) in MAP_SUFFIXES:
        raise OptionError("fit writes a model, such as model.json; for a map, use segment")
    keywords = {name: options[name] for name in options.keys() - {"k", "overwrite"}}
    settings = check(keywords, FitOptions, k=options.get("k"))
    check_side_outputs([output], inputs, options)
    fitted = calls.fit(inputs, settings, progress)
    fitted.model.save(output)
    return fitted


def check_side_outputs(
    paths: Sequence[str | None],
    inputs: Sequence[str],
    options: dict[str, Any],
    main: str | None = None,
) -> None:
    """Refuse before the work what could not be written after it, or is read by it."""
    targets = [absolute(path) for path in paths if path]
    if len({*targets, main and absolute(main)}) <= len(targets):
        raise OptionError("two outputs have the same path; give each its own")
    if not targets:
        return
    read = expand(
        [*inputs, *(options[name] for name in ("mask", "grid", "model") if name in options)]
    )
    if "model" in options:  # a PNG map keeps its model in a sidecar
        read += [absolute(options["model"]) + ending for ending in sidecars.APPENDED]
    # Only a file that exists can be a member or a sidecar, so a first run opens nothing twice.
    if any(map(exists, targets)) and not saved_histogram(inputs):
        reading = {name: options[name] for name in options.keys() & ReadOptions.__optional_keys__}
        with warnings.catch_warnings(action="ignore", category=Notice):
            sources = open_to_count(inputs, check(reading, ReadOptions))
        read += with_members([file for source in sources for file in source.raster.files])
    for target in targets:
        check_target(target, read, options.get("overwrite", False))

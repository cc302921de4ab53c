"""What a job reads, whether that has changed, and what makes two jobs the same job."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

import numpy as np

from gpuhist.core.locations import shown
from gpuhist.core.settings import Settings
from gpuhist.errors import GpuhistError, InputError
from gpuhist.io.read.arrays import bare, beside
from gpuhist.io.read.source import Raster
from gpuhist.io.vectors.features import is_frame, read_features
from gpuhist.pipeline.versions import versions, with_members
from gpuhist.results.model import Model

# These cannot change a label. Every other setting, present or future, is part of the identity.
_WHERE_IT_RUNS = ("device", "memory", "scheduler")


class Snapshot:
    """The versions of all the files behind some rasters. Take it as soon as they are open.

    `images` are the locations that they were opened from, and `others` the job's further files.
    """

    def __init__(self, images: Sequence[str], *rasters: Raster, others: Sequence[str] = ()) -> None:
        own = [file for raster in rasters for file in raster.files]
        self.files, self._is_stored = with_members([*own, *others]), bool(own)
        self._versions = versions(self.files)
        self._images = [shown(image) for image in images]
        # A Zarr array takes these from its groups, which are not among its files.
        self._described = [repr((r.shape, r.bands, r.georeference)) for r in rasters]

    def fingerprint(self, settings: Settings, model: Model | None) -> str | None:
        """Changes with whatever decides the labels. None if a change could go unseen."""
        if not self._is_stored or not all(version.lasting for version in self._versions):
            return None
        names = [item.name for item in fields(settings) if item.name not in _WHERE_IT_RUNS]
        chosen = {name: getattr(settings, name) for name in names}
        chosen["k"] = settings.class_count
        read = [self._images, self._described, [version.text for version in self._versions]]
        text = json.dumps(
            [read, chosen, model and model.to_json()], sort_keys=True, default=_content
        )
        return hashlib.sha256(text.encode()).hexdigest()

    def check(self) -> None:
        """Refuse to go on if a file has changed, since the result could mix two versions."""
        for file, before, now in zip(self.files, self._versions, versions(self.files), strict=True):
            if now != before:
                raise InputError(
                    f"{shown(file)} changed while it was being read; run again once it is complete"
                )

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Check after the work inside. A change also explains a read that failed."""
        with self.explaining():
            yield
        self.check()

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Report a file that was replaced as that, and not as a damaged one."""
        try:
            yield
        except InputError as error:
            try:
                self.check()
            except InputError as change:
                raise change from None
            except GpuhistError:
                pass  # the first failure says more
            raise error


def _content(value: Any) -> str:
    """A setting that JSON cannot hold. The text of an array or a table would leave out most."""
    if is_frame(value):
        import shapely

        features = read_features(value, "within")
        described = [shapely.to_wkb(features.shapes).tolist(), features.columns.to_pydict()]
        return hashlib.sha256(repr([described, features.crs]).encode()).hexdigest()
    if not hasattr(value, "dtype"):
        return repr(value)
    array = np.asanyarray(beside(bare(value), None))
    digest = hashlib.sha256(np.ascontiguousarray(array).data)
    digest.update(np.ma.getmask(array).tobytes())
    return f"{array.dtype} {array.shape} {digest.hexdigest()}"

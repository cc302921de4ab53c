"""Writing a Zarr group. Tasks store whole chunks themselves, so none shares a file."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numcodecs
import numpy as np
import zarr

from gpuhist.core.blocks import HostArray, Window
from gpuhist.core.locations import shown
from gpuhist.errors import OutputError
from gpuhist.io import zarr_georeference
from gpuhist.io.storage.access import filesystem
from gpuhist.io.storage.staging import Stage, writing
from gpuhist.io.write.sink import Legend, MapFormat, Send, Sink, Write
from gpuhist.io.zarr_store import open_store

CHUNK = 1024
_CODEC = numcodecs.Zstd(level=1)


@dataclass(frozen=True)
class _ChunkWriter:
    store: str
    arrays: tuple[str, ...]
    target: str
    map_format: MapFormat

    @contextmanager
    def open(self, send: Send) -> Iterator[Write]:
        files, root = filesystem(self.store)

        def write(stripe: Window, planes: Sequence[HostArray]) -> None:
            with writing(self.target):
                # On a machine without the folder, writing would make one and leave holes here.
                if not files.exists(f"{root}/.zgroup"):
                    raise OutputError(
                        f"the folder of {shown(self.target)} is not visible where the work runs; "
                        "write to shared storage, or to a .tif, which the client writes"
                    )
                files.pipe(
                    {
                        f"{root}/{name}/{chunk.top // CHUNK}/{chunk.left // CHUNK}": self._encoded(
                            plane[(chunk & stripe).within(stripe)], name == "mask"
                        )
                        for name, plane in zip(self.arrays, planes, strict=True)
                        for chunk in stripe.cells(CHUNK, CHUNK)
                    }
                )

        yield write

    def _encoded(self, pixels: HostArray, is_mask: bool) -> bytes:
        chunk = self.map_format.blank((CHUNK, CHUNK), is_mask)
        chunk[: len(pixels), : pixels.shape[1]] = pixels
        return bytes(_CODEC.encode(chunk))


class ZarrSink(Sink):
    """Format 2, which GDAL and rioxarray both read. `store` may hold chunks of an earlier run."""

    tile = CHUNK

    def __init__(self, stage: Stage, map_format: MapFormat, store: str) -> None:
        self._stage, self._format, self._store = stage, map_format, store
        self._arrays = (map_format.name, "mask") if map_format.masked else (map_format.name,)
        self.encoder = _ChunkWriter(store, self._arrays, stage.target, map_format)
        self._group = zarr.open_group(open_store(store, read_only=False), mode="a", zarr_format=2)
        self._mask_fill: int | None = None

    def expect(self, windows: Sequence[Window]) -> None:
        # Chunks that are left out have no value unless there is a fill value.
        if sum(window.size for window in windows) < Window(0, 0, *self._format.shape).size:
            self._mask_fill = 0

    def finish(self, legend: Legend) -> None:
        files, root = filesystem(self._store)
        for name in (*self._arrays, "x", "y", "spatial_ref"):  # an earlier run may have got here
            with suppress(FileNotFoundError):
                files.rm_file(f"{root}/{name}/.zarray")
        attributes = zarr_georeference.write(
            self._group, self._format.shape, self._format.georeference
        )
        described = _attributes(legend)
        if self._format.nodata is not None:
            described["nodata"] = self._format.nodata
        if self._format.masked:
            described["ancillary_variables"] = "mask"
        for name in self._arrays:
            self._group.create_array(
                name,
                shape=self._format.shape,
                dtype="uint8" if name == "mask" else np.dtype(self._format.dtype).name,
                chunks=(CHUNK, CHUNK),
                compressors=_CODEC,
                fill_value=self._mask_fill if name == "mask" else self._format.nodata,
                chunk_key_encoding={"name": "v2", "separator": "/"},
                attributes=attributes | (described if name != "mask" else {}),
            )
        zarr.consolidate_metadata(self._group.store, zarr_format=2)
        self._stage.publish_folder(self._store)


def _attributes(legend: Legend) -> dict[str, object]:
    described: dict[str, object] = {key.lower(): text for key, text in legend.marked_tags.items()}
    labels = legend.classes
    if labels:
        described["class_values"] = labels
    if legend.colors:
        described["class_colors"] = [list(legend.colors.get(label, ())) for label in labels]
    if legend.names:
        names = [legend.names.get(label, "") for label in labels]
        meanings = " ".join(_flag_meanings(labels, names))
        described |= {"flag_values": labels, "flag_meanings": meanings, "class_names": names}
    return described


def _flag_meanings(labels: Sequence[int], names: Sequence[str]) -> list[str]:
    """A different word for each class, of the few characters that CF allows."""
    words: list[str] = []
    for label, name in zip(labels, names, strict=True):
        letters = unicodedata.normalize("NFKD", name.replace("ß", "ss"))
        plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
        word = "_".join(re.findall(r"[A-Za-z0-9.+@-]+", plain)) or f"class_{label}"
        while word in words:
            word += f"_{label}"
        words.append(word)
    return words

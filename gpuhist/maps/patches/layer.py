"""Writing polygons to a vector file as they come."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from queue import SimpleQueue
from typing import Any
from warnings import catch_warnings, filterwarnings

import numpy as np

from gpuhist.core.blocks import HostArray
from gpuhist.errors import InputError
from gpuhist.io.write.sink import Legend
from gpuhist.maps.patches.rings import Polygons
from gpuhist.maps.patches.style import qml

DRIVERS = {".gpkg": "GPKG", ".fgb": "FlatGeobuf", ".geojson": "GeoJSON"}
_OPTIONS = {"GPKG": {"VERSION": "1.2"}}  # GDAL before 3.7 warns of a later one
LARGEST_POLYGON = 10**9 - 1000  # bytes: a row of SQLite
_WAITING_BYTES = 32 << 20
_GEOMETRY = "geom"


@dataclass
class Layer:
    """One layer of polygons, with the columns class, name and area_m2."""

    path: Path
    name: str
    crs: str | None
    legend: Legend
    counts: dict[int, int] = field(default_factory=dict)  # the polygons of each class, so far
    _taken: int = 0  # bytes of them

    @contextmanager
    def open(self) -> Iterator[Callable[[Polygons], None]]:
        """GDAL draws batches from a stream, so it has a thread of its own."""
        waiting: SimpleQueue[Polygons | None] = SimpleQueue()
        sent = 0

        def emit(batch: Polygons) -> None:
            nonlocal sent
            while sent - self._taken > _WAITING_BYTES and not writing.done():
                wait([writing], timeout=0.005)
            if writing.done():
                writing.result()  # it has failed
            if len(batch.classes):
                _check_size(batch)
                waiting.put(batch)
                sent += batch.wkb.nbytes

        with catch_warnings(), ThreadPoolExecutor(1, thread_name_prefix="gpuhist") as pool:
            filterwarnings("ignore", "'crs' was not provided")
            writing = pool.submit(self._write, iter(waiting.get, None))
            try:
                yield emit
            finally:
                waiting.put(None)
            writing.result()

    def _write(self, batches: Iterator[Polygons]) -> None:
        import pyarrow as pa
        import pyogrio

        columns = {"class": pa.int64(), "name": pa.string(), "area_m2": pa.float64()}
        schema = pa.schema(columns | {_GEOMETRY: pa.large_binary()})
        records = (pa.record_batch(self._columns(batch), schema=schema) for batch in batches)
        driver = DRIVERS[self.path.suffix]
        try:
            pyogrio.write_arrow(
                pa.RecordBatchReader.from_batches(schema, records),
                self.path,
                layer=self.name,
                driver=driver,
                geometry_name=_GEOMETRY,
                geometry_type="Polygon",
                crs=self.crs,
                dataset_options=_OPTIONS.get(driver),
            )
            if driver == "GPKG" and (style := qml(sorted(self.counts), self.legend)):
                table = pa.Table.from_pylist([_style_row(self.name, style)])
                pyogrio.write_arrow(table, self.path, layer="layer_styles", driver=driver)
            # GDAL only logs a failure to close the file, so look for the last polygon.
            before_last = max(0, sum(self.counts.values()) - 1)
            last = pyogrio.raw.read(self.path, self.name, skip_features=before_last)[2]
        except RuntimeError as error:  # as are all of pyogrio's
            raise OSError(str(error)) from None
        if self.counts and not len(last):
            raise OSError("some polygons were not stored")

    def _columns(self, batch: Polygons) -> list[Any]:
        import pyarrow as pa

        self._taken += batch.wkb.nbytes
        kinds, places, counts = np.unique(batch.classes, return_inverse=True, return_counts=True)
        for kind, count in zip(kinds.tolist(), counts.tolist(), strict=True):
            self.counts[kind] = self.counts.get(kind, 0) + count
        names = pa.array(map(self.legend.names.get, kinds.tolist()), pa.string())
        buffers = [None, pa.py_buffer(batch.offsets), pa.py_buffer(batch.wkb)]
        return [
            pa.array(batch.classes),
            names.take(places),
            pa.array(batch.areas, mask=np.isnan(batch.areas)),
            pa.Array.from_buffers(pa.large_binary(), len(places), buffers),
        ]


def _check_size(batch: Polygons) -> None:
    sizes: HostArray = np.diff(batch.offsets)
    if sizes.max() > LARGEST_POLYGON:
        raise InputError(
            f"one patch of class {batch.classes[sizes.argmax()]} has an outline of "
            f"{sizes.max() / 1e9:.1f} GB, and a polygon can hold 1 GB; sieve the map first"
        )


def _style_row(layer: str, style: str) -> Mapping[str, object]:
    """As QGIS stores a layer's default style."""
    return {
        "f_table_catalog": "",
        "f_table_schema": "",
        "f_table_name": layer,
        "f_geometry_column": _GEOMETRY,
        "styleName": "classes",
        "styleQML": style,
        "styleSLD": "",
        "useAsDefault": True,
        "description": "The classes in their colours",
        "owner": "",
        "ui": "",
        "update_time": datetime.now(UTC),
    }

"""Tables whose rows belong to zones, and their files."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpuhist.core.blocks import HostArray
from gpuhist.core.locations import PathLike, absolute, shown, suffix
from gpuhist.errors import OptionError, OutputError, require_extra
from gpuhist.io.storage.staging import Stage, check_target, writing
from gpuhist.io.vectors.features import Features
from gpuhist.results.classes import spreadsheet

_ROWS_AT_ONCE = 1 << 14


def check_table(target: str, inputs: Sequence[str], overwrite: bool) -> None:
    if suffix(target) not in (".csv", ".gpkg"):
        raise OptionError(f"a table is written as .csv or .gpkg, and {shown(target)} is neither")
    if suffix(target) == ".gpkg":
        require_extra("vector", "a GeoPackage", "pyogrio", "shapely", "pyarrow")
    check_target(target, inputs, overwrite)


@dataclass(frozen=True, repr=False)
class Table:
    """Rows of counts, each after its zone's own columns.

    `table["pixels"]` is a column, and `pandas.DataFrame(table.to_dict())` the whole. A zone's
    column that has the name of one of the table's gets the prefix `zone_`.
    """

    _counted: Mapping[str, HostArray]
    _features: Features | None
    _zones: HostArray  # each row's

    def __len__(self) -> int:
        return len(self._zones)

    def __repr__(self) -> str:
        return f"<Table of {len(self):,} rows: {', '.join(self.columns)}>"

    def __getitem__(self, name: str) -> list[Any]:
        return self.to_dict()[name]

    @property
    def columns(self) -> list[str]:
        taken = {name.lower() for name in self._counted}  # a GeoPackage ignores case
        own = self._features.columns.column_names if self._features else []
        return [*(_free_name(name, taken, own) for name in own), *self._counted]

    def to_dict(self) -> dict[str, list[Any]]:
        """A list for each column, with None for what is not known."""
        return dict(zip(self.columns, self._lists(slice(None)), strict=True))

    def rows(self) -> Iterator[tuple[Any, ...]]:
        """In the order of `columns`."""
        for batch in self._batches():
            yield from zip(*self._lists(batch), strict=True)

    def save(self, path: PathLike, overwrite: bool = True) -> None:
        """As .csv, or as .gpkg with each row's zone as its shape."""
        target = absolute(path)
        check_table(target, self._features.files if self._features else (), overwrite)
        with Stage(target, overwrite) as stage, writing(target):
            if suffix(target) == ".csv":
                stage.file.write_bytes(spreadsheet(_with_header(self)))
            else:
                self._write_geopackage(stage.file, target)
            stage.publish_file()

    def _batches(self) -> Iterator[slice]:
        return (slice(row, row + _ROWS_AT_ONCE) for row in range(0, len(self), _ROWS_AT_ONCE))

    def _lists(self, rows: slice) -> list[list[Any]]:
        own = self._features.columns.take(self._zones[rows]).columns if self._features else []
        lists = [column.to_pylist() for column in own]
        return lists + [column[rows].tolist() for column in self._counted.values()]

    def _write_geopackage(self, path: Path, target: str) -> None:
        import pyarrow as pa
        import pyogrio

        names, features = self.columns, self._features
        taken = {name.lower() for name in names}
        key, geometry = _free_name("fid", taken, names), _free_name("geom", taken, names)
        types = {"name": pa.string(), "truth_name": pa.string(), "area_m2": pa.float64()}
        columns = [pa.array(column, types.get(name)) for name, column in self._counted.items()]
        kind, shapes = _polygons(features) if features else (None, None)

        def batch_of(rows: slice) -> Any:
            counted = [column[rows] for column in columns]
            if features is None or shapes is None:
                return pa.table(counted, names)
            own = map(_storable, features.columns.take(self._zones[rows]).columns)
            return pa.table([*own, *counted, shapes.take(self._zones[rows])], [*names, geometry])

        batches = (part for rows in self._batches() for part in batch_of(rows).to_batches())
        try:
            with warnings.catch_warnings(action="ignore"):  # that it has no CRS
                pyogrio.write_arrow(
                    pa.RecordBatchReader.from_batches(batch_of(slice(0, 1)).schema, batches),
                    path,
                    layer="stats",
                    driver="GPKG",
                    geometry_name=geometry if features else None,
                    geometry_type=kind,
                    crs=features.crs if features else None,
                    layer_options={"FID": key, "GEOMETRY_NAME": geometry},
                )
        except (pyogrio.errors.DataLayerError, pyogrio.errors.DataSourceError) as error:
            raise OutputError(f"cannot write {shown(target)}: {error}") from None


def _with_header(table: Table) -> Iterator[Sequence[Any]]:
    yield table.columns
    yield from table.rows()


def _free_name(name: str, taken: set[str], others: Sequence[str]) -> str:
    """Take this name, or else a longer one that none of the others has."""
    free = name
    while free.lower() in taken or (free != name and free.lower() in map(str.lower, others)):
        free = f"zone_{free}"
    taken.add(free.lower())
    return free


def _storable(column: Any) -> Any:
    """With text in place of what a GeoPackage has no type for."""
    import pyarrow as pa

    odd = pa.types.is_null, pa.types.is_nested, pa.types.is_time, pa.types.is_duration
    if not any(is_odd(column.type) for is_odd in odd):
        return column
    return pa.array([None if v is None else str(v) for v in column.to_pylist()], pa.string())


def _polygons(features: Features) -> tuple[str, Any]:
    """One type for all zones, and each as that."""
    import pyarrow as pa
    import shapely

    from gpuhist.io.vectors.placing import single_parts

    parts, owners = single_parts(features.shapes).polygons
    shapes = np.full(len(features.shapes), None)
    if is_single := bool(np.diff(owners).all()):
        shapes[owners] = parts
    else:
        shapely.multipolygons(parts, indices=owners, out=shapes)
    encoded = pa.array(shapely.to_wkb(shapes, output_dimension=2), pa.large_binary())
    return "Polygon" if is_single else "MultiPolygon", encoded

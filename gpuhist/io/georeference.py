"""Where an image lies on the ground."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

Transform = tuple[float, float, float, float, float, float]  # a, b, c, d, e, f, as in rasterio


@dataclass(frozen=True)
class Georeference:
    """Plain values, so that they pickle and fit in JSON. `crs` is WKT."""

    crs: str | None = None
    transform: Transform | None = None
    gcps: tuple[Mapping[str, Any], ...] = ()
    gcps_crs: str | None = None
    rpcs: Mapping[str, str] | None = None

    @classmethod
    def of_dataset(cls, dataset: Any) -> "Georeference":
        points, points_crs = dataset.gcps
        return cls(
            crs=dataset.crs.to_wkt() if dataset.crs else None,
            transform=None if dataset.transform.is_identity else tuple(dataset.transform)[:6],
            gcps=tuple(point.asdict() for point in points),
            gcps_crs=points_crs.to_wkt() if points_crs else None,
            rpcs=dataset.tags(ns="RPC") or None,
        )

    def apply_to(self, dataset: Any) -> None:
        """Georeference a rasterio dataset that is open for writing."""
        from rasterio import CRS, Affine
        from rasterio.control import GroundControlPoint

        if self.gcps and not self.transform:
            points = [GroundControlPoint(**point) for point in self.gcps]
            dataset.gcps = points, CRS.from_wkt(self.gcps_crs) if self.gcps_crs else CRS()
        elif self.crs:
            dataset.crs = CRS.from_wkt(self.crs)
        if self.transform:
            dataset.transform = Affine(*self.transform)
        if self.rpcs:
            dataset.update_tags(ns="RPC", **self.rpcs)

    def same_crs(self, other: "Georeference") -> bool:
        from rasterio import CRS

        if self.crs == other.crs or not (self.crs and other.crs):
            return self.crs == other.crs
        return bool(CRS.from_wkt(self.crs) == CRS.from_wkt(other.crs))

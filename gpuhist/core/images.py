"""What the public calls take as an image."""

from collections.abc import Iterable

from numpy.typing import ArrayLike

from gpuhist.core.locations import PathLike

type Image = ArrayLike  # NumPy, masked, CuPy, Dask or xarray
type ImageOrFiles = Image | PathLike | Iterable[PathLike]

"""What the public calls take as an image."""

from collections.abc import Iterable
from typing import TypeAlias

from numpy.typing import ArrayLike

from gpuhist.core.locations import PathLike

Image: TypeAlias = ArrayLike  # NumPy, masked, CuPy, Dask or xarray
ImageOrFiles: TypeAlias = Image | PathLike | Iterable[PathLike]

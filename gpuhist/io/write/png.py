"""Writing a small map as a PNG, with its georeferencing in a sidecar."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import rasterio

from gpuhist.core.blocks import HostArray, Window
from gpuhist.errors import OptionError
from gpuhist.io import metadata
from gpuhist.io.datasets import gdal_settings
from gpuhist.io.storage import sidecars
from gpuhist.io.storage.staging import Stage, exists
from gpuhist.io.write import categories
from gpuhist.io.write.sink import Legend, MapFormat, Send, Sink, Write

MAX_PIXELS = 100_000_000


class _Forwarder:
    @contextmanager
    def open(self, send: Send) -> Iterator[Write]:
        yield lambda window, planes: send((window, planes))


class PngSink(Sink):
    tile = 512

    def __init__(self, stage: Stage, map_format: MapFormat) -> None:
        height, width = map_format.shape
        if height * width > MAX_PIXELS:
            raise OptionError(
                f"a PNG is built in memory, so {width:,} x {height:,} pixels are beyond its limit "
                f"of {MAX_PIXELS:,}; write a .tif or .zarr"
            )
        if (dtype := np.dtype(map_format.dtype).name) not in ("uint8", "uint16"):
            raise OptionError(f"a PNG holds uint8 or uint16, not {dtype}; write a .tif or .zarr")
        self._stage, self._format = stage, map_format
        self._bands = map_format.blank((1 + map_format.masked, height, width))
        self._bands[1:] = 0
        self.encoder = _Forwarder()

    def receive(self, message: tuple[Window, Sequence[HostArray]]) -> None:
        window, planes = message
        self._bands[:, *window.slices] = planes

    def finish(self, legend: Legend) -> None:
        self._bands[1:] *= np.iinfo(self._bands.dtype).max  # the mask becomes alpha
        count, height, width = self._bands.shape
        profile = {"width": width, "height": height, "count": count, "dtype": self._bands.dtype}
        profile["zlevel"] = 4  # under half of the default's time, for a tenth more bytes
        with (
            gdal_settings(),
            rasterio.open(
                self._stage.file, "w", driver="PNG", nodata=self._format.nodata, **profile
            ) as file,
        ):
            file.write(self._bands)
            self._format.georeference.apply_to(file)
            file.update_tags(**legend.marked_tags)
            table = legend.color_table(self._format)
            if table is not None and count == 1 and self._bands.itemsize == 1:
                # Every value needs an entry, and a map may have classes that its legend lacks.
                last = max(int(self._bands.max()), int(self._format.nodata or 0))
                entries = dict.fromkeys(range(last + 1), (0, 0, 0, 255))
                entries |= {label: tuple(color) for label, color in enumerate(table) if color[3]}
                if self._format.nodata is not None:
                    entries[int(self._format.nodata)] = (0, 0, 0, 0)
                file.write_colormap(1, entries)
        if not legend.marked_tags.items() <= metadata.read(str(self._stage.file)).items():
            raise OSError("its sidecar is incomplete")  # of which GDAL only warns
        if legend.classes:
            categories.add_to_sidecar(self._stage.file, legend, self._format)
        transform = self._format.georeference.transform
        if transform and exists(sidecars.shared_world_file(self._stage.target)):
            # GDAL would prefer that to the .aux.xml, but prefers a .pgw to both.
            a, b, c, d, e, f = transform
            terms = (a, d, b, e, c + (a + b) / 2, f + (d + e) / 2)  # from the first pixel's centre
            self._stage.file.with_suffix(".pgw").write_text("".join(f"{t}\n" for t in terms))
        self._stage.publish_file()

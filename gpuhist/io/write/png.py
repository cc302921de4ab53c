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
        self._stage, self._format = stage, map_format
        self._bands = np.zeros((1 + map_format.masked, height, width), np.uint8)
        self.encoder = _Forwarder()

    def receive(self, message: tuple[Window, Sequence[HostArray]]) -> None:
        window, planes = message
        self._bands[:, *window.slices] = planes

    def finish(self, legend: Legend) -> None:
        self._bands[1:] *= 255  # the mask becomes alpha
        count, height, width = self._bands.shape
        profile = {"width": width, "height": height, "count": count, "dtype": "uint8"}
        with (
            gdal_settings(),
            rasterio.open(
                self._stage.file, "w", driver="PNG", nodata=self._format.nodata, **profile
            ) as file,
        ):
            file.write(self._bands)
            self._format.georeference.apply_to(file)
            file.update_tags(**legend.tags)
            if legend.colors:
                file.write_colormap(1, legend.color_table)
        if not legend.tags.items() <= metadata.read(str(self._stage.file)).items():
            raise OSError("its sidecar is incomplete")  # of which GDAL only warns
        transform = self._format.georeference.transform
        if transform and exists(sidecars.shared_world_file(self._stage.target)):
            # GDAL would prefer that to the .aux.xml, but prefers a .pgw to both.
            a, b, c, d, e, f = transform
            terms = (a, d, b, e, c + (a + b) / 2, f + (d + e) / 2)  # from the first pixel's centre
            self._stage.file.with_suffix(".pgw").write_text("".join(f"{t}\n" for t in terms))
        self._stage.publish_file()

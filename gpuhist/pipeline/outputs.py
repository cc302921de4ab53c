"""Opening the output of a job, in the format that its name asks for."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from gpuhist.core.locations import shown, suffix
from gpuhist.engine.journal import Journal
from gpuhist.errors import OptionError
from gpuhist.io import metadata
from gpuhist.io.storage.staging import SharedStage, Stage, check_target, writing
from gpuhist.io.write.sink import MapFormat, Sink
from gpuhist.pipeline.identity import Snapshot


def check_output(target: str, images: Sequence[str], overwrite: bool, resume: bool) -> None:
    if suffix(target) not in metadata.MAP_SUFFIXES:
        raise OptionError(f"{shown(target)} must end in .tif, .zarr or .png")
    if resume and suffix(target) != ".zarr":
        raise OptionError("`resume` applies to an output that ends in .zarr")
    check_target(target, images, overwrite)


@contextmanager
def output(
    target: str,
    map_format: MapFormat,
    snapshot: Snapshot,
    fingerprint: str | None = None,
    *,
    overwrite: bool,
    resume: bool = False,
    staged_in: Path | None = None,
) -> Iterator[tuple[Sink, Journal | None]]:
    """A sink that replaces no file of `snapshot`, and publishes only if none has changed.

    A Zarr output also has a journal, from which a job of the same `fingerprint` can resume.
    """
    check_target(target, snapshot.files, overwrite)
    with ExitStack() as stack:
        stack.enter_context(snapshot.explaining())
        stage = SharedStage(target, overwrite, staged_in) if staged_in else Stage(target, overwrite)
        stack.enter_context(stage)
        stage.checks.append(snapshot.check)
        stack.enter_context(writing(target))
        journal = None
        sink: Sink
        if suffix(target) == ".zarr":
            from gpuhist.io.write.zarr import ZarrSink

            journal = stack.enter_context(Journal(stage, fingerprint, resume))
            sink = ZarrSink(stage, map_format, journal.store)
        elif suffix(target) == ".png":
            from gpuhist.io.write.png import PngSink

            sink = PngSink(stage, map_format)
        else:
            from gpuhist.io.write.cog import CogSink

            sink = CogSink(stage, map_format)
        yield stack.enter_context(closing(sink)), journal

"""The command line: each command parses its options, makes one call, and presents the result."""

import atexit
import gc
import os
import sys

from gpuhist.cli.commands import app
from gpuhist.cli.terminal import say, show_messages
from gpuhist.errors import GpuhistError, OptionError


def _lighten_process() -> None:
    """Saves a third of a second, and is right only where the process is ours."""
    gc.set_threshold(200_000)  # imports make many objects, and no garbage
    atexit.register(gc.freeze)  # nor is there a need to look for any on the way out
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin
    sys.modules.setdefault("boto3", None)  # type: ignore[arg-type]  # rasterio would load it unused


def main() -> None:
    _lighten_process()
    show_messages()
    try:
        app(prog_name="gpuhist")
    except GpuhistError as error:
        say(f"Error: {error}", style="red")
        sys.exit(2 if isinstance(error, OptionError) else 1)
    except MemoryError:
        say("Error: out of memory; lower --memory", style="red")
        sys.exit(1)

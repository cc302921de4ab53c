"""Preloaded into test workers: it notes each read, and can slow them down."""

import os
import time
import traceback
from pathlib import Path

from gpuhist import backends
from gpuhist.engine.scans.stored_pixels import StoredPixels
from tests import emulation


def dask_setup(worker):
    control, decode = Path(os.environ["PROBE_FOLDER"]), StoredPixels._decode
    if str(worker.name).startswith("gpu"):
        if backends.why_no_cuda():
            emulation.install()
        emulation.rig_trials()

    def noted(self, window):
        writes = any(frame.name == "write_rest" for frame in traceback.extract_stack())
        phase = "label" if writes else "count"
        with (control / "reads").open("a") as log:
            print(phase, os.getpid(), file=log)
        if (control / f"slow-{phase}").exists():
            time.sleep(0.4)
        return decode(self, window)

    StoredPixels._decode = noted

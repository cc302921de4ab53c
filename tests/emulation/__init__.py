"""A stand-in for CuPy that runs the shipped kernels and their real launchers on the CPU.

It shows that results are right. It has two devices, and objects to an array that is used on the
wrong one, or on a stream that has not waited for it. It cannot show speed.
It offers only what gpuhist calls, so that a new call is noticed and checked.
"""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

from gpuhist.engine import trial
from tests.emulation import arrays, devices, kernels


class OutOfMemoryError(MemoryError):
    __module__ = "cupy.cuda.memory"


class CompileException(Exception):
    __module__ = "cupy.cuda.compiler"


def _module(name, **members):
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(members, __spec__=ModuleSpec(name, None))


def install():
    plain = ("zeros", "ones", "arange", "isfinite", "count_nonzero", "repeat")
    plain += ("cumsum", "sum", "max", "min", "where", "rint", "clip", "isin", "concatenate")
    waiting = ("flatnonzero", "unique", "nanmin", "nanmax")
    properties = {"name": b"emulation", "totalGlobalMem": 1e9}
    _module("cupyx", empty_pinned=arrays.empty_pinned)
    _module(
        "cupy",
        **{name: arrays.like_numpy(name) for name in plain},
        **{name: arrays.like_numpy(name, synchronises=True) for name in waiting},
        ndarray=arrays.ndarray,
        empty=arrays.empty,
        asarray=arrays.asarray,
        ascontiguousarray=arrays.ascontiguousarray,
        RawKernel=kernels.RawKernel,
        cuda=SimpleNamespace(
            Device=devices.Device,
            Stream=devices.Stream,
            get_current_stream=devices.current_stream,
            compiler=SimpleNamespace(compile_using_nvrtc=lambda source: None),
            driver=SimpleNamespace(ctxGetCurrent=lambda: 1),
            memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
            runtime=SimpleNamespace(
                getDeviceCount=lambda: 2, getDeviceProperties=lambda _: properties
            ),
        ),
    )


def rig_trials(assign=setattr):
    """Let `auto` hold a trial for any pass, and let the GPU win each that it passes."""
    race = trial.Trial._race

    def rigged(self, backend, step, block):
        return race(self, backend, step, block)[0], float(backend.name == "cpu")

    assign(trial.Trial, "_race", rigged)
    assign(trial, "_process", trial._Process())
    for limit in ("START_SECONDS", "TRIAL_SECONDS", "LEAST_BLOCKS"):
        assign(trial, limit, 0)

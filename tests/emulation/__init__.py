"""A stand-in for CuPy that runs the shipped kernels and their real launchers on the CPU.

It shows that results are right. It cannot show speed, a missing atomic, or a fault in the order
of streams. It offers only what gpuhist calls, so that a new call is noticed and checked.
"""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

import numpy as np

from tests.emulation import arrays, kernels


class Stream(arrays.Device):
    def __init__(self, non_blocking=False):
        pass

    def synchronize(self):
        arrays.events.append("sync")


def _module(name, **members):
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(members, __spec__=ModuleSpec(name, None))


def install():
    plain = ("zeros", "ones", "arange", "isfinite", "count_nonzero", "repeat")
    plain += ("cumsum", "sum", "max", "min", "where", "rint", "clip", "isin")
    waiting = ("flatnonzero", "unique", "nanmin", "nanmax")
    properties = {"name": b"emulation", "totalGlobalMem": 1e9}
    _module("cupyx", empty_pinned=np.empty)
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
            Device=arrays.Device,
            Stream=Stream,
            memory=SimpleNamespace(OutOfMemoryError=MemoryError),
            runtime=SimpleNamespace(
                getDeviceCount=lambda: 1, getDeviceProperties=lambda _: properties
            ),
        ),
    )

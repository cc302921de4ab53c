"""The GPU itself: its streams, and compiling and launching kernels on it."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import resources
from typing import Any

import cupy
import numpy as np

from gpuhist.backends.cuda.transfers import download as download
from gpuhist.backends.cuda.transfers import upload as upload
from gpuhist.core.blocks import Array, Block, ceil_div
from gpuhist.errors import DeviceError

THREADS = 256
RUN = 16  # pixels that a thread takes at a time
OPTIONS = ("--std=c++17", "--fmad=false")

_thread = threading.local()
# CuPy pools memory by stream, so streams are handed on and not made anew with each thread.
_idle_streams: dict[int, list[Any]] = defaultdict(list)
_stream_lock = threading.Lock()
# Threads that race to a process's first compile make NVRTC fail. Those that race to a kernel's
# first launch each get a copy of it, and may set the attributes of another's.
_compile_lock = threading.Lock()
_usable: set[int] = set()
_launched: set[Any] = set()


def why_unusable() -> str | None:
    """What keeps the current GPU from compiling and running kernels, or None if nothing does."""
    try:
        if (device := cupy.cuda.Device().id) not in _usable:
            with _compile_lock:
                if device not in _usable:
                    # CuPy's cache on disk would spare any other call the compiler.
                    cupy.cuda.compiler.compile_using_nvrtc("__global__ void nothing() {}")
                    cupy.arange(2).get()
                    _usable.add(device)
    except Exception as error:  # CuPy's errors, and its loader's, share no base
        return (
            f"a test kernel does not compile or run ({_cause(error)}); reinstall the `cuda13` "
            "extra, or take `cuda12` for an older driver or a card below compute capability 7.5"
        )
    return None


def _cause(error: Exception) -> str:
    """A compiler's log and a loader's search run to many lines."""
    return str(error).strip().partition("\n")[0]


@contextmanager
def session(resident: Array | None = None) -> Iterator[None]:
    """Work on an array stays on its device and on the caller's stream. Other work gets a stream
    to itself, so one thread's copies overlap another's kernels and a third's decoding."""
    try:
        with _own_stream() if resident is None else resident.device:
            reason = why_unusable()  # comes before any other compile, even one of CuPy's own
            try:
                yield
            except RuntimeError as error:
                if reason is None or isinstance(error, DeviceError):
                    raise
                raise DeviceError(f"cannot run on cuda: {reason}") from error
    except cupy.cuda.memory.OutOfMemoryError as error:
        raise DeviceError(f"the GPU's memory is full ({error}); use the device cpu") from error
    except Exception as error:
        if not type(error).__module__.startswith("cupy"):
            raise
        raise DeviceError(
            f"CUDA failed ({_cause(error)}); run `gpuhist doctor`, or use the device cpu"
        ) from error


@contextmanager
def _own_stream() -> Iterator[None]:
    device, outer = cupy.cuda.Device().id, getattr(_thread, "has_stream_on", None)
    if outer == device:
        yield
        return
    with _stream_lock:
        idle = _idle_streams[device]
        stream = idle.pop() if idle else cupy.cuda.Stream(non_blocking=True)
    _thread.has_stream_on = device
    try:
        with stream:
            yield
    finally:
        _thread.has_stream_on = outer
        stream.synchronize()
        idle.append(stream)


def synchronize() -> None:
    cupy.cuda.get_current_stream().synchronize()


@cache
def _attributes(device: int) -> dict[str, int]:
    return dict(cupy.cuda.Device(device).attributes)


def attribute(name: str) -> int:
    return _attributes(cupy.cuda.Device().id)[name]


def blocks_for(size: int, images: int = 1, threads: int = THREADS, least_runs: int = 1) -> int:
    """Blocks for each image: enough to fill the device twice, if each thread has work."""
    resident = (
        attribute("MultiProcessorCount") * attribute("MaxThreadsPerMultiProcessor") // threads
    )
    useful = ceil_div(size, threads * RUN * least_runs)
    within_32_bits = ceil_div(size, threads << 15)  # even for a sum of 8-bit squares
    return max(1, within_32_bits, min(useful, ceil_div(2 * resident, images)))


def c_type(dtype: Any) -> str:
    return f"{np.dtype(dtype).kind}{8 * np.dtype(dtype).itemsize}"


def source(file: str) -> str:
    """Joined here, since CuPy's cache would not notice a change in an included file."""
    folder = resources.files(__package__)
    return "\n".join((folder / f"{name}.cu").read_text() for name in ("common", file))


@cache
def _compiled(device: int, file: str, name: str, defines: tuple[str, ...]) -> Any:
    return cupy.RawKernel(source(file), name, options=OPTIONS + defines)


class Kernel:
    """One kernel of a `.cu` file, specialised for a block's type, bands and mask."""

    def __init__(
        self,
        file: str,
        name: str,
        block: Block | None = None,
        threads: int = THREADS,
        **macros: int | str,
    ) -> None:
        macros = {"PIXEL": "u8", "BANDS": 1, "MASKED": False, "THREADS": threads, **macros}
        if block is not None:
            pixels, valid = block
            macros |= {
                "PIXEL": c_type(pixels.dtype),
                "BANDS": pixels.shape[2],
                "MASKED": valid is not None,
            }
            if valid is not None and (
                valid.dtype != bool or valid.size * pixels.shape[2] != pixels.size
            ):
                raise TypeError(f"a mask of {valid.dtype} {valid.shape} for pixels {pixels.shape}")
        macros[f"KERNEL_{name.upper()}"] = True
        defines = (f"-D{key}={int(v) if isinstance(v, bool) else v}" for key, v in macros.items())
        self._kernel = _compiled(cupy.cuda.Device().id, file, name, tuple(defines))
        self._threads = threads

    def __call__(self, grid: int | tuple[int, int], *arguments: Any, shared_bytes: int = 0) -> None:
        """CuPy passes on whatever it is given, so the layout is checked here. It passes a Python
        int as i64 and a float as f64."""
        for argument in arguments:
            if isinstance(argument, cupy.ndarray) and not argument.flags.c_contiguous:
                raise TypeError(f"a kernel was given a strided array of shape {argument.shape}")
        if self._kernel in _launched:
            self._launch(grid, arguments, shared_bytes)
            return
        with _compile_lock:
            self._launch(grid, arguments, shared_bytes)
            _launched.add(self._kernel)

    def _launch(
        self, grid: int | tuple[int, int], arguments: tuple[Any, ...], shared_bytes: int
    ) -> None:
        if shared_bytes:
            self._kernel.max_dynamic_shared_size_bytes = attribute("MaxSharedMemoryPerBlockOptin")
        blocks = grid if isinstance(grid, tuple) else (grid,)
        self._kernel(blocks, (self._threads,), arguments, shared_mem=shared_bytes)


def names() -> list[str]:
    runtime = cupy.cuda.runtime
    found = map(runtime.getDeviceProperties, range(runtime.getDeviceCount()))
    return [f"{p['name'].decode()} ({p['totalGlobalMem'] / 1e9:.0f} GB)" for p in found]

"""RawKernel, by compiling the CUDA source for the CPU with g++."""

import ctypes
import hashlib
import os
import re
import subprocess
import tempfile
import threading
from functools import cached_property
from pathlib import Path

import numpy as np

from tests.emulation.arrays import events, ndarray

HERE = Path(__file__).parent
CACHE = Path(tempfile.gettempdir(), f"gpuhist-emulation-{os.getuid()}")
FLAGS = "-std=c++17 -ffp-contract=off -fno-strict-aliasing -w"
# A misaligned load or an overrun of a fixed array ends the process with a message.
FIBER_FLAGS = "-O1 -shared -fPIC -fno-gnu-unique -U_FORTIFY_SOURCE"
FIBER_FLAGS += " -fsanitize=alignment,bounds -fno-sanitize-recover=all"

_one_at_a_time = threading.Lock()


def build(code, kernel, header, flags):
    """The compiled file. `extern __shared__` is the one line that a macro cannot translate."""
    code = re.sub(
        r"extern __shared__ (\w+) (\w+)\[\];", r"\1* \2 = (\1*)emulated::dynamic_shared;", code
    )
    headers = "".join((HERE / name).read_text() for name in ("cuda.h", header))
    text = f"{headers}\n{code}\nEXPORT({kernel.name})\n"
    defines = [option for option in kernel.options if option.startswith("-D")]
    command = ["g++", *FLAGS.split(), *flags.split(), *defines, "-x", "c++", "-"]
    CACHE.mkdir(mode=0o700, exist_ok=True)
    built = CACHE / hashlib.sha256(f"{command}{text}".encode()).hexdigest()[:24]
    if not built.exists():
        partial = built.with_suffix(f".{os.getpid()}")
        subprocess.run([*command, "-o", partial], input=text, text=True, check=True)
        partial.replace(built)
    return built


class RawKernel:
    max_dynamic_shared_size_bytes = 48 << 10

    def __init__(self, code, name, options=()):
        self.code, self.name, self.options = code, name, options

    def compile(self):
        """Left to the launch, which knows what to build."""

    @cached_property
    def library(self):
        return ctypes.CDLL(str(build(self.code, self, "fibers.h", FIBER_FLAGS)))

    def __call__(self, grid, block, arguments, shared_mem=0):
        across, down = (*grid, 1)[:2]
        assert all(type(size) is int for size in (*grid, *block))
        assert 0 < across < 2**31
        assert 0 < down < 2**16
        assert f"-DTHREADS={block[0]}" in self.options
        assert shared_mem <= self.max_dynamic_shared_size_bytes
        if any(isinstance(argument, np.ndarray) for argument in arguments):
            raise TypeError("You are trying to pass a numpy.ndarray as a kernel parameter.")
        with _one_at_a_time:
            events.append(self.name)
            launch(self, (across, down, block[0], shared_mem), arguments)


def launch(kernel, shape, arguments):
    """In this process, on fibers. `shape` is the grid's two sides, threads and shared bytes."""
    signature = ctypes.create_string_buffer(256)
    kernel.library.signature(signature)
    for expected, argument in zip(signature.value.decode().split(), arguments, strict=True):
        _check_type(expected, argument)
    failure = kernel.library.run(b"".join(map(slot, arguments)), *shape)
    assert not failure, ["", "deadlock", "shared memory overrun"][failure]
    for argument in arguments:
        if isinstance(argument, ndarray):
            argument.check_guards()


def slot(argument):
    """An argument's eight bytes."""
    if argument is None or isinstance(argument, ndarray):
        return np.uint64(0 if argument is None else argument.values.ctypes.data).tobytes()
    return np.asarray(argument).tobytes()


def _check_type(expected, argument):
    """CuPy does not check an argument against the kernel's parameter."""
    if argument is None or isinstance(argument, ndarray):
        found = expected if argument is None else f"*{argument.dtype.str[1:].replace('b', 'u')}"
        assert expected[0] == "*"
        assert expected in (found, "*V"), f"{found} given for {expected}"
    else:
        dtype = np.asarray(argument).dtype
        assert dtype.str[1:] == expected, f"{dtype} given for {expected}"

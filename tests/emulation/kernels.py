"""RawKernel, by compiling the CUDA source for the CPU with g++."""

import ctypes
import hashlib
import os
import re
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np

from tests.emulation.arrays import events, ndarray

HEADER = Path(__file__).with_name("cuda.h")
CACHE = Path(tempfile.gettempdir(), f"gpuhist-emulation-{os.getuid()}")
# A misaligned load or an overrun of a fixed array ends the process with a message.
FLAGS = "-std=c++17 -O1 -shared -fPIC -ffp-contract=off -fno-strict-aliasing -fno-gnu-unique -w"
FLAGS += " -U_FORTIFY_SOURCE -fsanitize=alignment,bounds -fno-sanitize-recover=all"

_one_at_a_time = threading.Lock()


def build(code, name, options):
    """The loaded library. `extern __shared__` is the one line that a macro cannot translate."""
    code = re.sub(
        r"extern __shared__ (\w+) (\w+)\[\];", r"\1* \2 = (\1*)emulated::dynamic_shared;", code
    )
    text = f"{HEADER.read_text()}\n{code}\nEXPORT({name})\n"
    command = ["g++", *FLAGS.split(), *(o for o in options if o.startswith("-D")), "-x", "c++", "-"]
    CACHE.mkdir(mode=0o700, exist_ok=True)
    library = CACHE / f"{hashlib.sha256(f'{command}{text}'.encode()).hexdigest()[:24]}.so"
    if not library.exists():
        partial = library.with_suffix(f".{os.getpid()}")
        subprocess.run([*command, "-o", partial], input=text, text=True, check=True)
        partial.replace(library)
    return ctypes.CDLL(str(library))


class RawKernel:
    max_dynamic_shared_size_bytes = 48 << 10

    def __init__(self, code, name, options=()):
        self.code, self.name, self.options, self._library = code, name, options, None

    def __call__(self, grid, block, arguments, shared_mem=0):
        across, down = (*grid, 1)[:2]
        assert all(type(size) is int for size in (*grid, *block))
        assert 0 < across < 2**31
        assert 0 < down < 2**16
        assert f"-DTHREADS={block[0]}" in self.options
        assert shared_mem <= self.max_dynamic_shared_size_bytes
        with _one_at_a_time:
            self._library = self._library or build(self.code, self.name, self.options)
            signature = ctypes.create_string_buffer(256)
            self._library.signature(signature)
            pairs = zip(signature.value.decode().split(), arguments, strict=True)
            slots = b"".join(_slot(*pair) for pair in pairs)
            events.append(self.name)
            failure = self._library.run(slots, across, down, block[0], shared_mem)
        assert not failure, ["", "deadlock", "shared memory overrun"][failure]
        for argument in arguments:
            if isinstance(argument, ndarray):
                argument.check_guards()


def _slot(expected, argument):
    """An argument's eight bytes. Unlike CuPy, this checks it against the kernel's parameter."""
    if isinstance(argument, np.ndarray):
        raise TypeError("You are trying to pass a numpy.ndarray as a kernel parameter.")
    if argument is None or isinstance(argument, ndarray):
        found = expected if argument is None else f"*{argument.dtype.str[1:].replace('b', 'u')}"
        assert expected[0] == "*"
        assert expected in (found, "*V"), f"{found} given for {expected}"
        return np.uint64(0 if argument is None else argument.values.ctypes.data).tobytes()
    scalar = np.asarray(argument)
    assert scalar.dtype.str[1:] == expected, f"{scalar.dtype} given for {expected}"
    return scalar.tobytes()

"""Launches made in a program of their own, with real threads, under one of g++'s sanitizers."""

import os
import platform
import subprocess
from functools import cache

import numpy as np

from tests.emulation import kernels
from tests.emulation.arrays import ndarray

# Unoptimised, so that every read in the source is made.
FLAGS = {
    "address": "-O0 -pthread -fsanitize=address,alignment,bounds -fno-sanitize-recover=all",
    "thread": "-O0 -pthread -fsanitize=thread --param=tsan-distinguish-volatile=1",
}
ENVIRONMENT = {
    "ASAN_OPTIONS": "detect_leaks=0",
    "TSAN_OPTIONS": "halt_on_error=1 atexit_sleep_ms=0",
}


class Finding(AssertionError):
    """A sanitizer's report."""


@cache
def _fixed_addresses():
    """Older sanitizers crash under wide address randomisation, which a container may insist on."""
    prefix = ["setarch", platform.machine(), "--addr-no-randomize"]
    return prefix if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0 else []


def _program(kernel, sanitizer):
    code = kernel.code.replace('extern "C" ', "")
    copies = (f"namespace {{ namespace {team} {{\n{code}\n}} }}\n" for team in ("even", "odd"))
    return kernels.build("".join(copies), kernel, "threads.h", FLAGS[sanitizer])


def launch(sanitizer, kernel, shape, arguments):
    """Takes the place of `kernels.launch`."""
    message = [np.int64([*shape, len(arguments)]).tobytes()]
    arrays = []
    for argument in arguments:
        message.append(kernels.slot(argument))
        if isinstance(argument, ndarray):
            arrays.append(argument.values)
            message += [np.int64(argument.nbytes).tobytes(), argument.values.tobytes()]
        else:
            message.append(np.int64(-1).tobytes())
    done = subprocess.run(
        [*_fixed_addresses(), _program(kernel, sanitizer)],
        input=b"".join(message),
        capture_output=True,
        env=os.environ | ENVIRONMENT,
        timeout=120,  # a barrier that some thread never reaches
    )
    if done.returncode:
        raise Finding(f"{kernel.name} {kernel.options}\n{done.stderr.decode()}")
    start = 0
    for array in arrays:
        array.flat = np.frombuffer(done.stdout, array.dtype, array.size, start)
        start += array.nbytes

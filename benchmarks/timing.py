"""The best of several runs, of a call or of a whole process."""

import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

# Linux counts a parent's memory in its child's peak, so a small process stands between.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - start, usage.ru_maxrss * 1024)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Run(NamedTuple):
    seconds: float
    megabytes: int  # peak resident memory


def call_seconds(call, repeats, at_least=0.3):
    """Quick calls repeat until `at_least` seconds have passed."""
    times = []
    while len(times) < repeats or sum(times) < at_least:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def process(module, *arguments, repeats, before=None, environment=None):
    runs = []
    for _ in range(repeats):
        if before:
            before()
        command = [sys.executable, "-m", module, *map(str, arguments)]
        done = subprocess.run(
            [sys.executable, "-S", "-c", _LAUNCHER, *command],
            cwd=Path(__file__).parents[1],
            env=environment,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr}")
        seconds, peak = done.stdout.split()[-2:]
        runs.append(Run(float(seconds), round(int(peak) / 1e6)))
    return Run(min(run.seconds for run in runs), max(run.megabytes for run in runs))

"""A real scheduler and real workers, on loopback."""

import os
import subprocess
import sys
import time
from pathlib import Path

import distributed

_WITHOUT_GPUHIST = "import sys; sys.modules['gpuhist'] = None; import dask.__main__ as m; m.main()"


def until(condition, seconds=40):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


class Cluster:
    """Its scheduler cannot import gpuhist, which only workers need."""

    def __init__(self, folder, stack):
        self.folder, self.file, self.stack, self.workers = (
            folder,
            folder / "scheduler.json",
            stack,
            [],
        )
        self.start("scheduler", "--port", "0", has_gpuhist=False)
        self.client = stack.enter_context(
            distributed.Client(scheduler_file=str(self.file), set_as_default=False)
        )

    def start(self, *arguments, has_gpuhist=True):
        program = ["-m", "dask"] if has_gpuhist else ["-c", _WITHOUT_GPUHIST]
        flags = "--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0 --scheduler-file"
        command = [sys.executable, *program, *arguments, *flags.split(), self.file]
        environment = {**os.environ, "PROBE_FOLDER": str(self.folder)}
        log = self.stack.enter_context((self.folder / "log").open("a"))
        process = subprocess.Popen(
            command, env=environment, cwd=Path(__file__).parents[1], stdout=log, stderr=log
        )
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def add_worker(self, *arguments):
        flags = "--no-nanny --nthreads 1 --preload tests.probe_worker"
        self.workers.append(self.start("worker", *flags.split(), *arguments))

    def reset(self, workers):
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        for worker in self.workers[workers:]:
            worker.kill()
        del self.workers[workers:]
        for _ in range(workers - len(self.workers)):
            self.add_worker()
        until(lambda: len(self.client.nthreads()) == workers)
        for flag in self.folder.glob("slow-*"):
            flag.unlink()
        (self.folder / "reads").write_text("")

    def reads(self, phase):
        lines = (line.split() for line in (self.folder / "reads").read_text().splitlines())
        return [int(pid) for name, pid in lines if name == phase]

    def is_idle(self):
        busy = self.client.run(lambda dask_worker: len(dask_worker.active_keys))
        return not any(busy.values()) and not self.client.run_on_scheduler(
            lambda dask_scheduler: len(dask_scheduler.tasks)
        )

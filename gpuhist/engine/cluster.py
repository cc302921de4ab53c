"""Running a pass on a `distributed` cluster."""

import itertools
import json
import os
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import distributed

from gpuhist import __version__
from gpuhist.engine.graph import summing_graph
from gpuhist.engine.plan import memory_budget, tasks_at_once
from gpuhist.engine.runners import Advance, Channel, Part, T, Work
from gpuhist.errors import ClusterError, GpuhistError, OptionError
from gpuhist.io.locations import scrubbed

CONNECT_SECONDS = 5
_EXPECTED_WORKERS = 8  # to plan for, where a cluster has none yet
_CURE = "check that it runs, and that each worker has this version of gpuhist"


@contextmanager
def connected(scheduler: Any) -> Iterator[Any]:
    if scheduler is None:
        current = None
        with suppress(ValueError):
            current = distributed.default_client()
        # A task that waited for other tasks could hold the only thread they might run on.
        yield None if hasattr(distributed.worker.thread_state, "key") else current
    elif isinstance(scheduler, distributed.Client):
        yield scheduler
    else:
        address = _address(scheduler)
        try:
            client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError):
            raise ClusterError(
                f"cannot reach the scheduler at {scrubbed(address)}; check that it runs there"
            ) from None
        with client:
            yield client


def _address(scheduler: Any) -> str:
    if hasattr(scheduler, "scheduler_address"):
        return str(scheduler.scheduler_address)
    if isinstance(scheduler, str | os.PathLike):
        text = os.fspath(scheduler)
        if ":" in text and not Path(text).is_file():
            return str(text)
        with suppress(OSError, KeyError, TypeError, ValueError):
            return str(json.loads(Path(text).read_text())["address"])
        raise ClusterError(f"{text} is neither a scheduler's HOST:PORT nor a scheduler file")
    raise OptionError(f"`scheduler` takes an address, file, cluster or client, not {scheduler!r}")


class _Pass(distributed.WorkerPlugin):  # type: ignore[misc]
    """Carries the sources and the model to each worker once, also to those that join later.

    Removing it stops the tasks that are running, which cancelling them would not.
    """

    def __init__(self, work: Work[Any], memory: int | str | None, one_task: int) -> None:
        self._work, self._memory, self._one_task = work, memory, one_task
        self._version = __version__

    def setup(self, worker: Any) -> None:
        budget = memory_budget(self._memory, worker.memory_manager.memory_limit)
        self._threads = tasks_at_once(budget, self._one_task, worker.state.nthreads)
        self._slots, self._stop = threading.Semaphore(self._threads), threading.Event()

    def teardown(self, worker: Any) -> None:
        self._stop.set()

    def run(self, part: Part, streams: bool) -> Any:
        if self._version != __version__:
            raise ClusterError(f"it has gpuhist {__version__}, and the client {self._version}")
        messages: list[Any] = []
        channel = Channel(messages.append, lambda pixels: None, self._stop, self._threads)
        with self._slots:
            result = self._work(part, channel)
        return messages if streams else result


def run_part(name: str, part: Part, streams: bool) -> Any:
    worker = distributed.get_worker()
    try:
        if name not in worker.plugins:
            raise ClusterError(f"the job did not arrive; {_CURE}")
        return worker.plugins[name].run(part, streams)
    except GpuhistError as error:
        raise type(error)(f"on the worker {worker.address}: {error}") from None
    except CancelledError:
        # The job is over, or this worker is closing and another must take the task.
        raise distributed.Reschedule from None


class ClusterRunner:
    def __init__(self, client: Any, memory: int | str | None, one_task: int) -> None:
        self._client, self._memory, self._one_task = client, memory, one_task

    @property
    def workers(self) -> int:
        return sum(self._client.nthreads().values()) or _EXPECTED_WORKERS

    def total(self, work: Work[T], parts: Sequence[Part], advance: Advance) -> T:
        with self._running(work) as (name, pending):
            graph = summing_graph(run_part, [(name, part, False) for part in parts])
            keys = list(dict.fromkeys([graph.root, *graph.leaves]))
            pending.update({f.key: f for f in self._client.get(graph.tasks, keys, sync=False)})
            sizes = {key: part.window.size for key, part in zip(graph.leaves, parts, strict=True)}
            for future in distributed.as_completed(pending.values(), self._client.loop):
                if future.status != "finished":
                    future.result()
                advance(sizes.get(future.key, 0))
                if future.key != graph.root:
                    pending.pop(future.key).release()  # so that it is freed once it is merged
            result: T = pending[graph.root].result()
        return result

    def stream(
        self,
        work: Work[None],
        parts: Sequence[Part],
        advance: Advance,
        receive: Callable[[Any], None],
    ) -> None:
        with self._running(work) as (name, pending):
            waiting, finished = enumerate(parts), distributed.as_completed(loop=self._client.loop)

            def submit_more() -> None:
                """Keep two tasks a thread under way: results cannot outrun the writer."""
                room = max(0, 2 * self.workers - len(pending))
                for index, part in itertools.islice(waiting, room):
                    future = self._client.submit(run_part, name, part, True, key=(name, index))
                    pending[future.key] = future
                    finished.add(future)

            submit_more()
            for future in finished:
                for message in future.result():
                    receive(message)
                advance(parts[future.key[1]].window.size)
                pending.pop(future.key).release()
                submit_more()

    @contextmanager
    def _running(self, work: Work[Any]) -> Iterator[tuple[str, dict[Any, Any]]]:
        name = f"gpuhist-{uuid.uuid4().hex}"
        pending: dict[Any, Any] = {}
        try:
            try:
                self._client.register_plugin(_Pass(work, self._memory, self._one_task), name=name)
            except Exception as error:
                cause = scrubbed(str(error))
                raise ClusterError(f"the cluster did not take the job ({cause}); {_CURE}") from None
            yield name, pending
        except distributed.KilledWorker:
            raise ClusterError(
                "workers kept dying on one task; see their logs, and give them more memory"
            ) from None
        except (CancelledError, distributed.comm.CommClosedError):
            raise ClusterError("the scheduler was lost, or cancelled the job") from None
        finally:
            if self._client.status == "running":
                with suppress(Exception):  # a failure here must not hide the job's own
                    # Not Client.cancel: on a merge tree, it makes the scheduler drop the client.
                    for future in pending.values():
                        future.release()
                    self._client.unregister_worker_plugin(name)

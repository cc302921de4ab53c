"""Running a pass on a `distributed` cluster.

A pass is nothing but tasks, so Dask recovers it when a worker is lost, and forgets it when the
client is. The scheduler unpickles tasks, so these hold only bytes and standard functions.
"""

import itertools
import json
import operator
import os
import pickle
import pkgutil
import threading
import uuid
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import distributed
from dask.task_spec import Task, TaskRef

from gpuhist._version import __version__
from gpuhist.core.locations import scrubbed
from gpuhist.engine.runners.base import Advance, Channel, Client, Sized, Work, ignore
from gpuhist.engine.runners.graph import add_up
from gpuhist.engine.runners.machine import memory_budget, tasks_at_once
from gpuhist.errors import ClusterError, GpuhistError, OptionError

CONNECT_SECONDS = 5
_EXPECTED_WORKERS = 8  # to plan for, where a cluster has none yet
_CURE = "install this version of gpuhist, with the same extras, on each worker"


@contextmanager
def connected(scheduler: object) -> Iterator[Client | None]:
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
        security = getattr(scheduler, "security", None)
        try:
            client = distributed.Client(
                address, security=security, timeout=CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, RuntimeError, TypeError, ValueError):
            cure = "check that it runs there"
            if address.startswith("tls:"):
                cure += ", and that Dask's settings `distributed.comm.tls` name your certificates"
            raise ClusterError(
                f"cannot reach the scheduler at {scrubbed(address)}; {cure}"
            ) from None
        with client:
            yield client


def _address(scheduler: object) -> str:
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


@dataclass(frozen=True)
class _Pass:
    """What the tasks of a pass share. It goes to each worker once, as the result of a task."""

    work: Work[Any, Any]
    items: Sequence[Any]
    streams: bool
    memory: int | str | None
    one_task: int


class _Ticket(NamedTuple):
    """A pass that is on the cluster: what names it, and the futures to release when it ends."""

    token: str
    pending: dict[Any, Any]

    @property
    def key(self) -> str:
        return f"gpuhist-job-{self.token}"

    def task(self, index: int) -> Task:
        run = Task(None, pkgutil.resolve_name, f"{__name__}:run_task")
        key, name = (f"gpuhist-pass-{self.token}", index), (self.key, __version__)
        # As a producer, it goes to any free worker, and not to the one that holds the pass.
        return Task(key, operator.call, run, name, TaskRef(self.key), index, _data_producer=True)


class _Abandoned(threading.Event):
    """Set once nobody wants a running task. Dask notes that, but lets the task run on."""

    def __init__(self, worker: Any) -> None:
        super().__init__()
        self._worker, self._task = worker, worker.state.tasks[worker.get_current_task()]

    def is_set(self) -> bool:
        return self._task.state == "cancelled" or self._worker.status.name in ("closing", "closed")


class _Unpacked:
    """A pass on one worker, which runs as many of its tasks at once as its memory allows."""

    def __init__(self, packed: bytes, worker: Any) -> None:
        self._pass: _Pass = pickle.loads(zlib.decompress(packed))
        budget = memory_budget(self._pass.memory, worker.memory_manager.memory_limit)
        self._threads = tasks_at_once(budget, self._pass.one_task, worker.state.nthreads)
        self._slots = threading.Semaphore(self._threads)

    def run(self, index: int, stop: threading.Event) -> Any:
        messages: list[Any] = []
        channel = Channel(messages.append, ignore, stop, self._threads)
        with self._slots:
            channel.check()
            result = self._pass.work(self._pass.items[index], channel)
        return messages if self._pass.streams else result


# By the worker's own record of a pass, so that each is forgotten along with that.
_unpacked: WeakKeyDictionary[Any, _Unpacked] = WeakKeyDictionary()
_unpacking = threading.Lock()


def run_task(name: tuple[str, str], packed: bytes, index: int) -> Any:
    (key, version), worker = name, distributed.get_worker()
    try:
        if version != __version__:
            raise ClusterError(f"it has gpuhist {__version__}, and the client {version}")
        record = worker.state.tasks[key]
        with _unpacking:
            if record not in _unpacked:
                _unpacked[record] = _Unpacked(packed, worker)
        return _unpacked[record].run(index, _Abandoned(worker))
    except GpuhistError as error:
        raise type(error)(f"on the worker {worker.address}: {error}") from None
    except CancelledError:
        # The job is over, or this worker is closing and another must take the task.
        raise distributed.Reschedule from None


class ClusterRunner:
    def __init__(self, client: Client, memory: int | str | None, one_task: int) -> None:
        self._client, self._memory, self._one_task = client, memory, one_task

    @property
    def workers(self) -> int:
        return sum(self._client.nthreads().values()) or _EXPECTED_WORKERS

    def total[Item: Sized, T](
        self, work: Work[Item, T], items: Sequence[Item], advance: Advance
    ) -> T:
        with self._running(work, items, streams=False) as ticket:
            tasks = {task.key: task for task in map(ticket.task, range(len(items)))}
            sizes = {key: item.size for key, item in zip(tasks, items, strict=True)}
            (merges, root), pending = add_up(list(tasks)), ticket.pending
            keys = list(dict.fromkeys([root, *tasks]))
            pending.update({f.key: f for f in self._client.get(tasks | merges, keys, sync=False)})
            for future in distributed.as_completed(pending.values(), self._client.loop):
                if future.status != "finished":
                    future.result()
                advance(sizes.get(future.key, 0))
                if future.key != root:
                    pending.pop(future.key).release()  # so that it is freed once it is merged
            result: T = pending[root].result()
        return result

    def stream[Item: Sized](
        self,
        work: Work[Item, None],
        items: Sequence[Item],
        advance: Advance,
        receive: Callable[[Any], None],
    ) -> None:
        with self._running(work, items, streams=True) as ticket:
            waiting, pending = iter(range(len(items))), ticket.pending
            finished = distributed.as_completed(loop=self._client.loop)

            def submit_more() -> None:
                """Keep two tasks a thread under way: results cannot outrun the writer."""
                room = max(0, 2 * self.workers - len(pending))
                for index in itertools.islice(waiting, room):
                    future = self._submit(ticket.task(index))
                    pending[future.key] = future
                    finished.add(future)

            submit_more()
            for future in finished:
                for message in future.result():
                    receive(message)
                advance(items[future.key[1]].size)
                pending.pop(future.key).release()
                submit_more()

    def _submit(self, task: Task) -> Any:
        return self._client.get({task.key: task}, task.key, sync=False)

    @contextmanager
    def _running[Item: Sized](
        self, work: Work[Item, Any], items: Sequence[Item], streams: bool
    ) -> Iterator[_Ticket]:
        shared = _Pass(work, items, streams, self._memory, self._one_task)
        packed = zlib.compress(distributed.protocol.pickle.dumps(shared), 1)
        ticket = _Ticket(uuid.uuid4().hex, pending={})
        held = self._submit(Task(ticket.key, bytes, packed))
        try:
            yield ticket
        except GpuhistError:
            raise
        except ImportError as error:
            raise ClusterError(f"a worker cannot run the job ({error}); {_CURE}") from None
        except distributed.KilledWorker:
            raise ClusterError(
                "workers kept dying on one task; see their logs, and give them more memory"
            ) from None
        except (CancelledError, distributed.comm.CommClosedError):
            raise ClusterError("the scheduler was lost, or cancelled the job") from None
        finally:
            # Not Client.cancel: on a merge tree, it makes the scheduler drop the client.
            for future in (*ticket.pending.values(), held):
                future.release()

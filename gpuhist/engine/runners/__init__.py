"""Where tasks run: on threads, in processes or on a cluster."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from gpuhist.engine.runners.base import Client, Runner
from gpuhist.engine.runners.machine import cores, memory_budget, tasks_at_once
from gpuhist.engine.runners.threads import ThreadRunner
from gpuhist.errors import require_extra


def runner_for(
    client: Client | None, memory: int | str | None, one_task: int, threads: int | None = None
) -> Runner:
    """On the client's cluster or else on local threads, as many at once as `memory` allows."""
    if client is None:
        return ThreadRunner(tasks_at_once(memory_budget(memory), one_task, threads or cores()))
    from gpuhist.engine.runners.cluster import ClusterRunner

    return ClusterRunner(client, memory, one_task)


@contextmanager
def client_for(scheduler: object, or_current: bool = True) -> Iterator[Client | None]:
    """The Dask client that `scheduler` names, else the current one, else None."""
    if scheduler is None and not (or_current and "distributed" in sys.modules):
        yield None
        return
    require_extra("cluster", "a cluster", "distributed")
    from gpuhist.engine.runners.cluster import connected

    with connected(scheduler) as client:
        yield client

"""The tree in which results add, as Dask's tasks."""

import operator
import uuid
from collections.abc import Hashable, Sequence

from dask.task_spec import Task, TaskRef

from gpuhist.engine.runners.base import tree


def add_up(leaves: Sequence[Hashable]) -> tuple[dict[Hashable, Task], Hashable]:
    """The tasks that add the results with these keys, and the key of the total."""
    name = f"gpuhist-merge-{uuid.uuid4().hex}"
    tasks: dict[Hashable, Task] = {}

    def join(first: Hashable, second: Hashable) -> Hashable:
        key = name, len(tasks)
        tasks[key] = Task(key, operator.add, TaskRef(first), TaskRef(second))
        return key

    return tasks, tree(leaves, join)

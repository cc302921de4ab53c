"""The Dask graph of a pass: independent tasks, whose results add as a tree."""

import operator
import uuid
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dask.task_spec import Task, TaskRef


class Graph(NamedTuple):
    tasks: dict[Any, Any]
    leaves: list[Any]
    root: Any


def summing_graph(run: Callable[..., Any], arguments: Sequence[tuple[Any, ...]]) -> Graph:
    name = f"gpuhist-pass-{uuid.uuid4().hex}"
    return add_up([Task((name, index), run, *given) for index, given in enumerate(arguments)])


def add_up(leaves: Sequence[Task]) -> Graph:
    """In pairs: sparse colour counts are large, so few wait to be merged."""
    name = f"gpuhist-merge-{uuid.uuid4().hex}"
    tasks = {task.key: task for task in leaves}
    level = list(tasks)
    while len(level) > 1:
        merged = []
        for first, second in zip(level[::2], level[1::2], strict=False):
            key = (name, len(tasks))
            tasks[key] = Task(key, operator.add, TaskRef(first), TaskRef(second))
            merged.append(key)
        level = merged + level[2 * len(merged) :]
    return Graph(tasks, [task.key for task in leaves], level[0])

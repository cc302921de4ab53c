"""The Dask graph of a pass: independent tasks, whose results add as a tree."""

import operator
import uuid
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

from dask.task_spec import Task, TaskRef

_FAN_IN = 2  # sparse colour counts are large, so few wait to be merged


class Graph(NamedTuple):
    tasks: dict[Any, Any]
    leaves: list[Any]
    root: Any


def _add(*parts: Any) -> Any:
    return reduce(operator.add, parts)


def summing_graph(run: Callable[..., Any], arguments: Sequence[tuple[Any, ...]]) -> Graph:
    token = uuid.uuid4().hex
    leaves: list[Any] = [(f"gpuhist-pass-{token}", index) for index in range(len(arguments))]
    tasks = {key: Task(key, run, *given) for key, given in zip(leaves, arguments, strict=True)}
    level = leaves
    while len(level) > 1:
        groups = [level[start : start + _FAN_IN] for start in range(0, len(level), _FAN_IN)]
        level = []
        for group in groups:
            key = (f"gpuhist-merge-{token}", len(tasks))
            tasks[key] = Task(key, _add, *map(TaskRef, group))
            level.append(key)
    return Graph(tasks, leaves, level[0])

"""Values that wait to be used once: in memory as far as they fit, and then on disk."""

import pickle
import tempfile
import threading
from collections.abc import Hashable
from pathlib import Path
from typing import Any

HELD_BYTES = 64 << 20


class Spool:
    """Safe for threads. It stays in its process: a task on a cluster gets None in its place."""

    def __init__(self, folder: Path | None) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (see close)
        self._room = HELD_BYTES
        self._held: dict[Hashable, tuple[Any, int]] = {}
        self._offsets: dict[Hashable, int] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._held or key in self._offsets

    def put(self, key: Hashable, value: Any) -> None:
        size = _array_bytes(value)
        with self._lock:
            if size <= self._room:
                self._held[key] = value, size
                self._room -= size
            else:
                self._offsets[key] = self._file.seek(0, 2)
                pickle.dump(value, self._file, protocol=5)

    def take(self, key: Hashable) -> Any:
        with self._lock:
            if key in self._held:
                value, size = self._held.pop(key)
                self._room += size
                return value
            self._file.seek(self._offsets.pop(key))
            value = pickle.load(self._file)
            if not self._offsets:
                self._file.truncate(0)
            return value

    def close(self) -> None:
        self._file.raw.close()  # without flushing to a full disk


def _array_bytes(value: Any) -> int:
    if isinstance(value, tuple):
        return sum(map(_array_bytes, value))
    return int(getattr(value, "nbytes", 0))

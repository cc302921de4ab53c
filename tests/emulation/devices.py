"""Devices and streams. Work is done at once, but counts as done only when it is waited for."""

import threading
from typing import NamedTuple

events = []  # "sync", or a kernel's name: what a test may count


class _Thread(threading.local):
    """As in CUDA, a new thread starts on device 0 and on its default stream."""

    def __init__(self):
        self.devices, self.streams = [0], []


_thread = _Thread()


class Device:
    # A small device, so that loops over the grid come round.
    attributes = {  # noqa: RUF012
        "MultiProcessorCount": 1,
        "MaxThreadsPerMultiProcessor": 1024,
        "MaxSharedMemoryPerBlockOptin": 64 << 10,
    }

    def __init__(self, device=None):
        self.id = _thread.devices[-1] if device is None else device

    def __eq__(self, other):
        return self.id == other.id

    def __enter__(self):
        _thread.devices.append(self.id)
        return self

    def __exit__(self, *_):
        _thread.devices.pop()

    def __str__(self):
        return f"<emulated device {self.id}>"


class Stream:
    def __init__(self, non_blocking=False):
        self.device, self.non_blocking = Device(), non_blocking
        self.started = self.done = 0
        self._lock = threading.Lock()

    def __enter__(self):
        _thread.streams.append(self)
        return self

    def __exit__(self, *_):
        _thread.streams.pop()

    def record(self):
        with self._lock:
            self.started += 1
            return Event(self, self.started)

    def finish(self, place=None):
        with self._lock:
            self.done = max(self.done, place or self.started)

    def synchronize(self):
        events.append("sync")
        self.finish()


class Event(NamedTuple):
    stream: Stream
    place: int

    @property
    def is_done(self):
        return self.stream.done >= self.place

    def is_before(self, stream):
        """Whether work that starts now on `stream` is sure to come after this."""
        ordered = stream is self.stream or not (stream.non_blocking or self.stream.non_blocking)
        return ordered or self.is_done

    def synchronize(self):
        self.stream.finish(self.place)


_default_streams = [Stream(), Stream()]


def current_stream():
    own = (stream for stream in reversed(_thread.streams) if stream.device == Device())
    return next(own, _default_streams[Device().id])

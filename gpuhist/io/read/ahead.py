"""Reading windows in order, with several readers waiting on a server at once."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack

from gpuhist.core.blocks import Window

READERS = 8
_BLOCKS = 2 * READERS  # so that a reader goes on while its last block waits to be used

type Opener[T] = Callable[[], AbstractContextManager[Callable[[Window], T]]]


def read_each[T](
    opener: Opener[T], windows: Sequence[Window], ahead: bool
) -> Generator[T, None, None]:
    if not ahead or len(windows) < 2:
        with opener() as read:
            yield from map(read, windows)
        return
    count = min(READERS, len(windows))
    lanes = [read_each(opener, windows[first::count], ahead=False) for first in range(count)]
    with ExitStack() as stack:
        # A reader lives and ends on one thread, as GDAL needs.
        threads = [stack.enter_context(ThreadPoolExecutor(1)) for _ in lanes]
        for thread, lane in zip(threads, lanes, strict=True):
            stack.callback(thread.submit, lane.close)

        def ask(n: int) -> Future[T]:
            return threads[n % count].submit(next, lanes[n % count])

        coming = deque(map(ask, range(min(_BLOCKS, len(windows)))))
        for n in range(_BLOCKS, _BLOCKS + len(windows)):
            found = coming.popleft().result()
            if n < len(windows):
                coming.append(ask(n))
            yield found

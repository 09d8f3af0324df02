"""Thread utilities for pipelining. Decoders, OpenCV and ONNX Runtime release the GIL."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future
from weakref import WeakSet


class ForkSafeLock:
    """A mutex that is unlocked in a forked child, where the thread that held it no longer exists."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        _fork_safe_locks.add(self)

    def acquire(self, timeout: float = -1) -> bool:
        """Return whether the lock was acquired within ``timeout`` seconds. By default, wait without a timeout."""
        return self._lock.acquire(timeout=timeout)

    def release(self) -> None:
        if self._lock.locked():  # it is not, in the child of a thread that forked while it held the lock
            self._lock.release()

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()


_fork_safe_locks: WeakSet[ForkSafeLock] = WeakSet()


def _reset_locks() -> None:
    for lock in _fork_safe_locks:
        lock._lock = threading.Lock()


if hasattr(os, 'register_at_fork'):  # Windows has no fork
    os.register_at_fork(after_in_child=_reset_locks)


def map_with_prefetch[A, B](
    pool: Executor, function: Callable[[A], B], items: Iterable[A], max_pending: int
) -> Generator[B]:
    """Yield ``function(item)`` in order, with at most ``max_pending`` items in flight.

    A finished result is yielded before the next item is read.
    ``pool.map`` fills its buffer first, so a slow source, such as a camera, would hold finished results back.
    """
    pending: deque[Future[B]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            while pending and (len(pending) >= max_pending or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()

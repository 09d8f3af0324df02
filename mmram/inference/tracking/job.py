"""Progress and cancellation of one inference call."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Lock

from mmram.errors import JobCancelledError, JobTimeoutError
from mmram.utils.parallel import ForkSafeLock

_LOCK_POLL_SECONDS = 0.1


@dataclass(eq=False)
class Job:
    """The state that worker threads share with the thread that monitors or cancels them."""

    timeout: float = math.inf  # seconds from `start`
    on_progress: Callable[[float], object] | None = None  # receives each increment of ``progress``
    progress: float = field(default=0, init=False)  # finished inputs, plus the finished fraction of the others
    cancelled: bool = field(default=False, init=False)
    _started_at: float = field(default_factory=time.monotonic, init=False)
    _checked_at: float = field(default_factory=time.monotonic, init=False)
    _progress_lock: Lock = field(default_factory=Lock, init=False)

    def start(self) -> None:
        """Restart the timeout, so that time spent in a queue does not count."""
        self._started_at = self._checked_at = time.monotonic()

    def cancel(self) -> None:
        """Make every later `check_cancelled` raise."""
        self.cancelled = True

    def check_cancelled(self) -> None:
        """Raise if the job was cancelled or has timed out. Every loop whose length depends on the input calls this."""
        now = time.monotonic()
        if now - self._started_at > self.timeout:
            raise JobTimeoutError(
                f'Scoring exceeded the timeout of {self.timeout:g} s. Select a part of the video with start and end.'
            )
        if self.cancelled:
            raise JobCancelledError('The job was cancelled.')
        self._checked_at = now

    @property
    def idle_seconds(self) -> float:
        """The time since `check_cancelled` last returned. It grows while the workers are blocked."""
        return time.monotonic() - self._checked_at

    def add_progress(self, fraction: float) -> None:
        """Record that a further ``fraction`` of one input is finished."""
        with self._progress_lock:
            self.progress += fraction
            if self.on_progress:
                self.on_progress(fraction)

    @contextmanager
    def acquire_lock(self, lock: ForkSafeLock) -> Iterator[None]:
        """Hold ``lock``. The wait for it ends if the job is cancelled or times out."""
        while not lock.acquire(timeout=_LOCK_POLL_SECONDS):
            self.check_cancelled()
        try:
            yield
        finally:
            lock.release()

"""Running a bounded number of jobs on threads, and detecting a worker that no longer responds."""

import asyncio
from collections.abc import Callable

from fastapi import HTTPException
from fastapi.concurrency import run_in_threadpool

from mmram.inference.tracking.job import Job
from mmram.service.middleware import Limits

CLIENT_CLOSED_REQUEST = 499  # appears only in the log
_POLL_SECONDS = 0.5


class WorkerPool:
    """Runs up to ``limits.workers`` jobs at once. Use it only from the event loop."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._semaphore = limits, asyncio.Semaphore(limits.workers)
        self._tasks: dict[Job, asyncio.Future] = {}
        self.queue_depth = 0  # jobs that wait for a worker

    def is_running(self, job: Job) -> bool:
        return job in self._tasks

    def count_busy_workers(self) -> int:
        return len(self._tasks)

    def count_stuck_workers(self) -> int:
        return sum(map(self._is_stuck, self._tasks))

    async def run_job[T](self, job: Job, function: Callable[[], T], disconnection: asyncio.Future) -> T:
        """Return ``function()``, which must call ``job.check_cancelled`` regularly.

        A thread cannot be killed. If it is stuck, the request gets status 504, but the thread keeps its worker slot
        until it returns, so that the memory bound holds.
        """

        def release_worker(task: asyncio.Future) -> None:
            del self._tasks[job]
            self._semaphore.release()
            if not task.cancelled():
                task.exception()  # asyncio would log an exception that an abandoned task never delivered

        await self._acquire_worker(disconnection)
        job.start()
        task = self._tasks[job] = asyncio.ensure_future(run_in_threadpool(function))
        task.add_done_callback(release_worker)
        try:
            while not task.done():
                if self._is_stuck(job):
                    raise HTTPException(504, f'Scoring made no progress for {self._limits.stall_seconds:g} s.')
                await asyncio.wait([task], timeout=_POLL_SECONDS)
            return task.result()
        finally:
            job.cancel()

    def _is_stuck(self, job: Job) -> bool:
        return job.idle_seconds > self._limits.stall_seconds

    async def _acquire_worker(self, disconnection: asyncio.Future) -> None:
        """Wait for a free worker. A client that disconnects leaves the queue."""
        acquisition, timeout = asyncio.ensure_future(self._semaphore.acquire()), self._limits.seconds
        self.queue_depth += 1
        try:
            await asyncio.wait([acquisition, disconnection], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self.queue_depth -= 1
        if acquisition.cancel():
            status = CLIENT_CLOSED_REQUEST if disconnection.done() else 503
            raise HTTPException(status, f'No worker was free within {timeout:g} s. Try again.', {'Retry-After': '5'})

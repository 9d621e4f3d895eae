"""The thread pool that runs kernels. Work is cut the same way at any thread count."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

from bitwright.errors import BitwrightError

Job = TypeVar("Job")
Result = TypeVar("Result")

MOST_THREADS = 1024
_requested: int | None = None


def set_threads(count: int | None) -> None:
    """Use `count` threads from now on. None means every core that this process may use."""
    global _requested
    if count is not None and not 1 <= count <= MOST_THREADS:
        raise BitwrightError(f"threads must be from 1 to {MOST_THREADS}, not {count}")
    _requested = count


def get_threads() -> int:
    """The number of threads that kernels run on."""
    if _requested:
        return _requested
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_threads(work: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    """`[work(job) for job in jobs]`, shared between the calling thread and the pool."""
    if len(jobs) < 2:
        return [work(job) for job in jobs]
    results: list[Any] = [None] * len(jobs)
    waiting = deque(range(len(jobs)))

    def drain() -> None:
        try:
            while True:
                try:
                    index = waiting.popleft()
                except IndexError:
                    return
                results[index] = work(jobs[index])
        finally:
            waiting.clear()  # After an error or Ctrl-C, the other threads stop too.

    helpers = [_pool().submit(drain) for _ in range(min(get_threads(), len(jobs)) - 1)]
    try:
        drain()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return results


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MOST_THREADS, "bitwright")  # It starts threads only as needed.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)

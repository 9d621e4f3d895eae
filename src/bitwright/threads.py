"""The thread pool that runs kernels. Work is cut the same way at any thread count."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache, partial
from itertools import groupby, islice
from typing import Any, TypeVar

from bitwright.errors import BitwrightError

Job = TypeVar("Job")
Result = TypeVar("Result")

MOST_THREADS = 1024
#: Up to this many weights, sharing a tensor between threads gains less than giving each its own.
SMALL_TENSOR = 1 << 20
_SMALL_FOR_EACH_THREAD = 8
_requested: int | None = None
_is_alone = ContextVar("is_alone", default=False)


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
    if len(jobs) < 2 or _is_alone.get():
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


def map_tensors(
    work: Callable[[Job], Result], jobs: Iterable[Job], size: Callable[[Job], int]
) -> Iterator[Result]:
    """`map(work, jobs)`, with any error in its place. Small jobs run ahead, one to a thread.

    A large one runs by itself when its result is asked for, and its kernels get all the threads.
    """
    for is_small, run in groupby(jobs, lambda job: size(job) <= SMALL_TENSOR):
        if not is_small:
            yield from map(work, run)
            continue
        while batch := list(islice(run, _SMALL_FOR_EACH_THREAD * get_threads())):
            attempt = partial(_attempt, work, len(batch) > 1)
            for outcome in map_in_threads(attempt, batch):
                if isinstance(outcome, Exception):
                    raise outcome
                yield outcome


def _attempt(work: Callable[[Job], Result], alone: bool, job: Job) -> Result | Exception:
    token = _is_alone.set(alone or _is_alone.get())
    try:
        return work(job)
    except Exception as error:
        return error
    finally:
        _is_alone.reset(token)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MOST_THREADS, "bitwright")  # It starts threads only as needed.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)

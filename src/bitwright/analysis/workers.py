"""Per-tensor work on a `concurrent.futures.Executor`, whose workers read their own tensors."""

import hashlib
import io
import os
import pickle
import secrets
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError, Executor, Future
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.errors import BitwrightError, CheckpointError
from bitwright.threads import map_tensors

Job = TypeVar("Job")
Result = TypeVar("Result")

# Results are used in order, so those that finish early wait in this process.
MOST_WAITING_TASKS = 64
MOST_WAITING_BYTES = 1 << 29
_SAMPLED_PLACES, _SAMPLED_BYTES = 16, 1024


class Workers:
    """Without an executor, the work is done in this process, on its threads.

    Only `submit`, `result` and `cancel` are used, so a Dask client serves as an executor.
    """

    def __init__(self, executor: Executor | None, checkpoint: Checkpoint) -> None:
        if executor is not None and not hasattr(executor, "submit"):
            raise BitwrightError(
                f"executor must be a concurrent.futures.Executor, not {executor!r}"
            )
        self._executor = executor
        paths = () if executor is None else checkpoint.paths
        self._files = tuple((str(path.absolute()), _fingerprint(path)) for path in paths)
        self._run = secrets.token_hex(8)  # Keeps Dask from reusing an earlier run's results.

    def map(
        self,
        work: Callable[[Job], Result],
        jobs: Iterable[Job],
        nbytes: Callable[[Job], int] = lambda _: 0,
        size: Callable[[Job], int] = lambda _: sys.maxsize,
    ) -> Generator[Result, None, None]:
        """`map(work, jobs)`, given each result's bytes and each job's weights.

        Closing it cancels what is left.
        """
        if self._executor is None:
            yield from map_tensors(work, jobs, size)
            return
        waiting: deque[tuple[Future[Result], int]] = deque()
        try:
            for job in jobs:
                while len(waiting) >= MOST_WAITING_TASKS or (
                    len(waiting) > 1
                    and nbytes(job) + sum(each for _, each in waiting) > MOST_WAITING_BYTES
                ):
                    yield _from_executor(waiting.popleft()[0].result)
                task = _perform, self._run, self._files, _portable((work, job))
                waiting.append((_from_executor(self._executor.submit, *task), nbytes(job)))
            while waiting:
                yield _from_executor(waiting.popleft()[0].result)
        finally:
            for future, _ in waiting:
                with suppress(Exception):  # Its scheduler may be gone.
                    future.cancel()


def _from_executor(call: Callable[..., Result], *arguments: Any) -> Result:
    try:
        return call(*arguments)
    except (BitwrightError, MemoryError):
        raise
    except CancelledError:
        raise BitwrightError("the work was cancelled, or its scheduler was lost") from None
    # Each executor has its own errors for a lost worker or scheduler.
    except Exception as error:
        cause = " ".join(str(error).split())
        raise BitwrightError(f"the workers failed: {type(error).__name__}: {cause}") from error


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        """A worker has its own current folder."""
        return (Path, (str(value.absolute()),)) if isinstance(value, Path) else NotImplemented


def _portable(task: object) -> bytes:
    stream = io.BytesIO()
    try:
        _Pickler(stream, pickle.HIGHEST_PROTOCOL).dump(task)
    except (AttributeError, TypeError, pickle.PicklingError) as error:
        raise CheckpointError(
            f"workers cannot read this model; write it to a file first ({error})"
        ) from None
    return stream.getvalue()


def _perform(run: str, files: tuple[tuple[str, str], ...], task: bytes) -> Any:
    _require_same_files(run, files)
    work, job = pickle.loads(task)  # Made by `_portable`, and never part of a checkpoint.
    return work(job)


@lru_cache(maxsize=16)
def _require_same_files(run: str, files: tuple[tuple[str, str], ...]) -> None:
    """Once for each run. Another model at the same path would give wrong bytes in silence."""
    for path, fingerprint in files:
        if not os.access(path, os.R_OK):
            raise CheckpointError(f"{path}: a worker cannot read it; put it on shared storage")
        if _fingerprint(Path(path)) != fingerprint:
            raise CheckpointError(f"{path}: a worker has a different file at this path")


def _fingerprint(path: Path) -> str:
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for place in range(_SAMPLED_PLACES):
            file.seek(size * place // _SAMPLED_PLACES)
            digest.update(file.read(_SAMPLED_BYTES))
    return digest.hexdigest()

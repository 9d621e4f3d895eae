"""What a cell of the table times."""

import os
import subprocess
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from asv_bench.peers.racing import best_seconds

READ, COPY = "Reading", "Reading and writing"


class Job(NamedTuple):
    """A call, a way to get the seconds that it is set against, and the same as a command."""

    call: Callable
    reference: Callable[[], float]
    command: tuple = ()


def timing(function, *arguments, **options):
    return partial(best_seconds, partial(function, *arguments, **options))


def run(*command, **variables):
    done = subprocess.run(command, capture_output=True, env=os.environ | variables, check=False)
    if done.returncode and (done.stderr or not done.stdout):  # A missed budget exits with 1.
        raise SystemExit(done.stderr.decode()[-2000:])

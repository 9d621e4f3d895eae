"""Connecting a command to a Dask cluster."""

import logging
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Annotated, cast

import typer

from bitwright.errors import BitwrightError
from bitwright.extras import require_extra

CONNECT_SECONDS = 10

SchedulerOption = Annotated[
    str | None,
    typer.Option(
        "--scheduler",
        metavar="ADDRESS",
        help="A Dask scheduler, such as tcp://127.0.0.1:8786, whose workers can read MODEL.",
    ),
]


@contextmanager
def cluster_executor(address: str | None) -> Iterator[Executor | None]:
    if address is None:
        yield None
        return
    require_extra("dask", "--scheduler")
    if not address.strip():  # Dask would start a cluster of its own.
        raise BitwrightError("--scheduler needs an address, such as tcp://127.0.0.1:8786")
    from distributed import Client

    # The client logs tracebacks both for losses that it survives and for those that it raises.
    for name in "distributed", "distributed.client":
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, TypeError, ValueError) as error:
        raise BitwrightError(f"{address}: no Dask scheduler answered ({error})") from None
    with client:
        if not client.nthreads():
            typer.echo(f"Waiting for a worker to join {address}", err=True)
        # Not `get_executor()`, whose futures never finish if the scheduler dies during a fetch.
        yield cast(Executor, client)

"""The command line: parsing and printing only. A command imports its work when it runs."""

import atexit
import gc
import io
import signal
import sys
from typing import Annotated

import typer

from bitwright import __version__
from bitwright.cli.analyze import analyze
from bitwright.cli.bench import bench
from bitwright.cli.budget import budget
from bitwright.cli.calibration import CalibratingCommand
from bitwright.cli.correct import correct
from bitwright.cli.estimate import estimate
from bitwright.cli.evaluate import evaluate
from bitwright.cli.inspect import inspect
from bitwright.cli.merge import merge
from bitwright.cli.prune import prune
from bitwright.cli.quantize import quantize
from bitwright.errors import BitwrightError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(cls=CalibratingCommand)(quantize)
app.command(cls=CalibratingCommand)(prune)
app.command("eval")(evaluate)
app.command()(inspect)
app.command()(analyze)
app.command()(merge)
app.command(cls=CalibratingCommand)(correct)
app.command()(bench)
app.command()(estimate)
app.command()(budget)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"bitwright {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Make neural-network weights small, and see what that cost."""


def main(arguments: list[str] | None = None) -> None:
    """Bad input ends in one line and status 1; a mistyped command, in status 2."""
    # Collecting the libraries' objects at exit would take a fifth of a short run.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A pipe on Windows is not UTF-8.
    # Leaving by an exception lets a partial output be removed.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(arguments, prog_name="bitwright")
    except (BitwrightError, OSError, MemoryError) as error:
        from bitwright.analysis.display import printable

        typer.echo(f"error: {printable(_cause(error))}", err=True)
        sys.exit(1)
    finally:
        signal.signal(signal.SIGTERM, previous)


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__

"""The options and the verdict of commands that can check for regressions."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from bitwright.cli.common import show
from bitwright.errors import BitwrightError

if TYPE_CHECKING:
    from bitwright.analysis.baseline import Baseline
    from bitwright.analysis.benchmark_results import BenchmarkSuite
    from bitwright.analysis.report import Report

REGRESSION_STATUS = 3

BaselineOption = Annotated[
    Path | None,
    Option(
        "--baseline",
        metavar="FILE",
        help=f"An earlier run's --json. Exit with {REGRESSION_STATUS} if this one is worse.",
    ),
]
MaxErrorOption = Annotated[
    float | None,
    Option("--max-error-ratio", min=1, help="Relative MSE over the baseline's. Default: 1.01."),
]
MaxSlowdownOption = Annotated[
    float | None,
    Option("--max-slowdown", min=1, help="Time over the baseline's, or inf. Default: 1.3."),
]


@dataclass(frozen=True)
class Gate:
    baseline: "Baseline | None"
    limits: dict[str, float]

    @staticmethod
    def open(command: str, path: Path | None, **limits: float | None) -> "Gate":
        """Read the baseline now, so that a bad one is refused before the work."""
        from bitwright.analysis.baseline import Baseline

        given = {name: limit for name, limit in limits.items() if limit is not None}
        if given and not path:
            raise BitwrightError("--max-error-ratio and --max-slowdown need --baseline")
        return Gate(Baseline.load(path, command) if path else None, given)

    def show(self, result: "BenchmarkSuite | Report", as_json: bool) -> None:
        """Print the result and its verdict. The JSON can serve as the next baseline."""
        from bitwright.analysis.display import printable, strict_json
        from bitwright.analysis.regressions import check_baseline

        if self.baseline is None:
            show(result, as_json)
            return
        check = check_baseline(result, self.baseline, **self.limits)
        if as_json:
            typer.echo(strict_json(result.to_dict() | {"baseline": check.to_dict()}))
        else:
            typer.echo(f"{result}\n\n{check}")
        if not check.passed:
            if as_json:
                typer.echo(printable(check.summary), err=True)
            raise typer.Exit(REGRESSION_STATUS)

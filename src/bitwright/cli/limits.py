"""The options that state a limit, or the workload that it is for."""

from pathlib import Path
from typing import Annotated

from typer import Option

SizeOption = Annotated[
    str | None,
    Option(
        "--size", metavar="SIZE", help="In place of a format: the best model within, say, 80MB."
    ),
]
BitsOption = Annotated[
    float | None, Option("--bits-per-weight", help="The best model within this average.")
]
MemoryOption = Annotated[
    str | None,
    Option("--memory", metavar="SIZE", help="The best model that llama.cpp runs in this memory."),
]
BudgetOption = Annotated[
    str | None,
    Option("--budget", metavar="NAME|FILE", help="The best model within a browser's budget."),
]
ContextOption = Annotated[
    int | None,
    Option(
        "--context",
        "-c",
        min=1,
        help="Tokens that memory is for. Default: the model's, up to 4096.",
    ),
]
CacheTypeOption = Annotated[
    str | None, Option("--cache-type", help="The KV cache's type: f16, or such as q8_0 or q4_0.")
]
PlanOption = Annotated[Path | None, Option("--plan", help="Take the formats from a saved plan.")]
SavePlanOption = Annotated[
    Path | None, Option("--save-plan", help="Save the formats that a limit chose, as JSON.")
]

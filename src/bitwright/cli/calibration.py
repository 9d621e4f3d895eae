"""The options of commands that can calibrate."""

from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand

from bitwright.errors import BitwrightError

CalibrateOption = Annotated[
    str | None,
    Option(
        "--calibrate",
        metavar="[SOURCE]",
        help="Run the model to lose far less. SOURCE is a text or JSON Lines file, c4, or by "
        "default self: the model's own samples.",
    ),
]
SamplesOption = Annotated[
    int | None, Option("--samples", min=1, help="Sequences to calibrate on. Default: by the model.")
]
SequenceLengthOption = Annotated[
    int | None, Option("--sequence-length", min=2, help="Tokens in each. Default: by the model.")
]
SeedOption = Annotated[int | None, Option("--seed", min=0, help="Of calibration. Default: 42.")]
DeviceOption = Annotated[
    str | None, Option("--device", help="Where the model runs: cpu, the default, cuda or mps.")
]


class CalibratingCommand(TyperCommand):
    """Lets --calibrate stand without its value, which typer does not."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        completed = [
            "--calibrate=self" if word == "--calibrate" and following.startswith("-") else word
            for word, following in zip(args, [*args[1:], "-"], strict=False)
        ]
        return super().parse_args(ctx, completed)


def calibration_request(
    source: str | None, samples: int | None, sequence_length: int | None, seed: int | None
) -> dict[str, Any] | None:
    """What `compress` takes as `calibrate`."""
    fields = {"num_samples": samples, "sequence_length": sequence_length, "seed": seed}
    given = {name: value for name, value in fields.items() if value is not None}
    if source is None and given:
        raise BitwrightError("--samples, --sequence-length and --seed need --calibrate")
    return None if source is None else {"dataset": source, **given}

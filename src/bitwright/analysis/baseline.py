"""The figures of an earlier `bench` or `analyze`, read back from its JSON."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bitwright.analysis.timing import Timing
from bitwright.errors import BitwrightError, naming
from bitwright.paths import as_path
from bitwright.settings_files import parse_json_object, read_at_most

VERSION_KEY, VERSION = "bitwright_report", 1
LONGEST_FILE = 1 << 30
MOST_SAMPLES = 1000


def report_header(command: str) -> dict[str, Any]:
    return {VERSION_KEY: VERSION, "command": command}


@dataclass(frozen=True)
class Figures:
    """Of one case or format."""

    weights: int
    bits_per_weight: float
    relative_mse: float
    timing: Timing | None


@dataclass(frozen=True)
class Baseline:
    command: str
    figures: dict[str, Figures]

    @staticmethod
    def load(path: str | Path, command: str) -> "Baseline":
        with naming(str(path)):
            if not (text := read_at_most(as_path(path), LONGEST_FILE, "baseline")):
                raise BitwrightError("is empty; did the shell's > write over it?")
            values = parse_json_object(text, "it")
            if any(values.get(key) != value for key, value in report_header(command).items()):
                raise BitwrightError(f"is not what `bitwright {command} --json` prints")
            return Baseline.from_dict(values)

    @staticmethod
    def from_dict(values: dict[str, Any]) -> "Baseline":
        try:
            figures = {
                str(result.get("name") or result["format"]): _figures(result)
                for result in values["results"]
            }
        except KeyError as error:
            raise BitwrightError(f"is damaged: {error} is missing") from None
        except (AttributeError, OverflowError, TypeError, ValueError) as error:
            raise BitwrightError(f"is damaged: {error}") from None
        return Baseline(values["command"], figures)


def _figures(result: dict[str, Any]) -> Figures:
    weights = result["num_elements" if "num_elements" in result else "num_parameters"]
    # JSON has no infinity, so a lossless result's SQNR is null, or absent if nothing was encoded.
    sqnr_db = math.inf if result.get("sqnr_db") is None else float(result["sqnr_db"])
    bits = result["bits_per_weight"]
    if math.isnan(sqnr_db) or not isinstance(bits, int | float) or not 0 <= bits < math.inf:
        raise ValueError("sqnr_db and bits_per_weight must be numbers")
    timing = _timing(result["timing"]) if result.get("timing") else None
    return Figures(int(weights), bits, 10 ** (-sqnr_db / 10), timing)


def _timing(values: dict[str, Any]) -> Timing:
    seconds, speeds = (tuple(map(float, values[key])) for key in ("seconds", "machine_speed"))
    if not 0 < len(seconds) == len(speeds) <= MOST_SAMPLES:
        raise ValueError(f"seconds and machine_speed must pair up, 1 to {MOST_SAMPLES} times")
    if not all(0 < each < math.inf for each in seconds + speeds):
        raise ValueError("timings must be numbers above 0")
    return Timing(int(values["weights"]), int(values["threads"]), seconds, speeds)

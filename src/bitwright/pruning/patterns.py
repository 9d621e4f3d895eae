"""How many weights go, and in what arrangement."""

import re
from dataclasses import dataclass
from numbers import Real
from typing import Any

from bitwright.errors import BitwrightError

SCOPES = ("row", "tensor", "global")
LONGEST_GROUP = 256
_N_OF_M = re.compile(r"(\d{1,9}):(\d{1,9})")
_BLOCK = re.compile(r"(?:block[-: ]?)?(\d{1,9})[x×](\d{1,9})")


@dataclass(frozen=True)
class Pattern:
    """Make one with `of`. `kind` is unstructured, n:m, block, row or column."""

    sparsity: float
    kind: str = "unstructured"
    #: For n:m, how many are kept of how many; for block, its height and width.
    size: tuple[int, int] = (1, 1)
    #: Among which weights an unstructured pattern ranks.
    scope: str = "tensor"

    @staticmethod
    def of(
        sparsity: Any, pattern: Any = None, scope: str | None = None, usual_scope: str = "tensor"
    ) -> "Pattern":
        """From a share such as 0.5 or "50%", or "2:4"; and a pattern such as "row" or "4x4"."""
        if scope not in (None, *SCOPES):
            raise BitwrightError(f"unknown scope {scope!r}; use {', '.join(SCOPES)}")
        kind, size = _arrangement("unstructured" if pattern is None else pattern)
        if isinstance(sparsity, str) and _N_OF_M.fullmatch(sparsity.strip()):
            if pattern is not None and (kind, size) != _arrangement(sparsity):
                raise BitwrightError(f"sparsity {sparsity} conflicts with the pattern {pattern}")
            kind, size = _arrangement(sparsity)
            sparsity = 1 - size[0] / size[1]
        elif sparsity is None:
            sparsity = 1 - size[0] / size[1] if kind == "n:m" else 0.5
        share = checked_sparsity(_number(sparsity))
        if kind == "n:m" and abs(share - (1 - size[0] / size[1])) > 1e-4:
            raise BitwrightError(f"sparsity {share:g} conflicts with the pattern {pattern}")
        if kind == "unstructured":
            return Pattern(share, scope=scope or usual_scope)
        if scope is not None:
            raise BitwrightError(f"scope {scope} is for unstructured pruning, not for {kind}")
        return Pattern(share, kind, size)

    def count(self, candidates: int) -> int:
        """How many go: the nearest whole number."""
        return round(self.sparsity * candidates)

    def block_shape(self, shape: tuple[int, ...]) -> tuple[int, int]:
        """The weights of a matrix that go together."""
        return {"row": (1, shape[1]), "column": (shape[0], 1)}.get(self.kind, self.size)

    def __str__(self) -> str:
        if self.kind == "n:m":
            return "{}:{}".format(*self.size)
        manner = {
            "unstructured": "globally" if self.scope == "global" else f"per {self.scope}",
            "block": "in {}x{} blocks".format(*self.size),
        }
        return f"{100 * self.sparsity:g}% {manner.get(self.kind, f'of {self.kind}s')}"


def checked_sparsity(value: Any, name: str = "sparsity") -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise BitwrightError(f"{name} must be a number from 0 to 1, not {value!r}")
    return float(value)


def _number(sparsity: Any) -> Any:
    if not isinstance(sparsity, str):
        return sparsity
    text = sparsity.strip()
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        raise BitwrightError(f"a sparsity is like 0.5, 50% or 2:4, not {sparsity!r}") from None


def _arrangement(pattern: Any) -> tuple[str, tuple[int, int]]:
    text = "x".join(map(str, pattern)) if isinstance(pattern, tuple | list) else str(pattern)
    text = text.strip().lower()
    if text in ("unstructured", "row", "column"):
        return text, (1, 1)
    if match := _N_OF_M.fullmatch(text):
        kept, group = map(int, match.groups())
        if not 0 < kept < group <= LONGEST_GROUP:
            raise BitwrightError(f"N:M keeps N of M, with 0 < N < M ≤ {LONGEST_GROUP}; not {text}")
        return "n:m", (kept, group)
    if (match := _BLOCK.fullmatch(text)) and all(map(int, match.groups())):
        return "block", (int(match[1]), int(match[2]))
    raise BitwrightError(
        f"unknown pattern {pattern!r}; use unstructured, row, column, N:M such as 2:4, "
        "or a block such as 4x4"
    )

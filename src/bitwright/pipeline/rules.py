"""Formats for the tensors that name patterns match."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import TypeVar

from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.errors import FormatError
from bitwright.formats import Format, as_format

#: Patterns and their formats, in order. None or "keep" leaves a tensor as it is stored.
Rules = Mapping[str, Format | str | None] | Iterable[tuple[str, Format | str | None]]
Choice = TypeVar("Choice")


def apply_rules(checkpoint: Checkpoint, rules: Rules) -> dict[str, Format | None]:
    """A pattern matches whole dot-separated words of a name. The last rule that matches wins."""
    originals = checkpoint.originals()
    formats: dict[str, Format | None] = {}
    for pattern, choice in pairs_of(rules):
        format = None if choice is None or str(choice).lower() == "keep" else as_format(choice)
        # A plan names every tensor exactly, and must not cost a pass over all names for each.
        names = [pattern] if pattern in originals else matching(pattern, originals)
        matched = [checkpoint.tensors[originals[name]] for name in names]
        # "layers.1" means that layer's weights, but "layers.1.norm" can only mean the norm.
        chosen = [tensor for tensor in matched if tensor.role != "other"] or [
            tensor for tensor in matched if tensor.is_float or format is None
        ]
        if not chosen:
            kind = "floating-point tensor" if matched else "tensor"
            raise FormatError(f"the rule for {pattern!r} matches no {kind} of {checkpoint.name}")
        formats |= {tensor.name: format for tensor in chosen}
    return formats


def pairs_of(
    rules: Mapping[str, Choice] | Iterable[tuple[str, Choice]],
) -> Iterable[tuple[str, Choice]]:
    return rules.items() if isinstance(rules, Mapping) else rules


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    words = f"*.{pattern.strip().strip('.')}.*"
    return [name for name in names if fnmatchcase(f".{name}.", words)]

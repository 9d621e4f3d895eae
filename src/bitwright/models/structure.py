"""The order of a block's linear layers, found by watching it run, whatever its architecture."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from bitwright.models.modules import first_of, input_of, is_linear, replaced


@dataclass(frozen=True)
class Stage:
    """Linear layers that share one input."""

    layers: tuple[nn.Module, ...]
    #: Set if the one layer's output is added to the residual stream. Once that is done, these
    #: replacements for `forward` skip the branch that it ends, so that nothing is computed twice.
    shortcuts: Mapping[nn.Module, Callable[..., Any]] = field(default_factory=dict)

    @property
    def adds_to_stream(self) -> bool:
        return bool(self.shortcuts)

    @contextmanager
    def skipped(self) -> Iterator[None]:
        with ExitStack() as stack:
            for module, forward in self.shortcuts.items():
                stack.enter_context(replaced(module, "forward", forward))
            yield


class _Call(NamedTuple):
    module: nn.Module
    input: Any
    output: Any


def stages_of(block: nn.Module, run: Callable[[Tensor], Tensor], hidden: Tensor) -> list[Stage]:
    """In the order of use. A layer that does not see each token exactly once is left out."""
    calls: list[_Call] = []
    with ExitStack() as stack:
        for module in block.modules():
            stack.enter_context(
                module.register_forward_hook(
                    lambda module, inputs, out: calls.append(_Call(module, first_of(inputs), out))
                )
            )
        output = run(hidden)
    uses = Counter(call.module for call in calls)
    by_input: dict[int, list[_Call]] = {}
    for call in calls:
        once = is_linear(call.module) and uses[call.module] == 1
        if once and call.input.shape[:-1].numel() == hidden.shape[:-1].numel():
            by_input.setdefault(id(call.input), []).append(call)
    groups = list(by_input.values())
    children = [call for call in calls if any(call.module is c for c in block.children())]
    stages = [
        Stage(tuple(call.module for call in group), _shortcuts(group, children, groups, hidden))
        for group in groups
    ]
    if _is_chain_of_branches(stages, groups, run, hidden, output):
        return stages
    return [replace(stage, shortcuts={}) for stage in stages]


def _shortcuts(
    group: list[_Call], children: list[_Call], groups: list[list[_Call]], hidden: Tensor
) -> dict[nn.Module, Callable[..., Any]]:
    """If a child of the block returns this layer's output: for that child, and for its norm."""
    branch = next((c for c in children if first_of(c.output) is group[0].output), None)
    if len(group) > 1 or branch is None or group[0].output.shape != hidden.shape:
        return {}
    nothing: Any = group[0].output.new_zeros(())
    if isinstance(branch.output, tuple):
        nothing = (nothing, *[None] * (len(branch.output) - 1))
    inside = set(branch.module.modules())
    entry = next(group[0].input for group in groups if group[0].module in inside)
    norms = {c.module: lambda hidden: hidden for c in children if c.output is entry}
    return {**norms, branch.module: lambda *_, **__: nothing}


def _is_chain_of_branches(
    stages: list[Stage],
    groups: list[list[_Call]],
    run: Callable[[Tensor], Tensor],
    hidden: Tensor,
    output: Tensor,
) -> bool:
    """Whether adding each branch to the stream, and skipping it, gives exactly the same."""
    with ExitStack() as stack:
        for stage, (call, *_) in zip(stages, groups, strict=True):
            if not torch.equal(input_of(call.module, partial(run, hidden)), call.input):
                return False
            if stage.adds_to_stream:
                hidden = hidden + call.output
                stack.enter_context(stage.skipped())
    return torch.equal(hidden, output)

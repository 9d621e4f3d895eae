"""Which scales the search tries for a format. The lists were chosen by measurement."""

from itertools import chain, product

import numpy as np

from bitwright.formats import Format
from bitwright.formats.grids import BF16, IQ4, Float, Integers, Minifloat, Table
from bitwright.kernels.simd import inline
from bitwright.kernels.tiles import has_long_groups

#: (factor on the step, shift of the grid in steps). A round starts from the best so far.
Round = list[tuple[float, float]]
_REFIT: Round = [(1.0, 0.0)]


@inline
def trial_grids(format: Format) -> tuple[np.ndarray, np.ndarray, int]:
    """Every round's pairs end to end, the number of pairs before each round, and the rounds.

    Those before the first round join it when columns differ in importance.
    """
    extra, rounds = _weighted_extras(format), _rounds(format)
    starts = np.cumsum([len(extra), *map(len, rounds)])
    return np.array([*chain(extra, *rounds)], np.float32).ravel(), starts, len(rounds)


@inline
def trial_codes(format: Format) -> tuple[np.ndarray, int]:
    """Pairs of places to move the stored scale and the stored offset, and how many pairs."""
    kind = format.scale_type
    if isinstance(kind, Float):
        moves = [(move, 0) for move in ((0, -1, 1) if kind == BF16 else (0,))]
    elif isinstance(kind, Minifloat):
        moves = [(move, 0) for move in (-1, 1, 2, 3, 4, 5, 6)]
    elif not isinstance(kind, Integers):
        moves = [(-1, 0), (1, 0)]
    elif format.offset == "minimum":
        moves = [(0, 0), (0, -1), (0, 1), (-1, 0), (1, 0), (-1, -1), (1, 1)]
    else:
        moves = [(0, 0), (-1, 0), (1, 0)]
    return np.array(moves, np.float32).ravel(), len(moves)


def _rounds(format: Format) -> list[Round]:
    if not isinstance(format.scale_type, Float | Integers):
        return []  # So few scales can be stored that trying each is cheaper.
    if has_long_groups(format):
        return _long_rounds(format)
    if format.offset:
        return [_offset_round(format), _REFIT]
    trials = [(float(factor), 0.0) for factor in _symmetric_factors(format)]
    return [trials] if format.group_size <= 16 else [trials, _REFIT]


def _symmetric_factors(format: Format) -> list[float]:
    grid = format.grid
    if isinstance(grid, Minifloat):
        return list(np.geomspace(0.9, 1.6, 8))
    if isinstance(grid, Table):
        factors = np.linspace(0.86, 1.14, 6)
        mirrored = -factors * (127 / 113 if grid == IQ4 else 1)
        return [*factors, *(mirrored if format.has_signed_scales else ())]
    assert isinstance(grid, Integers)
    # The levels at which a group's extreme may land, on the grid's longer and shorter side.
    reach = -grid.low if format.has_signed_scales else grid.high
    inside = {2: 0.3, 3: 0.9, 4: 1.5, 5: 2.4, 6: 3.3}.get(grid.bits, 4.5)
    beyond = 0.6 + 0.25 * np.log2(max(format.group_size / 32, 1))
    count = {2: 4, 3: 5, 4: 7}.get(grid.bits, 12)
    landings = list(np.linspace(reach - inside, reach + beyond, count))
    if format.has_signed_scales and grid.bits <= 5:
        landings += [-grid.high + 0.15, -grid.high - 0.25]
    return [reach / landing for landing in landings]


def _weighted_extras(format: Format) -> Round:
    """An important column may be served best by a grid that suits the extreme badly."""
    # At 4 bits these lower the weighted error too, but clip weights that models depend on.
    coarse = isinstance(format.grid, Integers) and format.bits <= 3
    if has_long_groups(format) or not (coarse and format.has_signed_scales):
        return []
    reach = 1 << format.bits - 1
    landings = [reach + 1.0, reach + 1.5, 0.68 * reach, -reach + 0.4, -reach - 0.1, -0.6 * reach]
    return [(reach / landing, 0.0) for landing in landings]


def _offset_round(format: Format) -> Round:
    top = (1 << format.bits) - 1
    if format.offset == "zero_point":
        beyond = np.linspace(-0.7, 1.0 + 0.5 * np.log2(max(format.group_size / 32, 1)), 6)
        return [(top / (top + extra), shift) for extra, shift in product(beyond, (-0.49, 0.49))]
    # How far past the grid's bottom and top the group's ends may lie, in steps.
    overhangs = {2: (-0.1, 0.2, 0.5), 4: (-0.3, 0.05, 0.4)}.get(format.bits, (-0.4, 0.0, 0.35))
    return [
        (top / (top + below + above), (below - above) / 2)
        for below, above in product(overhangs, overhangs)
    ]


def _long_rounds(format: Format) -> list[Round]:
    """A long group's error is smooth in the step, so go from coarse to fine."""
    if isinstance(format.grid, Minifloat) and format.bits == 8:
        return [[(factor, 0.0) for factor in np.geomspace(0.95, 1.75, 8)], _REFIT]
    deepest = 0.02 if format.granularity == "tensor" else min(0.05 * format.bits**1.3, 0.7)
    factors = np.geomspace(1, deepest, 14 if format.granularity == "tensor" else 5)
    rounds = [[(factor, 0.0) for factor in factors]]
    ratio = factors[1]
    for narrowing in range(4 if format.granularity == "tensor" else 2):
        ratio **= 0.5
        if format.offset:
            shifts = {max(1, (1 << format.bits) >> places + narrowing) for places in (2, 4)}
            rounds.append([(1.0, sign * shift) for shift in sorted(shifts) for sign in (-1, 1)])
        rounds.append([(ratio, 0.0), (1 / ratio, 0.0)])
    return [*rounds, _REFIT]

"""One option for each item, with the least total loss within a total size."""

from collections.abc import Sequence

import numpy as np

#: The search stops when no choice can be better by more than this share.
GAP = 1e-3
# A limit on nodes, unlike one on time, gives the same answer on every machine.
_MOST_NODES = 200


def allocate(
    sizes: Sequence[Sequence[int]], losses: Sequence[Sequence[float]], most: int, least: int = 0
) -> list[int]:
    """The index of each item's option. The smallest options must fit in `most`.

    The total also reaches `least`, if some choice does that.
    """
    if not len(sizes):
        return []
    # Short rows repeat their last option, which `exists` then rules out.
    counts = np.array([len(row) for row in sizes])
    padding = np.minimum(np.arange(counts.max()), counts[:, None] - 1)
    size, loss = (
        np.array([np.asarray(row, kind)[at] for row, at in zip(table, padding, strict=True)])
        for table, kind in ((sizes, np.int64), (losses, np.float64))
    )
    exists = padding == np.arange(counts.max())
    choice, price = _priced_choice(size, loss, most)
    if price:
        # No option can be in a better choice if it alone costs more than this one could gain.
        cost = loss + price * size
        regret = cost - cost.min(axis=1, keepdims=True)
        gain = _total(regret, choice) + price * (most - _total(size, choice))
        if gain > GAP * _total(loss, choice):
            exact = _solve(size, loss, exists & (regret <= gain), most, 0, _total(loss, choice))
            if exact is not None and _total(loss, exact) < _total(loss, choice):
                choice = exact
    if _total(size, choice) < least <= size.max(axis=1).sum():
        fuller = _solve(size, loss, exists, most, least, _total(loss, choice))
        choice = choice if fuller is None else fuller
    return choice.tolist()


def _total(table: np.ndarray, choice: np.ndarray) -> float:
    return table[np.arange(len(table)), choice].sum()


def _priced_choice(size: np.ndarray, loss: np.ndarray, most: int) -> tuple[np.ndarray, float]:
    """A choice that fits, and the price of a byte at which each item's own best just does."""
    low, high, choice = -700.0, 600.0, size.argmin(axis=1)
    lossless = np.where(loss == loss.min(axis=1, keepdims=True), size, np.inf).argmin(axis=1)
    if _total(size, lossless) <= most:
        return lossless, 0.0
    for _ in range(50):
        middle = (low + high) / 2
        tried = (loss + np.exp(middle) * size).argmin(axis=1)
        if _total(size, tried) <= most:
            choice, high = tried, middle
        else:
            low = middle
    return _topped_up(size, loss, choice, most), float(np.exp(high))


def _topped_up(size: np.ndarray, loss: np.ndarray, choice: np.ndarray, most: int) -> np.ndarray:
    """Spend what is left on the changes that gain most for each byte."""
    items = np.arange(len(size))
    while True:
        extra, gain = size - size[items, choice, None], loss[items, choice, None] - loss
        worth = np.where(extra <= most - _total(size, choice), gain / np.maximum(extra, 1), 0)
        if worth.max() <= 0:
            return choice
        item, option = np.unravel_index(worth.argmax(), worth.shape)
        choice[item] = option


def _solve(
    size: np.ndarray, loss: np.ndarray, allowed: np.ndarray, most: int, least: int, unit: float
) -> np.ndarray | None:
    from scipy.optimize import Bounds, LinearConstraint, milp
    from scipy.sparse import csr_array

    items, options = np.nonzero(allowed)
    # The solver's tolerances are absolute, so give it numbers of a moderate size.
    floors = np.where(allowed, size, size.max()).min(axis=1)
    extra = size[items, options] - floors[items]
    step = max(1, int(np.gcd.reduce(extra)))
    bounds = -((floors.sum() - least) // step), (most - floors.sum()) // step
    one_each = csr_array((np.ones(len(items)), (items, np.arange(len(items)))))
    result = milp(
        np.minimum(1e3 * loss[items, options] / max(unit, 1e-9 * loss.max(), 1e-300), 1e12),
        constraints=[LinearConstraint(one_each, 1, 1), LinearConstraint(extra // step, *bounds)],
        integrality=1,
        bounds=Bounds(0, 1),
        options={"mip_rel_gap": GAP, "node_limit": _MOST_NODES},
    )
    if result.x is None:
        return None
    choice = options[result.x > 0.5]
    return choice if len(choice) == len(size) and _total(size, choice) <= most else None

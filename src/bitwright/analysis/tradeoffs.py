"""Size against error: the best that is possible, and the best on offer."""

import math
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any, TypeVar

Item = TypeVar("Item")

DB_PER_BIT = 20 * math.log10(2)


def gaussian_bound_db(bits_per_weight: float) -> float:
    """The highest SQNR that any code of this rate reaches on independent normal values."""
    return DB_PER_BIT * bits_per_weight


def ideal_sqnr_db(bits: float) -> float:
    """6.02 · bits + 1.76: a uniform quantizer on a sine wave that just fills its range."""
    return DB_PER_BIT * bits + 10 * math.log10(1.5)


def pareto_front(
    items: Iterable[Item],
    size: Callable[[Item], Any] = attrgetter("bits_per_weight"),
    error: Callable[[Item], Any] = attrgetter("mse"),
) -> list[Item]:
    """The items that no other beats in size or error while matching in both; smallest first."""
    front: list[Item] = []
    for item in sorted(items, key=lambda item: (size(item), error(item))):
        tied = front and (size(item), error(item)) == (size(front[-1]), error(front[-1]))
        if not front or tied or error(item) < error(front[-1]):
            front.append(item)
    return front

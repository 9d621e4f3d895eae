import itertools

import numpy as np
import pytest

from bitwright.planning.allocation import GAP, allocate


def total(table, choice):
    return sum(row[at] for row, at in zip(table, choice, strict=True))


@pytest.mark.parametrize("seed", range(30))
def test_it_finds_what_trying_everything_finds(seed):
    random = np.random.default_rng(seed)
    sizes = [random.integers(1, 60, random.integers(1, 5)) * 10 ** (seed % 9) for _ in range(6)]
    losses = [10.0 ** (seed - 20) * random.random(len(row)) / row for row in sizes]
    choices = list(itertools.product(*(range(len(row)) for row in sizes)))
    most = total(sizes, choices[random.integers(len(choices))])
    for least in 0, most * 9 // 10:
        best = min(total(losses, c) for c in choices if least <= total(sizes, c) <= most)
        choice = allocate(sizes, losses, most, least)
        assert least <= total(sizes, choice) <= most
        assert total(losses, choice) <= best * (1 + GAP)


def test_a_floor_that_nothing_reaches_is_dropped():
    assert allocate([[1, 100], [1, 5]], [[1, 0], [1, 0]], most=50, least=49) == [0, 1]


def test_lossless_options_are_taken_at_their_smallest():
    assert allocate([[1, 2, 4], [3, 1]], [[1, 0, 0], [0, 0]], most=100) == [1, 1]

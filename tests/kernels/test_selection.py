import ml_dtypes
import numpy as np
import pytest

from bitwright.kernels import selection
from bitwright.kernels.selection import Ranked, select, select_in_groups

RANDOM = np.random.default_rng(0)
COUNT = 300_007
DATA = {
    "heavy tails": RANDOM.standard_t(3, COUNT),
    "few distinct": RANDOM.integers(-3, 4, COUNT),
    "half zeros": RANDOM.normal(size=COUNT).clip(0),
    "constant": np.full(COUNT, -2.5),
    "ascending": np.arange(COUNT) - 1000,
    "subnormal": RANDOM.normal(size=COUNT) * 1e-42,
    "few": RANDOM.normal(size=37),
}


def expected(values, ranks):
    ordered = np.sort(values.astype(np.float64), axis=None)
    return [Ranked(ordered[rank], np.searchsorted(ordered, ordered[rank])) for rank in ranks]


@pytest.mark.parametrize("magnitudes", [False, True])
@pytest.mark.parametrize("name", DATA)
def test_values_and_ties_match_sorting(name, magnitudes):
    values = DATA[name].astype(np.float32)[None]
    ranks = [values.size - 1, 0, 1, values.size // 2, values.size // 7, values.size - 30]
    found = select([values], values.size, ranks, magnitudes)
    assert found == expected(np.abs(values) if magnitudes else values, ranks)


def test_ranks_run_over_matrices_of_mixed_types_and_strides():
    base = np.random.default_rng(1).normal(size=(200, 300))
    matrices = [
        base,
        base.astype(np.float32).T,
        base.astype(np.float16)[:, ::2],
        base.astype(ml_dtypes.bfloat16)[::-1, ::-3],
        np.empty((0, 4), np.float32),
        np.nextafter(base.astype(np.float32).astype(np.float64), 9),
    ]
    joined = np.concatenate([matrix.astype(np.float64).ravel() for matrix in matrices])
    for rank in range(0, joined.size, 4999):
        assert select(matrices, joined.size, [rank]) == expected(joined, [rank])


def test_a_misleading_sample_costs_only_time(monkeypatch):
    values = DATA["heavy tails"][None]
    monkeypatch.setattr(selection, "_sorted_sample", lambda *_: np.linspace(50, 60, 500))
    assert select([values], COUNT, [5, COUNT // 2]) == expected(values, [5, COUNT // 2])


def test_counts_pass_two_to_the_32():
    row = np.zeros(1 << 16, np.float32)
    row[:2] = -1, 1
    rows = (1 << 16) + 1
    matrix = np.broadcast_to(row, (rows, row.size))
    assert select([matrix], matrix.size, [matrix.size - 5]) == [Ranked(1, matrix.size - rows)]


def test_a_stream_that_cannot_repeat_is_refused():
    with pytest.raises(ValueError, match="every pass"):
        select(iter([DATA["heavy tails"][None]]), COUNT, [7])


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_values_that_are_not_finite_are_reported(bad):
    values = np.ones((100, 400), np.float16)
    values[77, 399] = bad
    assert select([values], values.size, [3]) is None
    assert select_in_groups(values, 8, [3]) is None


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    ("shape", "size"), [((70, 4096), 4), ((3, 300_000), 100), ((2, 280_000), 140_000)]
)
def test_groups_match_sorting(shape, size, dtype):
    matrix = np.random.default_rng(2).normal(size=shape[::-1]).astype(dtype).T
    ordered = np.sort(np.abs(matrix.astype(np.float64)).reshape(shape[0], -1, size))
    for ranks in [size // 2], [0, size - 2]:
        found = select_in_groups(matrix, size, ranks, magnitudes=True)
        np.testing.assert_array_equal(found, np.moveaxis(ordered[:, :, ranks], -1, 0))

import ml_dtypes
import numpy as np
import pytest

import bitwright as bw
from bitwright.pruning.masks import global_counts
from tests.arrays import assert_identical, random
from tests.peers import require_module
from tests.pruning import reference

CHOICES = [(0.5, "tensor"), (0.37, "row"), ("2:4", None), ("3:5", None), ("16:32", None)]


def assert_pruned_by(result, weights, mask):
    np.testing.assert_array_equal(result.mask, mask)
    assert_identical(result.weights, np.where(mask, weights, np.zeros((), weights.dtype)))


@pytest.mark.parametrize(("sparsity", "scope"), CHOICES)
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16, np.float64])
@pytest.mark.parametrize("shape", [(5, 3), (37, 65), (260, 1301)])
def test_magnitude_equals_a_stable_sort(shape, dtype, sparsity, scope):
    weights = random(*shape, dtype=dtype)
    expected = reference.mask_for(np.abs(weights.astype(float)), sparsity, scope)
    assert_pruned_by(bw.prune(weights, sparsity, scope=scope), weights, expected)


@pytest.mark.parametrize(("sparsity", "scope"), CHOICES)
def test_ties_are_stable_in_rows_that_are_cut_into_pieces(sparsity, scope):
    weights = random(2, 600_001).round()
    expected = reference.mask_for(np.abs(weights), sparsity, scope)
    assert_pruned_by(bw.prune(weights, sparsity, scope=scope), weights, expected)


@pytest.mark.parametrize(("sparsity", "scope"), [*CHOICES, (0.5, None)])
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_wanda_equals_a_stable_sort(dtype, sparsity, scope):
    weights, inputs = random(300, 1001, dtype=dtype), random(50, 1001) * random(1001)
    inputs[:, 7] = 0
    scores = np.abs(weights.astype(float)) * np.linalg.norm(inputs.astype(float), axis=0)
    stats = bw.ActivationStats.from_activations(inputs, gram=False)
    result = bw.prune(weights, sparsity, "wanda", scope=scope, stats=stats)
    assert_pruned_by(result, weights, reference.mask_for(scores, sparsity, scope or "row"))


@pytest.mark.parametrize("scope", ["tensor", "row"])
def test_counts_are_exact_at_the_extremes(scope):
    assert bw.prune(np.ones(8), 0.5, scope=scope).mask.tolist() == [False] * 4 + [True] * 4
    counts = [bw.prune(random(40), share, scope=scope).num_pruned for share in (0, 0.99, 1)]
    assert counts == [0, 40, 40]
    assert bw.prune(np.zeros((4, 32)), 0.25, scope=scope).num_pruned == 32
    assert bw.prune(np.ones((4, 32)), 1, scope=scope).num_pruned == 128
    spread = np.float32(2.0) ** np.arange(-149, 128, dtype=np.float32)
    assert bw.prune(spread, "10%", scope=scope).mask.tolist() == [False] * 28 + [True] * 249


@pytest.mark.parametrize(
    ("pattern", "block"), [("4x8", (4, 8)), ((2, 1), (2, 1)), ("row", (1, 48)), ("column", (20, 1))]
)
def test_blocks_rows_and_columns_go_by_their_norm(pattern, block):
    weights = random(20, 48)
    energy = (
        (weights.astype(float) ** 2).reshape(20 // block[0], block[0], -1, block[1]).sum((1, 3))
    )
    expected = np.kron(reference.mask_for(energy, 0.4), np.ones(block)) > 0
    assert_pruned_by(bw.prune(weights, 0.4, pattern=pattern), weights, expected)


def test_the_default_is_half_or_what_the_pattern_implies():
    assert [bw.prune(random(4, 8), pattern=p).sparsity for p in (None, "1:4")] == [0.5, 0.75]


def test_a_short_block_is_not_dropped_for_being_short():
    weights = np.ones((5, 9), np.float32)
    weights[:4, 4:8] = 0.9
    assert_pruned_by(bw.prune(weights, 1 / 6, pattern="4x4"), weights, weights == 1)


@pytest.mark.parametrize(("sparsity", "scope"), CHOICES[:3])
def test_memory_order_and_source_make_no_difference(sparsity, scope, tmp_path):
    weights = random(70, 260).round(1)
    np.save(tmp_path / "w.npy", weights)
    expected = bw.prune(weights, sparsity, scope=scope).mask
    strided, mapped = np.repeat(weights, 2, axis=1)[:, ::2], np.load(tmp_path / "w.npy", "r")
    tensor = require_module("torch").tensor(weights, requires_grad=True)
    for same in strided, np.asfortranarray(weights), mapped, tensor:
        assert_pruned_by(bw.prune(same, sparsity, scope=scope), weights, expected)


@pytest.mark.parametrize("shape", [(), (0,), (0, 4), (4, 0), (8,), (4, 2, 3, 2)])
@pytest.mark.parametrize("options", [{}, {"scope": "row"}, {"pattern": "2:4"}, {"pattern": "row"}])
def test_any_shape_is_restored(shape, options):
    result = bw.prune(np.ones(shape, np.float32), 0.5, **options)
    assert result.weights.shape == result.mask.shape == shape
    np.testing.assert_array_equal(result.weights, result.mask)


@pytest.mark.parametrize("options", [{}, {"scope": "row"}, {"pattern": "2:4"}, {"pattern": "2x2"}])
@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_values_that_are_not_finite_are_located(bad, options):
    weights = random(6, 40)
    weights[3, 37] = bad
    with pytest.raises(bw.TensorError, match=r"at position \(3, 37\)"):
        bw.prune(weights, 0.5, **options)


def test_one_threshold_over_several_matrices():
    matrices = [(scale * random(90, 100, seed=scale)).round() for scale in (1, 2, 5)]
    matrices[1] = matrices[1].astype(np.float16)
    mask = reference.keep_in_tensor(np.abs(np.stack(matrices)), 12_345)
    sources = [lambda matrix=matrix: (matrix, None) for matrix in matrices]
    assert global_counts(sources, mask.size, 12_345) == (~mask).sum(axis=(1, 2)).tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sparsity": 1.5}, "from 0 to 1"),
        ({"sparsity": float("nan")}, "from 0 to 1"),
        ({"sparsity": "half"}, "like 0.5"),
        ({"sparsity": "4:4"}, "0 < N < M"),
        ({"sparsity": 0.7, "pattern": "2:4"}, "conflicts"),
        ({"sparsity": "2:4", "pattern": "row"}, "conflicts"),
        ({"sparsity": "2:4", "scope": "row"}, "for unstructured"),
        ({"pattern": "0x4"}, "unknown pattern"),
        ({"scope": "layer"}, "unknown scope"),
        ({"method": "random"}, "unknown pruning method"),
        ({"method": "wanda"}, "needs stats"),
        ({"stats": bw.ActivationStats.empty(7)}, "cover 7 inputs"),
        ({"method": "sparsegpt", "stats": bw.ActivationStats.empty(8, gram=False)}, "Gram"),
    ],
)
def test_bad_requests_are_refused(arguments, message):
    with pytest.raises(bw.BitwrightError, match=message):
        bw.prune(random(4, 8), **arguments)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("sparsity", [0.02, 0.5, 0.97])
def test_a_row_is_not_misled_by_the_one_before(dtype, sparsity):
    draws = np.random.default_rng(0)
    weights = random(60, 700, dtype=dtype) * 10.0 ** draws.integers(-40, 35, (60, 1))
    weights[::7], weights[1::7] = 0, draws.integers(3, size=700)
    weights[2::7] = 10.0 ** draws.uniform(-30, 30, 700)
    weights = weights.astype(dtype)
    expected = reference.mask_for(np.abs(weights.astype(float)), sparsity, "row")
    assert_pruned_by(bw.prune(weights, sparsity, scope="row"), weights, expected)

import ml_dtypes
import numpy as np
import pytest

import bitwright as bw
from tests.arrays import correlated_inputs, random
from tests.pruning import reference
from tests.reference import output_error

METHODS = ["sparsegpt", "admm"]
WEIGHTS, INPUTS = random(100, 288), correlated_inputs(2000, 288)
STATS = bw.ActivationStats.from_activations(INPUTS)


def error(pruned):
    return output_error(WEIGHTS, np.asarray(pruned), INPUTS)


@pytest.mark.parametrize("sparsity", [0.5, 0.8, "2:4", "4:8", "8:16"])
def test_output_error_is_no_worse_than_the_published_algorithms(sparsity):
    wanda, swept, solved = (
        error(bw.prune(WEIGHTS, sparsity, method, stats=STATS)) for method in ["wanda", *METHODS]
    )
    published = error(reference.sparsegpt(WEIGHTS, STATS.gram, sparsity))
    assert solved < swept < published < wanda


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("columns", [3, 131, 288])
def test_counts_are_exact_in_every_pattern(method, columns):
    weights = WEIGHTS[:, :columns].astype(ml_dtypes.bfloat16)
    stats = bw.ActivationStats.from_activations(INPUTS[:, :columns])

    def mask(sparsity, **options):
        result = bw.prune(weights, sparsity, method, stats=stats, **options)
        assert result.weights.dtype == weights.dtype
        np.testing.assert_array_equal(result.weights != 0, result.mask)
        return result.mask

    for share in 0, 0.37, 1:
        assert (~mask(share)).sum() == round(share * weights.size)
    assert set((~mask(0.37, scope="row")).sum(axis=1)) == {round(0.37 * columns)}
    assert (~mask(0.37, pattern="column")).all(axis=0).sum() == round(0.37 * columns)
    assert (~mask(0.37, pattern="row")).all(axis=1).sum() == 37
    for kept, size in (2, 4), (3, 5):
        starts = np.arange(0, columns, size)
        counts = np.add.reduceat(mask(f"{kept}:{size}"), starts, axis=1)
        assert (counts == np.minimum(kept, columns - starts)).all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("sparsity", [0.5, "2:4"])
def test_a_gram_matrix_with_little_or_no_signal_is_noted(method, sparsity):
    weights, inputs = random(16, 64), random(4, 64)
    inputs[:, 5], inputs[:, 9] = 0, inputs[:, 8]
    few, none = map(bw.ActivationStats.from_activations, (inputs, 0 * inputs))
    result = bw.prune(weights, sparsity, method, stats=few)
    assert result.sparsity == 0.5
    assert np.abs(result.weights).max() < 3 * np.abs(weights).max()
    assert "extra damping" in " ".join(result.notes)
    result = bw.prune(weights, sparsity, method, stats=none)
    np.testing.assert_array_equal(result.weights, bw.prune(weights, sparsity).weights)
    assert "no signal" in result.notes[0]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("sparsity", [0, 0.5, "2:4"])
def test_nan_is_located(method, sparsity):
    weights = WEIGHTS.copy()
    weights[50, 3] = np.nan
    with pytest.raises(bw.TensorError, match=r"NaN at position \(50, 3\)"):
        bw.prune(weights, sparsity, method, stats=STATS)


@pytest.mark.parametrize("method", METHODS)
def test_the_result_does_not_depend_on_threads_or_memory_order(method):
    expected = bw.prune(WEIGHTS, 0.5, method, stats=STATS).weights
    bw.set_threads(1)
    actual = bw.prune(np.asfortranarray(WEIGHTS), 0.5, method, stats=STATS).weights
    np.testing.assert_array_equal(actual, expected)


def test_calibrated_quantization_keeps_pruned_weights_at_zero():
    pruned = bw.prune(WEIGHTS, "2:4", stats=STATS)
    for format in "q4_0", "int4-g32-asym":
        decoded = bw.quantize(pruned.weights, format, "gptq", stats=STATS).dequantize()
        assert not decoded[~pruned.mask].any()
    with pytest.raises(bw.FormatError, match="exact 0"):
        bw.quantize(pruned.weights, "q4_1", "gptq", stats=STATS)

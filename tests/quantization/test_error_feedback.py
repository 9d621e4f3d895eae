import numpy as np
import pytest

import bitwright as bw
from bitwright.quantization.error_feedback import Curvature
from tests import reference
from tests.arrays import correlated_inputs, student_t

INPUTS = correlated_inputs(2000, 256)
STATS = bw.ActivationStats.from_activations(INPUTS)
WEIGHTS = student_t((53, 256))


def output_error(tensor):
    return reference.output_error(WEIGHTS, tensor.dequantize(), INPUTS)


def regularized(gram):
    diagonal = np.diag(gram).astype(np.float64)
    return gram + np.diag(0.05 * diagonal + 0.03 * np.median(diagonal[diagonal > 0]))


def test_the_sweep_is_the_published_algorithm():
    weights, stats = WEIGHTS[:, :77], bw.ActivationStats.from_activations(INPUTS[:, :77])
    tensor = bw.quantize(weights, "int4-g64-bf16", "gptq", stats=stats)
    steps = np.repeat(tensor.steps(), 64, axis=1).astype(np.float64)
    expected = reference.gptq(weights, regularized(stats.gram), steps, -8, 7)
    assert np.mean(np.isclose(tensor.dequantize(), expected, rtol=1e-5)) > 0.99


@pytest.mark.parametrize("name", ["q4_0", "q2_k", "iq4_xs", "int4", "nf4-dq", "nvfp4", "lloyd3"])
def test_feedback_lowers_the_output_error_and_refining_lowers_it_further(name):
    rounded = bw.quantize(WEIGHTS, name, importance=STATS.mean_square)
    swept, refined = (
        bw.quantize(WEIGHTS, name, "gptq", stats=STATS, refinements=n) for n in (0, 2)
    )
    assert output_error(refined) < output_error(swept) < 0.5 * output_error(rounded)
    measured = bw.measure(WEIGHTS, name, "gptq", stats=STATS)
    assert measured.mse == pytest.approx(bw.compare(WEIGHTS, swept).mse, rel=1e-4)


def test_solving_inverts_the_regularized_gram_matrix():
    solved = Curvature(STATS.gram[:77, :77], STATS.tokens).solve(WEIGHTS[:, :77])
    np.testing.assert_allclose(
        solved @ regularized(STATS.gram[:77, :77]), WEIGHTS[:, :77], atol=1e-5
    )


def test_too_few_samples_are_recorded():
    inputs = INPUTS[:4, :64].copy()
    inputs[:, 3], inputs[:, 5] = 0, inputs[:, 6]
    stats = bw.ActivationStats.from_activations(inputs)
    tensor = bw.quantize(WEIGHTS[:, :64], "q4_0", "gptq", stats=stats)
    assert "plain rounding for 1 of 64" in tensor.notes[0]
    assert "extra damping" in tensor.notes[1]
    assert bw.compare(WEIGHTS[:, :64], tensor).sqnr_db > 17


def test_no_signal_gives_plain_rounding():
    stats = bw.ActivationStats.from_activations(np.zeros((4, 256)))
    tensor = bw.quantize(WEIGHTS, "q4_0", "gptq", stats=stats)
    assert "plain rounding for 256 of 256" in tensor.notes[0]
    np.testing.assert_array_equal(tensor.data, bw.quantize(WEIGHTS, "q4_0", "mse").data)


def test_pruned_weights_stay_zero():
    keep = np.tile([True, False, False, True], 64)
    decoded = bw.quantize(WEIGHTS * keep, "q4_0", "gptq", stats=STATS, refinements=1).dequantize()
    assert not decoded[:, ~keep].any()
    with pytest.raises(bw.FormatError, match="cannot store an exact 0"):
        bw.quantize(WEIGHTS * keep, "q2_k", "gptq", stats=STATS)


@pytest.mark.parametrize("name", ["q4_0", "q2_k", "iq4_xs", "int4"])
def test_zero_rows_are_not_mistaken_for_pruning(name):
    weights = WEIGHTS[:4].copy()
    weights[0] = 0
    assert not bw.quantize(weights, name, "gptq", stats=STATS).dequantize()[0].any()


def test_bad_statistics():
    with pytest.raises(bw.TensorError, match="Gram matrix"):
        bw.quantize(WEIGHTS, "q4_0", "gptq")
    with pytest.raises(bw.TensorError, match="cover 256 inputs, but the weights have 64"):
        bw.quantize(WEIGHTS[:, :64], "q4_0", "gptq", stats=STATS)

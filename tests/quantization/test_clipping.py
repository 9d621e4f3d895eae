import ml_dtypes
import numpy as np
import pytest

import bitwright as bw
from bitwright.kernels.divergence import BINS, kept_share
from bitwright.quantization import quantize_slabs, tensor
from tests import reference
from tests.arrays import stored_bytes

WEIGHTS = np.random.default_rng(0).standard_t(3, (96, 256)).astype(np.float32)
CASES = [
    *[(format, "percentile") for format in ("int8", "int4-ch-asym", "int4-g32", "q4_0")],
    *[(format, "entropy") for format in ("int8", "int4-ch-asym")],
]
cases = pytest.mark.parametrize(("format", "method"), CASES)


@pytest.mark.parametrize(("format", "groups"), [("int8", 1), ("int8-ch", 96), ("int4-g32", 768)])
def test_symmetric_scales_come_from_numpys_percentile(format, groups):
    stored = bw.quantize(WEIGHTS, format, "percentile", percentile=97.5)
    reach = np.percentile(np.abs(WEIGHTS).reshape(groups, -1), 97.5, axis=1, keepdims=True)
    top = 2 ** (stored.format.bits - 1) - 1
    scales = stored.scales.reshape(groups, 1)
    np.testing.assert_array_equal(scales, reach / np.float32(top))
    codes = np.rint(WEIGHTS.reshape(groups, -1) / scales).clip(-top - 1, top)
    np.testing.assert_array_equal(stored.dequantize().reshape(groups, -1), codes * scales)


def test_asymmetric_scales_clip_each_side():
    stored = bw.quantize(WEIGHTS, "int4-ch-asym", "percentile", percentile=99)
    low, high = np.percentile(WEIGHTS, [1, 99], axis=1)
    np.testing.assert_allclose(stored.scales[:, 0], (high - low) / 15, rtol=1e-6)
    np.testing.assert_array_equal(stored.zero_points[:, 0], np.rint(-low / stored.scales[:, 0]))


def test_a_short_last_group_has_its_own_percentile():
    stored = bw.quantize(WEIGHTS[0, :35], "int4-g32", "percentile", percentile=75)
    last = np.percentile(np.abs(WEIGHTS[0, 32:35]), 75)
    assert stored.scales[0, 1] == pytest.approx(last / 7)


@pytest.mark.parametrize(
    "format", ["int8", "int4-g32", "q4_0", "q4_k", "nvfp4", "nf4-dq", "lloyd3"]
)
def test_the_100th_percentile_is_minmax(format):
    clipped = bw.quantize(WEIGHTS, format, "percentile", percentile=100)
    assert stored_bytes(clipped) == stored_bytes(bw.quantize(WEIGHTS, format, "minmax"))


def test_blocks_take_the_scales_of_clipped_weights():
    blocks = WEIGHTS.reshape(-1, 32)
    reach = np.percentile(np.abs(blocks), 90, axis=1, keepdims=True)
    stored = bw.quantize(blocks, "q4_0", "percentile", percentile=90)
    np.testing.assert_array_equal(
        stored.steps(), bw.quantize(blocks.clip(-reach, reach), "q4_0").steps()
    )


@cases
def test_measure_and_slabs_agree_with_quantize(format, method, monkeypatch):
    options = {"percentile": 95} if method == "percentile" else {}
    stored = bw.quantize(WEIGHTS, format, method, **options)
    true_mse = np.mean((stored.dequantize() - WEIGHTS) ** 2, dtype=np.float64)
    assert bw.measure(WEIGHTS, format, method, **options).mse == pytest.approx(true_mse, rel=1e-5)
    monkeypatch.setattr(tensor, "SLAB_VALUES", 40 * 256)
    parts, errors = zip(*quantize_slabs(WEIGHTS, format, method, **options), strict=True)
    assert len(parts) == 3
    assert reference.joined_slabs(parts) == stored_bytes(stored)
    assert sum(errors).mse == pytest.approx(true_mse, rel=1e-5)


@cases
def test_dtype_and_layout_do_not_change_the_bytes(format, method):
    wide = np.repeat(WEIGHTS, 2, axis=1)
    narrow = [WEIGHTS.astype(np.float16), WEIGHTS.astype(ml_dtypes.bfloat16)]
    for weights in (wide[:, ::2], np.asfortranarray(WEIGHTS), WEIGHTS / np.float64(3), *narrow):
        plain = np.ascontiguousarray(weights, np.float32)
        ours, expected = (bw.quantize(w, format, method) for w in (weights, plain))
        assert stored_bytes(ours) == stored_bytes(expected)


@cases
@pytest.mark.parametrize("size", [0, 1e-20, 1])
def test_zero_rows_and_tiny_values(format, method, size):
    weights = WEIGHTS * np.float32(size)
    weights[0] = 0
    decoded = bw.quantize(weights, format, method).dequantize()
    assert not decoded[0].any()
    assert np.abs(decoded - weights).max() <= np.abs(weights).max()


@cases
@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e300])
def test_unusable_values_are_located(format, method, bad):
    weights = WEIGHTS.astype(np.float64)
    weights[5, 7] = bad
    with pytest.raises(bw.TensorError, match=r"position \(5, 7\)"):
        bw.quantize(weights, format, method)


@pytest.mark.parametrize("method", ["percentile", "entropy"])
@pytest.mark.parametrize("shape", [(), (0,), (0, 4), (4, 0), (5,), (2, 3, 4, 5)])
def test_shapes_are_restored(shape, method):
    for format in "int8", "int4-ch-asym":
        decoded = bw.quantize(np.full(shape, 500.0), format, method).dequantize()
        np.testing.assert_allclose(decoded, np.full(shape, 500, np.float32), 1e-6, strict=True)


def test_percentile_does_not_erase_a_sparse_tensor():
    weights = np.zeros(100_000, np.float32)
    weights[3] = -2
    for format in "int8", "int4-ch-asym":
        np.testing.assert_allclose(bw.fake_quantize(weights, format, "percentile"), weights, 1e-6)


def test_entropy_drops_a_stray_outlier():
    weights = np.random.default_rng(1).normal(size=100_000).astype(np.float32)
    weights[0] = 60
    assert 3 < 127 * bw.quantize(weights, "int8", "entropy").scales.item() < 8


@pytest.mark.parametrize("format", ["int8", "int8-ch"])
def test_entropy_spares_narrow_and_small_tensors(format):
    random = np.random.default_rng(2)
    for weights in random.uniform(10, 11, (8, 5000)), random.normal(size=(8, 64)):
        assert bw.measure(weights, format, "entropy").sqnr_db > 37


@pytest.mark.parametrize("levels", [8, 128])
def test_the_threshold_minimizes_the_divergence_as_defined(levels):
    magnitudes = np.abs(np.random.default_rng(3).standard_t(4, 500_000))
    counts = np.histogram(magnitudes, BINS)[0].astype(np.float64)
    counts[0] = counts[1]

    def divergence(end):
        p, q, noise = counts[:end].copy(), np.ones(end), 0
        p[-1] += counts[end:].sum()
        for bins in np.split(np.arange(end), np.arange(1, levels) * end // levels):
            if used := np.count_nonzero(counts[bins]):
                q[bins], noise = counts[bins].sum() / used, noise + (used - 1) / 2
        return (p[p > 0] * np.log(p / q, where=p > 0, out=p * 0)[p > 0]).sum() - noise

    ends = [BINS]
    while (end := ends[-1] - ends[-1] // 64) >= 128:
        ends.append(end)
    assert kept_share(counts, levels) == min(ends, key=divergence) / BINS < 1


@pytest.mark.parametrize(
    ("format", "method", "options", "message"),
    [
        ("int8", "mse", {"percentile": 99}, "needs method percentile, not mse"),
        ("int8", None, {"percentile": 99}, "needs method percentile, not minmax"),
        ("int8", "percentile", {"percentil": 99}, "unknown option 'percentil'.*takes percentile"),
        ("int8", "percentile", {"percentile": 0.999}, "above 50"),
        ("int8", "percentile", {"percentile": "99"}, "above 50"),
        ("f16", "percentile", {}, "has no scale"),
        ("q4_0", "entropy", {}, "use percentile or mse"),
        ("fp8", "entropy", {}, "use percentile or mse"),
        ("int4-g32", "minmax", {"clip": (-1, 1)}, "one scale"),
        ("int8", "minmax", {"clip": (1, -1)}, r"finite \(low, high\)"),
    ],
)
def test_misuse_is_explained(format, method, options, message):
    with pytest.raises(bw.FormatError, match=message):
        bw.quantize(WEIGHTS, format, method, **options)

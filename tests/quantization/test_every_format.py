"""What must hold in every format, with either method."""

import ml_dtypes
import numpy as np
import pytest

import bitwright as bw
from bitwright.quantization import quantize_slabs, tensor
from tests import reference
from tests.arrays import stored_bytes, student_t
from tests.peers import require_module
from tests.sample_formats import EVERY, NATIVE

WEIGHTS = student_t((37, 512))
every_format = pytest.mark.parametrize("name", EVERY)
both_methods = pytest.mark.parametrize("method", ["minmax", "mse"])


@every_format
@both_methods
def test_measuring_gives_the_error_of_the_bytes(name, method):
    quantized = bw.quantize(WEIGHTS, name, method)
    expected = reference.error_stats(WEIGHTS, quantized.dequantize(), 0.002)
    for error in (
        bw.measure(WEIGHTS, name, method, outlier_threshold=0.002),
        bw.compare(WEIGHTS, quantized, outlier_threshold=0.002),
    ):
        assert {key: getattr(error, key) for key in expected} == pytest.approx(expected, rel=1e-4)
    assert expected["sqnr_db"] > 6


@every_format
@pytest.mark.parametrize("weighted", [False, True])
def test_the_search_is_never_worse_than_minmax(name, weighted):
    rng = np.random.default_rng(2)
    importance = rng.lognormal(0, 2, 512) if weighted else None
    kinds = [WEIGHTS, np.abs(WEIGHTS) + 1, rng.uniform(-1, 1, (9, 512)), np.sign(WEIGHTS)]
    for weights in [*kinds, bw.quantize(WEIGHTS, name, "minmax").dequantize()]:
        weights = weights.astype(np.float32)
        searched, plain = (
            reference.weighted_error(
                weights,
                bw.quantize(weights, name, method, importance=importance).dequantize(),
                importance if weighted else 1.0,
            )
            for method in ("mse", "minmax")
        )
        assert searched <= plain * (1 + 1e-5) + 1e-12 * weights.size


@pytest.mark.parametrize("name", ["int4", "int3-ch-asym-f16", "int4-g64-bf16", "nf4", "q4_0"])
def test_the_search_comes_close_to_the_best_single_factor(name):
    weights = student_t((300, 512))
    limit = np.abs(weights).max(axis=None if name == "int4" else 1, keepdims=True)
    clipped = (
        np.clip(weights, -share * limit, share * limit) for share in np.geomspace(0.05, 1, 25)
    )
    best = min(bw.compare(weights, bw.quantize(each, name)).mse for each in clipped)
    assert bw.measure(weights, name, "mse").mse <= 1.002 * best


@every_format
@both_methods
def test_a_zero_row_decodes_to_zeros(name, method):
    weights = WEIGHTS.copy()
    weights[0] = 0
    assert not bw.quantize(weights, name, method).dequantize()[0].any()
    assert not bw.quantize(np.zeros_like(weights), name, method).dequantize().any()


@every_format
@both_methods
@pytest.mark.parametrize(("size", "dtype"), [(1e-6, np.float16), (1e-20, np.float32)])
def test_tiny_rows_get_no_error_larger_than_themselves(name, method, size, dtype):
    weights = WEIGHTS.copy()
    weights[3] *= size / 0.02
    for rows in (weights.astype(dtype), weights[3:4].astype(dtype)):
        error = np.abs(bw.quantize(rows, name, method).dequantize() - rows).max(axis=1)
        assert (error <= np.abs(rows).max(axis=1)).all()


@pytest.mark.parametrize("name", ["int4", "int4-g32-asym", "nf4", "mxfp8", "nvfp4", "lloyd3"])
@both_methods
@pytest.mark.parametrize("exponent", [-80, 90])
def test_the_sqnr_does_not_depend_on_magnitude(name, method, exponent):
    scaled = bw.measure(WEIGHTS * np.float32(2.0**exponent), name, method)
    assert scaled.sqnr_db == pytest.approx(bw.measure(WEIGHTS, name, method).sqnr_db, abs=1e-3)


@every_format
@both_methods
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_the_first_unusable_value_is_named(name, method, value):
    weights = WEIGHTS.copy()
    weights[[5, 30], [509, 2]] = value
    with pytest.raises(bw.TensorError, match=r"(NaN|-inf) at position \(5, 509\)"):
        bw.quantize(weights, name, method)


@every_format
@both_methods
def test_layout_and_dtype_do_not_change_the_bytes(name, method, tmp_path):
    exact = np.round(WEIGHTS * 256).clip(-128, 128) / 256  # every dtype holds these
    np.save(tmp_path / "w.npy", exact)
    forms = [
        np.repeat(exact, 2, axis=1)[:, ::2],
        exact[::-1, ::-1].copy()[::-1, ::-1],
        np.asfortranarray(exact),
        np.asfortranarray(exact.astype(np.float16)),
        np.load(tmp_path / "w.npy", mmap_mode="r"),
        *(exact.astype(dtype) for dtype in (np.float16, ml_dtypes.bfloat16, np.float64, ">f4")),
    ]
    expected = stored_bytes(bw.quantize(exact, name, method))
    assert [stored_bytes(bw.quantize(form, name, method)) == expected for form in forms] == [
        True
    ] * 9


def test_torch_tensors():
    torch = require_module("torch")
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        weights = torch.nn.Parameter(torch.from_numpy(WEIGHTS).to(dtype))
        expected = bw.quantize(weights.detach().float().numpy(), "q4_0")
        assert stored_bytes(bw.quantize(weights, "q4_0")) == stored_bytes(expected)
    with pytest.raises(bw.TensorError, match="on meta"):
        bw.quantize(torch.empty(32, device="meta"), "q4_0")


@pytest.mark.parametrize("name", NATIVE)
@both_methods
@pytest.mark.parametrize("shape", [(), (0,), (0, 5), (5, 0), (65,), (3, 65), (4, 3, 2, 5)])
def test_shapes_are_restored(name, method, shape):
    weights = np.asarray(student_t(shape or 1).reshape(shape))
    quantized = bw.quantize(weights, name, method)
    assert quantized.dequantize().shape == shape
    error = bw.compare(weights, quantized)
    assert error.num_samples == weights.size
    assert error.relative_mse < 0.1


@pytest.mark.parametrize("name", ["int4-g64-bf16", "nf4", "fp4"])
@both_methods
def test_a_short_last_group_stands_alone(name, method):
    weights = WEIGHTS[:2, :67]
    decoded = bw.quantize(weights, name, method).dequantize()
    np.testing.assert_array_equal(
        decoded[:, 64:], bw.quantize(weights[:, 64:], name, method).dequantize()
    )


@pytest.mark.parametrize("name", [name for name in EVERY if bw.Format.parse(name).group_size])
def test_columns_of_no_importance_are_fitted_without_weights(name):
    importance = np.repeat([0.0, 1.0], 256)
    decoded = bw.quantize(WEIGHTS, name, importance=importance).dequantize()
    plain = bw.quantize(WEIGHTS, name, "mse").dequantize()
    ignored = [bw.compare(WEIGHTS[:, :256], each[:, :256]).sqnr_db for each in (decoded, plain)]
    assert ignored[0] > ignored[1] - 1.5


@pytest.mark.parametrize(
    ("importance", "cause"),
    [
        (np.ones(5), "each of 512 columns"),
        (np.r_[1, np.nan, np.ones(510)], "NaN at position 1"),
        (np.r_[1, 1, -np.ones(510)], "negative at position 2"),
    ],
)
def test_bad_importance(importance, cause):
    with pytest.raises(bw.TensorError, match=cause):
        bw.quantize(WEIGHTS, "q4_k", importance=importance)


@pytest.mark.parametrize("name", ["q4_k", "int4", "f16"])
def test_weighted_measurement(name):
    importance = np.random.default_rng(3).lognormal(size=512)
    decoded = bw.quantize(WEIGHTS, name, importance=importance).dequantize()
    error = bw.measure(WEIGHTS, name, importance=importance, weighted=True)
    expected = reference.weighted_error(WEIGHTS, decoded, importance)
    assert error.squared_error == pytest.approx(expected, rel=1e-3)


@every_format
def test_slabs_join_up_to_the_whole(name, monkeypatch):
    monkeypatch.setattr(tensor, "SLAB_VALUES", 100 * 256)
    weights = student_t((600, 256))
    whole, slabs = bw.quantize(weights, name), list(quantize_slabs(weights, name))
    assert len(slabs) > 1
    assert reference.joined_slabs([parts for parts, _ in slabs]) == stored_bytes(whole)
    assert sum(error for _, error in slabs).mse == pytest.approx(bw.compare(weights, whole).mse)
    np.testing.assert_array_equal(np.vstack(list(whole.dequantize_slabs())), whole.dequantize())


def test_parts_of_the_wrong_size_are_refused():
    good = bw.quantize(WEIGHTS, "int8-ch")
    with pytest.raises(bw.TensorError, match="needs scales"):
        bw.QuantizedTensor(good.format, good.shape, {**good.parts, "scales": good.scales[1:]})


def test_integer_arrays_are_refused():
    with pytest.raises(bw.TensorError, match="not int32"):
        bw.quantize(np.ones(4, np.int32), "int4")


@pytest.mark.parametrize("columns", [37, 64])
def test_importance_is_per_input_even_with_a_scale_per_input(columns):
    weights, importance = WEIGHTS[:, :columns], np.geomspace(1e-3, 1e3, columns)
    weighted = bw.quantize(weights, "int8-ch1", importance=importance)
    assert stored_bytes(weighted) == stored_bytes(bw.quantize(weights, "int8-ch1", "mse"))
    with pytest.raises(bw.FormatError, match="groups along rows"):
        bw.measure(weights, "int8-ch1", importance=importance, weighted=True)

import ml_dtypes
import numpy as np
import pytest

import bitwright as bw
from bitwright.formats.grids import NF4
from tests import reference
from tests.arrays import student_t
from tests.peers import require_module

WEIGHTS = student_t((48, 512))


@pytest.mark.parametrize("name", ["fp8-e4m3", "fp8-e5m2-ch", "fp4-tensor"])
def test_minifloats_match_ml_dtypes_on_every_code_and_boundary(name):
    grid = bw.Format.parse(name).grid
    values = np.arange(1 << grid.bits, dtype=np.uint8).view(grid.dtype).astype(np.float32)
    values = np.unique(values[np.isfinite(values)])
    ties = (values[:-1] + values[1:]) / 2
    probes = np.concatenate([values, ties, *(np.nextafter(ties, side) for side in (-1e9, 1e9))])
    probes = probes.astype(np.float32)
    tensor = bw.quantize(probes, name)  # The largest value makes the scale exactly 1.
    expected = probes.astype(grid.dtype)
    np.testing.assert_array_equal(tensor.dequantize(), expected.astype(np.float32))
    codes = expected.view(np.uint8)[None].astype(int)
    np.testing.assert_array_equal(tensor.data, reference.pack_rows(codes, grid.bits))


@pytest.mark.parametrize(("name", "largest"), [("mxfp8", 576), ("mxfp4", 512), ("fp8-e4m3", 600)])
def test_a_block_with_maximum_600(name, largest):
    assert bw.quantize(np.linspace(0, 600, 32), name).dequantize().max() == pytest.approx(largest)


@pytest.mark.parametrize(("name", "largest"), [("mxfp8", 448), ("mxfp4", 384)])
def test_mx_overflow_saturates(name, largest):
    assert bw.quantize(np.full(32, 511.0), name).dequantize().max() == largest


@pytest.mark.parametrize(
    ("name", "element"),
    [("mxfp4", "float4_e2m1fn_x2"), ("mxfp8", "float8_e4m3fn"), ("mxfp8-e5m2", "float8_e5m2")],
)
def test_mx_matches_torchao(name, element):
    torch, mx = require_module("torch"), require_module("torchao.prototype.mx_formats.mx_tensor")
    rule = mx.ScaleCalculationMode.FLOOR
    theirs = mx.MXTensor.to_mx(torch.from_numpy(WEIGHTS), getattr(torch, element), 32, rule)
    expected = theirs.dequantize(torch.float32).numpy()
    np.testing.assert_array_equal(bw.quantize(WEIGHTS, name).dequantize(), expected)


def test_nvfp4_matches_torchao():
    torch = require_module("torch")
    nv = require_module("torchao.prototype.mx_formats.nvfp4_tensor")
    weights = torch.from_numpy(WEIGHTS)
    scale = nv.per_tensor_amax_to_scale(weights.abs().max())
    theirs = nv.NVFP4Tensor.to_nvfp4(weights, per_tensor_scale=scale).dequantize(torch.float32)
    np.testing.assert_allclose(bw.quantize(WEIGHTS, "nvfp4").dequantize(), theirs.numpy(), 1e-6)


def test_nf4_matches_bitsandbytes():
    torch, bnb = require_module("torch"), require_module("bitsandbytes.functional")
    theirs = bnb.dequantize_nf4(*bnb.quantize_nf4(torch.from_numpy(WEIGHTS), blocksize=64))
    np.testing.assert_array_equal(bw.quantize(WEIGHTS, "nf4").dequantize(), theirs.numpy())


@pytest.mark.parametrize("levels", [NF4.values, [-3, -1, 0.5, 1, 2], np.linspace(-1, 1, 40) ** 3])
def test_a_users_codebook_gives_the_nearest_level(levels):
    format = bw.Format.codebook(levels, group_size=64)
    weights = WEIGHTS[:, :150]
    tensor = bw.quantize(weights, format)
    np.testing.assert_array_equal(
        tensor.dequantize(), reference.table_minmax(weights, format, levels)
    )
    reopened = bw.QuantizedTensor(bw.Format.parse(format.name), tensor.shape, tensor.parts)
    np.testing.assert_array_equal(reopened.dequantize(), tensor.dequantize())


@pytest.mark.parametrize("levels", [[1], [0, np.nan], range(300)])
def test_bad_codebooks(levels):
    with pytest.raises(bw.FormatError, match="2 to 256 distinct finite"):
        bw.Format.codebook(levels)


def test_lloyd_max_finds_the_gaussian_optimum():
    # Max (1960): 8 levels leave a unit Gaussian a mean squared error of 0.03454.
    weights = np.random.default_rng(0).standard_normal((600, 600), np.float32)
    assert bw.measure(weights, "lloyd3-tensor").mse == pytest.approx(0.03454, rel=0.02)


def test_double_quantization_keeps_small_groups():
    weights = WEIGHTS.copy()
    weights[0, :64] *= 1e-3
    tensor = bw.quantize(weights, "nf4-dq")
    assert tensor.scales.min() == 1
    assert tensor.dequantize()[0, :64].any()
    assert bw.compare(weights, tensor).sqnr_db > bw.measure(weights, "nf4").sqnr_db - 0.05


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_plain_formats_round_as_numpy_does(dtype):
    weights = WEIGHTS[:, :301] * np.geomspace(1e-6, 1e4, 301, dtype=np.float32)
    tensor = bw.quantize(weights, np.dtype(dtype).name)
    assert tensor.data.tobytes() == weights.astype(dtype).tobytes()
    packed = bw.quantize(weights, "int8-ch")
    assert packed.dequantize(dtype).tobytes() == packed.dequantize().astype(dtype).tobytes()


def test_float16_overflow_is_an_error():
    with pytest.raises(bw.TensorError, match="70000 at position 1, which is too large for float16"):
        bw.quantize([1, 7e4], "f16")
    with pytest.raises(bw.TensorError, match="float16"):
        bw.quantize([1, 7e4], "int8-ch").dequantize(np.float16)

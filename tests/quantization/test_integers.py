import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bitwright as bw
from tests import reference
from tests.arrays import student_t

FORMATS = [
    "int2-g16-asym", "int3-g7", "int4", "int4-g32-asym", "int5-asym", "int6-g264", "int7-g48-asym",
    "int8-ch",
]  # fmt: skip


def assert_matches_reference(weights, name):
    tensor = bw.quantize(weights, name)
    codes, scales, decoded = reference.integer_minmax(weights, tensor.format)
    np.testing.assert_array_equal(tensor.scales.ravel(), scales)
    np.testing.assert_array_equal(tensor.data, reference.pack_rows(codes, tensor.format.bits))
    np.testing.assert_array_equal(tensor.dequantize(), decoded)
    assert tensor.nbytes == sum(part.nbytes for part in tensor.parts.values())


@pytest.mark.parametrize("name", FORMATS)
@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(rows=st.integers(1, 5), columns=st.integers(1, 1200), offset=st.sampled_from([0, 0.1, -3]))
def test_any_shape_matches_the_reference(name, rows, columns, offset):
    assert_matches_reference(student_t((rows, columns), columns) + offset, name)


@pytest.mark.parametrize("name", ["int4", "int4-g32-asym", "int6-g264", "int8-ch"])
@pytest.mark.parametrize("shape", [(601, 1001), (640, 1056), (1, 700_001)])
def test_matrices_of_several_pieces_match_the_reference(name, shape):
    assert_matches_reference(student_t(shape), name)


def test_worked_example():
    weights = np.array([-1, -0.3, 0.2, 0.7], np.float32)
    np.testing.assert_allclose(bw.quantize(weights, "int4").dequantize() * 7, [-7, -2, 1, 5], 1e-6)
    tensor = bw.quantize(weights, "int4-g32-asym")
    assert tensor.zero_points.item() == 9
    assert tensor.data.tolist() == [[0 | 6 << 4, 11 | 15 << 4]]


def test_ties_round_to_even():
    decoded = bw.quantize([7, 0.5, 1.5, 2.5, -3.5], "int4").dequantize()
    assert decoded.tolist() == [7, 0, 2, 2, -4]


@pytest.mark.parametrize("axis", [1, 2, -1])
def test_channels_along_any_axis(axis):
    weights = student_t((3, 5, 7, 4))
    moved = bw.quantize(np.moveaxis(weights, axis, 0), "int8-ch")
    tensor = bw.quantize(weights, bw.Format.integer(8, axis=axis))
    assert tensor.scales.size == weights.shape[axis]
    np.testing.assert_array_equal(tensor.dequantize(), np.moveaxis(moved.dequantize(), 0, axis))
    assert bw.compare(weights, tensor).mse == pytest.approx(bw.measure(weights, tensor.format).mse)


def test_a_missing_axis_is_refused():
    with pytest.raises(bw.FormatError, match="needs axis 2"):
        bw.quantize(np.ones((2, 2)), "int8-ch2")


@pytest.mark.parametrize("name", ["int4-g32-asym", "int5-asym", "int3-ch-asym-f16", "q4_1"])
@pytest.mark.parametrize("values", [np.arange(-22.0, -14), np.full(8, 500.0), np.array([10.0, 11])])
def test_values_far_from_zero_come_back_within_half_a_step(name, values):
    weights = np.resize(values, 32)
    tensor = bw.quantize(weights, name)
    assert bw.compare(weights, tensor).max_error <= 0.5001 * tensor.steps().max()


def test_the_largest_value_survives():
    decoded = bw.quantize([[0.83, 0.46], [0.44, 0.20]], "int4").dequantize()
    assert decoded[0, 0] == pytest.approx(0.83)


@pytest.mark.parametrize("name", ["int4-g64-bf16", "int3-ch-asym-f16"])
def test_narrow_scales_never_clip(name):
    weights = student_t((64, 64)) * np.geomspace(1e-7, 10, 64)[:, None]
    tensor = bw.quantize(weights, name)
    assert (np.abs(weights - tensor.dequantize()) <= 0.5001 * tensor.steps()).all()

import gguf
import numpy as np
import pytest

import bitwright as bw
from asv_bench.peers import ggml
from tests import reference
from tests.arrays import student_t
from tests.peers import require_program
from tests.sample_formats import GGUF, K_AND_IQ

WEIGHTS = student_t((67, 768))
IMPORTANCE = np.random.default_rng(1).lognormal(size=768).astype(np.float32)


def our_error_and_ggmls(name, importance):
    require_program("llama-quantize")
    theirs = ggml.decode(ggml.encode(WEIGHTS, name, importance), name)
    ours = bw.quantize(WEIGHTS, name, importance=importance).dequantize()
    weights = 1.0 if importance is None else importance
    return [reference.weighted_error(WEIGHTS, decoded, weights) for decoded in (ours, theirs)]


def decoded_by_gguf(data, name):
    return gguf.quants.dequantize(data, gguf.GGMLQuantizationType[name.upper()])


@pytest.mark.parametrize("method", ["minmax", "mse"])
@pytest.mark.parametrize("name", GGUF)
def test_the_gguf_package_decodes_the_same_values(name, method):
    tensor = bw.quantize(WEIGHTS, name, method)
    np.testing.assert_array_equal(tensor.dequantize(), decoded_by_gguf(tensor.data, name))


@pytest.mark.parametrize("name", GGUF)
def test_arbitrary_bytes_decode_as_the_gguf_package_does(name):
    format, shape = bw.Format.parse(name), (5, 768)
    data = np.random.default_rng(0).integers(
        256, size=format.parts(shape)["data"].shape, dtype="u1"
    )
    blocks = data.reshape(-1, format.layout.nbytes)
    for at in filter(lambda at: at is not None, (format.layout.scale_at, format.layout.offset_at)):
        blocks[:, at + (name != "mxfp4")] &= 0xBF  # keeps the scales finite
    decoded = bw.QuantizedTensor(format, shape, {"data": data}).dequantize()
    np.testing.assert_array_equal(decoded, decoded_by_gguf(data, name))


@pytest.mark.parametrize("name", ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "mxfp4"])
def test_minmax_picks_ggmls_scales(name):
    theirs = gguf.quants.quantize(WEIGHTS, gguf.GGMLQuantizationType[name.upper()])
    ours = bw.quantize(WEIGHTS, name)
    steps = bw.QuantizedTensor(ours.format, ours.shape, {"data": theirs}).steps()
    np.testing.assert_array_equal(ours.steps(), steps)


@pytest.mark.parametrize("importance", [None, IMPORTANCE], ids=["plain", "weighted"])
@pytest.mark.parametrize("name", GGUF)
def test_error_is_no_higher_than_ggmls(name, importance):
    ours, theirs = our_error_and_ggmls(name, importance)
    assert ours <= theirs * (1 + 1e-9)


@pytest.mark.parametrize("name", K_AND_IQ)
def test_a_massive_activation_is_served_as_well_as_by_ggml(name):
    importance = IMPORTANCE.copy()
    importance[300] = 1e5
    ours, theirs = our_error_and_ggmls(name, importance)
    assert ours <= theirs


@pytest.mark.parametrize("name", K_AND_IQ)
def test_k_and_iq_types_search_by_default(name):
    np.testing.assert_array_equal(
        bw.quantize(WEIGHTS, name).data, bw.quantize(WEIGHTS, name, "mse").data
    )


def test_expert_stacks_keep_their_leading_axes():
    tensor = bw.quantize(WEIGHTS[:6].reshape(2, 3, 768), "q4_k")
    assert tensor.data.shape == (2, 3, 3 * 144)
    assert tensor.data.tobytes() == bw.quantize(WEIGHTS[:6], "q4_k").data.tobytes()


def test_rows_that_do_not_divide_name_formats_that_fit():
    with pytest.raises(bw.FormatError, match=r"multiple of 256 long, not 288.*q4_0"):
        bw.quantize(np.ones((256, 288), np.float32), "q4_k")


@pytest.mark.parametrize(("name", "value"), [("q4_0", 1e6), ("q4_1", -7e4), ("q6_k", 1e12)])
@pytest.mark.parametrize("method", ["minmax", "mse"])
def test_a_scale_past_float16_is_an_error(name, value, method):
    weights = WEIGHTS.copy()
    weights[3, 5] = value
    with pytest.raises(bw.TensorError, match=f"overflow the scales of {name}"):
        bw.quantize(weights, name, method)

import pickle

import gguf
import pytest

import bitwright as bw
from tests.sample_formats import EVERY, GGUF


@pytest.mark.parametrize("name", [*EVERY, "f16", "mxfp8-e5m2", "int2-ch-1", "nf4-tensor-bf16"])
def test_names_round_trip(name):
    format = bw.Format.parse(name.upper())
    assert format.name == name
    assert {format: 1}[pickle.loads(pickle.dumps(format))] == 1


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("fp8", "fp8-e4m3"),
        ("FP8_E5M2", "fp8-e5m2"),
        ("int4-asym-g32", "int4-g32-asym"),
        ("int8-ch0-sym-float32", "int8-ch"),
        (" q4-k ", "q4_k"),
        ("bfloat16", "bf16"),
    ],
)
def test_other_spellings(typed, name):
    assert bw.Format.parse(typed).name == name


def test_constructor_and_name_agree():
    made = bw.Format.integer(4, group_size=32, symmetric=False, scale="float16")
    assert made == bw.Format.parse("int4-g32-asym-f16")
    assert bw.Format.integer(8, axis=1).name == "int8-ch1"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("int1", "2 to 8 bits"),
        ("int9", "2 to 8 bits"),
        ("int4-g0", "at least one weight"),
        ("int4-g32-ch", "unknown format"),
        ("nf4-asym", "only integer"),
        ("int3-g300", "whole bytes"),
        ("q4_k_m", "unknown format"),
        ("", "unknown format"),
    ],
)
def test_bad_names(name, cause):
    with pytest.raises(bw.FormatError, match=cause):
        bw.Format.parse(name)


@pytest.mark.parametrize("name", GGUF)
def test_block_sizes_are_ggmls(name):
    size, nbytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name.upper()]]
    format = bw.Format.parse(name)
    assert (format.block_size, format.nbytes((3, 2 * size))) == (size, 6 * nbytes)


@pytest.mark.parametrize(
    ("name", "bits"),
    [("int4-g32", 5), ("int4-g32-asym-f16", 4.75), ("nf4", 4.5), ("nf4-dq", 4.127), ("nvfp4", 4.5)],
)
def test_bits_per_weight_count_scales(name, bits):
    assert bw.Format.parse(name).bits_per_weight((4096, 4096)) == pytest.approx(bits, abs=1e-3)


def test_sizes_past_32_bits():
    assert bw.Format.parse("int8-ch").nbytes((2**20, 2**16)) == 2**36 + 4 * 2**20

import json

import numpy as np
import pytest

import bitwright as bw
from bitwright.checkpoints.opening import open_checkpoint
from bitwright.quantization import QuantizedTensor
from tests.arrays import assert_identical
from tests.gguf_files import write_skeleton
from tests.processes import run_command


@pytest.fixture
def source(tmp_path):
    return write_skeleton(tmp_path / "float.gguf", layers=2, experts=3)


def test_options_reach_a_split_file_of_the_predicted_size(capsys, source, tmp_path):
    arguments = [
        "quantize", source, "-o", tmp_path / "q.gguf", "-f", "Q4_K_M", "--pure", "--json",
        "--tensor-type", "attn_v=q5_k", "--rule", "blk.1.attn_q=q4_0", "--split-max-tensors", 8,
        "--token-embedding-type", "q8_0", "--output-tensor-type", "f16",
    ]  # fmt: skip
    predicted = json.loads(run_command(capsys, *arguments, "--dry-run")[1])
    assert list(tmp_path.iterdir()) == [source]
    written = json.loads(run_command(capsys, *arguments)[1])
    files = sorted(tmp_path.glob("q-*.gguf"))
    assert written["paths"] == list(map(str, files))
    assert predicted["file_nbytes"] == sum(path.stat().st_size for path in files)
    tensors = open_checkpoint(files[0]).tensors
    expected = {
        "token_embd": "q8_0", "output": "f16", "blk.0.attn_v": "q5_k", "blk.1.attn_q": "q4_0",
        "blk.1.ffn_down_exps": "q4_k", "blk.0.attn_norm": "f32",
    }  # fmt: skip
    assert {name: tensors[f"{name}.weight"].type_name for name in expected} == expected


def test_a_quantized_gguf_is_decoded_or_with_permission_quantized_again(capsys, source, tmp_path):
    packed, name = tmp_path / "q8.gguf", "blk.0.ffn_up_exps.weight"
    bw.compress(source, packed, "q8_0")
    first = bw.load(packed)[name]
    assert isinstance(first, QuantizedTensor)
    for output in ("plain.gguf", "plain.safetensors"):
        bw.compress(packed, tmp_path / output, "f32")
        assert_identical(np.asarray(bw.load(tmp_path / output)[name]), first.dequantize())

    again = ["quantize", packed, "-o", tmp_path / "q4.gguf", "-f", "q4_0", "--method", "mse"]
    assert "--allow-requantize" in run_command(capsys, *again)[2]
    assert run_command(capsys, *again, "--allow-requantize")[0] == 0
    expected = bw.quantize(first.dequantize(), "q4_0", "mse")
    assert_identical(bw.load(tmp_path / "q4.gguf")[name].data, expected.data)

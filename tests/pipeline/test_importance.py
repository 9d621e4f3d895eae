import numpy as np
import pytest

import bitwright as bw
from tests.toy_models import llama_parts, save_model


@pytest.fixture
def tensors():
    """Layer 0 writes a massive activation to channel 7, and the last norm amplifies channel 3."""
    _, found = llama_parts(2)
    found["model.layers.0.mlp.down_proj.weight"][7, 11] = 30
    found["model.norm.weight"][3] = 50
    return found


def column_errors(tensors, folder, name, **options):
    output = folder / "out.safetensors"
    bw.compress(save_model(folder / "model", tensors, llama_parts(2)[0]), output, "q4_0", **options)
    return np.mean((bw.load(output)[name].dequantize() - tensors[name]) ** 2, axis=0)


@pytest.mark.parametrize(
    ("name", "column"),
    [("model.layers.1.self_attn.q_proj.weight", 7), ("model.embed_tokens.weight", 3)],
)
def test_the_default_protects_columns_with_large_inputs(tensors, tmp_path, name, column):
    default = column_errors(tensors, tmp_path, name)
    plain = column_errors(tensors, tmp_path, name, method="mse")
    assert default[column] < 0.3 * plain[column]
    assert plain.sum() < default.sum() < 2 * plain.sum()


def test_a_fault_is_reported_for_the_tensor_that_has_it(tensors, tmp_path):
    tensors["model.layers.0.mlp.down_proj.weight"][1, 2] = np.nan
    with pytest.raises(bw.TensorError, match=r"layers\.0\.mlp\.down_proj.*NaN"):
        column_errors(tensors, tmp_path, "model.embed_tokens.weight")

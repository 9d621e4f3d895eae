import numpy as np
import pytest

import bitwright as bw
from tests.arrays import random, student_t
from tests.toy_models import save_model

WIDTH, INNER = 64, 96
CONFIG = {
    "model_type": "llama", "hidden_size": WIDTH, "intermediate_size": INNER, "vocab_size": 40,
    "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 64,
    "rms_norm_eps": 1e-5, "tie_word_embeddings": True,
}  # fmt: skip


@pytest.fixture
def tensors():
    """Layer 0 writes a massive activation to channel 7, and the last norm amplifies channel 3."""
    found = {"model.embed_tokens.weight": random(40, WIDTH), "model.norm.weight": np.ones(WIDTH)}
    for layer in range(2):
        prefix = f"model.layers.{layer}"
        found[f"{prefix}.input_layernorm.weight"] = np.ones(WIDTH)
        found[f"{prefix}.self_attn.q_proj.weight"] = random(WIDTH, WIDTH, seed=layer)
        found[f"{prefix}.mlp.down_proj.weight"] = random(WIDTH, INNER, seed=layer)
    found["model.layers.0.mlp.down_proj.weight"][7, 11] = 30
    found["model.norm.weight"][3] = 50
    return found


def column_errors(tensors, folder, name, **options):
    output = folder / "out.safetensors"
    bw.compress(save_model(folder / "model", tensors, CONFIG), output, "q4_0", **options)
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


@pytest.mark.parametrize("order", ["C", "F"])
def test_fourth_power_sums(order):
    from bitwright.kernels.moments import fourth_power_sums

    matrix = np.asarray(student_t((700, 531)), order=order)
    for axis, sums in zip((1, 0), fourth_power_sums(matrix), strict=True):
        np.testing.assert_allclose(sums, np.sum(matrix.astype(np.float64) ** 4, axis=axis))

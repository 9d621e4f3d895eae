import numpy as np
import pytest

from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.roles import assign_roles
from bitwright.checkpoints.tensor import Tensor


def described(shapes, **config):
    tensors = {n: Tensor.from_array(n, np.zeros(shape, np.float32)) for n, shape in shapes.items()}
    return assign_roles(Checkpoint("toy", "safetensors", tensors, config)).tensors


def test_roles_of_real_names():
    cases = {
        "model.layers.0.self_attn.q_proj.weight": ((8, 8), "linear"),
        "encoder.layers.0.self_attn.in_proj_weight": ((24, 8), "linear"),
        "encoder.embedding_hidden_mapping_in.weight": ((8, 4), "linear"),
        "lstm.weight_ih_l0": ((32, 8), "linear"),
        "model.embed_tokens.weight": ((9, 8), "embedding"),
        "wpe.weight": ((9, 8), "embedding"),
        "lm_head.weight": ((9, 8), "head"),
        "layer1.0.conv1.weight": ((8, 8, 3, 3), "convolution"),
        "patch_embed.proj.weight": ((8, 3, 4, 4), "convolution"),
        "layers.0.mlp.experts.gate_up_proj": ((2, 16, 8), "experts"),
        "layers.0.mlp.experts.gate_up_proj_bias": ((2, 16), "other"),
        "layers.0.mlp.gate.weight": ((2, 8), "other"),
        "layers.1.mlp.gate.weight": ((16, 8), "linear"),
        "h.0.attn.bias": ((1, 1, 8, 8), "other"),
        "layers.0.self_attn.q_norm.weight": ((2, 8), "other"),
        "layers.0.mixer.A_log": ((8, 4), "other"),
        "layers.0.rotary_emb.cos_cached": ((8, 4), "other"),
        "blocks.0.some_table": ((8, 4), "other"),
        "cls_token": ((1, 1, 8), "other"),
    }
    tensors = described({name: shape for name, (shape, _) in cases.items()})
    assert {n: t.role for n, t in tensors.items()} == {n: role for n, (_, role) in cases.items()}


@pytest.mark.parametrize(
    ("widening", "config", "transposed"),
    [
        ((8, 32), {"model_type": "gpt2"}, True),
        ((8, 32), {}, True),
        ((32, 8), {}, False),
        ((32, 8), {"model_type": "gpt_bigcode"}, False),
    ],
)
def test_conv1d_is_told_from_a_linear_layer_of_the_same_name(widening, config, transposed):
    shapes = {"h.0.mlp.c_fc.weight": widening, "h.0.attn.c_proj.weight": (8, 8)}
    assert {tensor.transposed for tensor in described(shapes, **config).values()} == {transposed}

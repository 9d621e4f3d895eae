"""llama.cpp computes from our file what transformers computes from the checkpoint."""

import numpy as np
import pytest
from safetensors.numpy import load_file

from bitwright.checkpoints.gguf import TensorMap, conversion, read_gguf
from bitwright.checkpoints.opening import open_checkpoint
from bitwright.checkpoints.side_files import read_config
from bitwright.errors import CheckpointError, TensorError
from bitwright.pipeline.compression import compress
from tests import tiny
from tests.llama_cpp import llama_logits

PROMPT = "The quick brown fox, aged 12, jumps over a lazy dog; then it wraps a text. " * 3
ORIGINAL = {"original_max_position_embeddings": 64}
YARN = {"rope_type": "yarn", "factor": 4.0, **ORIGINAL}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.5] * 8, "long_factor": [*range(1, 9)]}


def disagreement(folder, format="f32"):
    """The largest difference between the two programs' logits, relative to their spread."""
    output = folder / "out" / "model.gguf"
    compress(folder, output, format)
    tokens, theirs = llama_logits(output, PROMPT)
    assert len(tokens) > 64
    expected = tiny.logits(tiny.load_network(folder, dtype="float32"), tokens)[0, -1].numpy()
    return np.abs(theirs - expected).max() / expected.std()


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("llama", {}),
        ("llama", {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}),
        ("llama", {"head_dim": 32, "num_key_value_heads": 4, "rms_norm_eps": 0.01}),
        ("mistral", {"head_dim": 8, "num_key_value_heads": 1, "sliding_window": None}),
        ("qwen2", {"tie_word_embeddings": True}),
        ("qwen3", {"head_dim": 32}),
        ("gpt2", {}),
        ("gpt2", {"n_inner": 96, "tie_word_embeddings": False}),
    ],
)
def test_logits(tmp_path, model_type, settings):
    # llama.cpp looks GELU up in a float16 table.
    tolerance = 1e-2 if model_type == "gpt2" else 1e-3
    assert disagreement(tiny.save_model(tmp_path, model_type, **settings)) < tolerance


@pytest.mark.parametrize(
    ("model_type", "format", "tolerance"),
    [("llama", "f16", 0.03), ("qwen3", "bf16", 0.2), ("gpt2", "q8_0", 0.3)],
)
def test_logits_from_bfloat16(tmp_path, model_type, format, tolerance):
    assert disagreement(tiny.save_model(tmp_path, model_type, "bfloat16"), format) < tolerance


@pytest.mark.parametrize(
    "layout",
    [
        {"rope_theta": 500.0},
        {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0}},
        {"rope_scaling": {"type": "linear", "factor": 4.0}},
        {"rope_scaling": {"type": "dynamic", "factor": 4.0}},
        {"rope_scaling": YARN, "rope_theta": 500.0},
        {"rope_parameters": YARN | {"attention_factor": 1.5, "rope_theta": 500.0}},
        {"rope_parameters": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}},
        {"rope_scaling": LLAMA3 | ORIGINAL, "rope_theta": 500.0},
        {"rope_parameters": LLAMA3 | ORIGINAL | {"rope_theta": 500.0}},
        {"rope_parameters": LONGROPE | ORIGINAL},
        {"rope_parameters": LONGROPE | {"original_max_position_embeddings": 256}},
    ],
)
def test_rope(llama, layout):
    tiny.edit_json(llama / "config.json", without=["rope_parameters"], **layout)
    assert disagreement(llama) < 1e-3


def test_yarn_extends_qwen(tmp_path):
    tiny.save_model(tmp_path, "qwen2", max_position_embeddings=64, rope_parameters=dict(YARN))
    assert disagreement(tmp_path) < 1e-3
    assert read_gguf(tmp_path / "out/model.gguf").metadata["qwen2.context_length"] == 256


def test_the_context_ends_with_the_sliding_window(tmp_path):
    source, out = tiny.save_model(tmp_path, "mistral", sliding_window=32), tmp_path / "out.gguf"
    assert "a context of 32 tokens, not 256" in str(compress(source, out, "f32"))
    assert read_gguf(out).metadata["llama.context_length"] == 32
    tiny.edit_json(source / "config.json", sliding_window=256)
    assert not compress(source, out, "f32", dry_run=True).remarks


def test_gpt2_as_first_published(tmp_path):
    """Its names have no prefix, and its causal masks are saved with it."""
    tiny.save_model(tmp_path, "gpt2")
    with tiny.editing_weights(tmp_path) as weights:
        for name in list(weights):
            weights[name.removeprefix("transformer.")] = weights.pop(name)
        weights["h.0.attn.bias"] = np.ones((1, 1, 8, 8), np.float32)
    assert disagreement(tmp_path) < 1e-2


@pytest.mark.parametrize("model_type", ["llama", "gpt2"])
def test_the_tensor_map_leads_both_ways(tmp_path, model_type):
    compress(tiny.save_model(tmp_path, model_type), tmp_path / "out.gguf", "f32")
    links, weights = TensorMap(read_config(tmp_path)), load_file(tmp_path / "model.safetensors")
    converted = read_gguf(tmp_path / "out.gguf").tensors
    assert len(converted) == len(weights)
    for name, tensor in converted.items():
        link = links.by_gguf_name(name)
        assert links.by_hf_name(link.hf_name) is link
        np.testing.assert_array_equal(link.to_hf(tensor.values()), weights[link.hf_name])
        np.testing.assert_array_equal(link.to_gguf(weights[link.hf_name]), tensor.values())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "gemma"}, "but not 'gemma'"),
        ({"hidden_act": "relu"}, "hidden_act='relu'"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"rope_parameters": {"rope_type": "novel"}}, "'novel' RoPE"),
        ({"rope_parameters": YARN | {"beta_fast": 8}}, "beta_fast"),
        ({"rope_parameters": {"full_attention": YARN}}, "one set for all layers"),
        ({"auto_map": {"AutoModelForCausalLM": "own.Model"}}, "custom modelling code"),
        ({"num_hidden_layers": 1}, "no place for the tensor 'model.layers.1"),
    ],
)
def test_what_would_run_wrongly_is_refused(llama, settings, message):
    tiny.edit_json(llama / "config.json", **settings)
    with pytest.raises(CheckpointError, match=f"{message}.*GGUF-to-GGUF"):
        compress(llama, llama / "out.gguf")
    assert not (llama / "out.gguf").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_hidden_layers": 3}, r"implies model.layers.2.input_layernorm.weight, which is miss"),
        ({"num_hidden_layers": 10**9}, "up to 512 layers"),
        ({"intermediate_size": 128}, r"has shape \(96, 64\), but config.json implies \(128, 64\)"),
        ({"hidden_size": "64"}, "hidden_size must be a positive number"),
        ({"num_key_value_heads": 3}, "cannot share 3 key heads"),
    ],
)
def test_a_config_that_does_not_fit(llama, settings, message):
    tiny.edit_json(llama / "config.json", **settings)
    with pytest.raises(CheckpointError, match=message):
        compress(llama, llama / "out.gguf")


def test_an_untied_head_must_be_there(llama):
    with tiny.editing_weights(llama) as weights:
        del weights["lm_head.weight"]
    with pytest.raises(CheckpointError, match=r"lm_head\.weight, which is missing"):
        compress(llama, llama / "out.gguf")


@pytest.mark.parametrize("name", ["model.norm.weight", "model.layers.1.self_attn.q_proj.weight"])
def test_nan_is_named(llama, name):
    with tiny.editing_weights(llama) as weights:
        weights[name].flat[5] = np.nan
    with pytest.raises(TensorError, match=rf"{name}.*5"):
        compress(llama, llama / "out.gguf", "f16")
    assert not (llama / "out.gguf").exists()


def test_our_own_file_converts_with_the_tokenizer_that_it_carries(llama, tmp_path):
    packed, direct, indirect = (tmp_path / n for n in ("a.safetensors", "b.gguf", "c.gguf"))
    compress(llama, packed, "q8_0", method="minmax")
    compress(llama, direct, "q8_0", method="minmax")
    compress(packed, indirect, "f32")
    expected, found = read_gguf(direct), read_gguf(indirect)
    assert found.metadata["tokenizer.ggml.tokens"] == expected.metadata["tokenizer.ggml.tokens"]
    for name, tensor in expected.tensors.items():
        np.testing.assert_array_equal(found.tensors[name].values(), tensor.values())


@pytest.mark.parametrize("preset", ["q2_k", "q3_k_m", "q4_k_m", "q5_k_m", "iq4_xs", "q4_1"])
def test_llama_cpp_runs_a_preset_as_we_decode_it(tmp_path, preset):
    tiny.save_model(tmp_path, hidden_size=256, intermediate_size=288, num_hidden_layers=1)
    packed, decoded = tmp_path / "packed.gguf", tmp_path / "decoded.gguf"
    compress(tmp_path, packed, preset)
    compress(packed, decoded, "f32")
    found, expected = (llama_logits(path, "a text")[1] for path in (packed, decoded))
    # llama.cpp rounds activations to 8 bits before a packed matrix.
    assert np.abs(found - expected).max() < 0.2 * expected.std()


def test_a_checkpoint_is_converted_again_only_if_its_side_files_change(llama, monkeypatch):
    checkpoint, calls, original = open_checkpoint(llama), [], conversion.tokenizer_metadata
    monkeypatch.setattr(
        conversion, "tokenizer_metadata", lambda *a: calls.append(a) or original(*a)
    )
    metadata, tensors = conversion.convert(checkpoint)
    expected = metadata.to_bytes(), list(tensors)
    metadata["general.name"], tensors[:] = "changed", []
    metadata, tensors = conversion.convert(checkpoint)
    assert (metadata.to_bytes(), tensors, len(calls)) == (*expected, 1)
    (llama / "chat_template.jinja").write_text("{{ messages }}")
    assert conversion.convert(checkpoint)[0]["tokenizer.chat_template"] == "{{ messages }}"

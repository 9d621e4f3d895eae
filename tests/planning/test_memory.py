import json
import re

import numpy as np
import pytest

import bitwright as bw
from tests import tiny
from tests.arrays import random
from tests.gguf_files import write_gguf
from tests.llama_cpp import log_through
from tests.peers import require_module
from tests.processes import error_line, packages_imported, run_command
from tests.toy_models import save_model, toy_tensors

MIB = 1 << 20


def test_the_simple_formulas():
    half = bw.MemoryEstimate.fp16(7_000_000_000, 1, 2048, 4096)
    assert half.total == 14_016_777_216
    assert half.fits_in(half.total)
    assert not half.fits_in(half.total - 1)
    assert half.fits_in("14GiB")
    assert not half.fits_in("14GB")
    assert bw.MemoryEstimate.fp32(7e9, 2, 3, 5) == bw.MemoryEstimate(28 * 10**9, 120, 0)
    assert bw.MemoryEstimate.int4(np.int32(2**31 - 1), 2, 3, 5) == bw.MemoryEstimate(2**30, 60)
    with pytest.raises(bw.BitwrightError, match="seq_len"):
        bw.MemoryEstimate.fp16(1, 1, -1, 1)


@pytest.mark.parametrize(
    ("format", "suffix"),
    [
        *((preset, ".gguf") for preset in ("q4_k_m", "Q2_K", "iq4_xs", "f16")),
        *((name, ".safetensors") for name in ("nf4-dq", "int3-g32-asym")),
    ],
)
def test_weights_are_those_of_the_file(llama, llama_gguf, format, suffix):
    for model in llama, llama_gguf:
        report = bw.compress(model, f"out{suffix}", format, dry_run=True, allow_requantize=True)
        assert bw.estimate_memory(model, format).weights == report.nbytes


@pytest.mark.parametrize("model_type", ["gpt2", "qwen3"])
def test_a_config_alone_gives_the_same(tmp_path, model_type):
    folder = tiny.save_model(tmp_path, model_type, tie_word_embeddings=True)
    written = bw.compress(folder, "out.gguf", "q4_0", dry_run=True)
    assert bw.estimate_memory(folder, "q4_0").weights == written.nbytes
    for options in {}, {"format": "q4_0"}, {"training": "lora"}:
        expected = bw.estimate_memory(folder, **options)
        assert bw.estimate_memory(folder / "config.json", **options) == expected


def test_an_architecture_that_we_cannot_convert_gets_the_presets_mix(tmp_path):
    folder = tiny.save_model(tmp_path, num_hidden_layers=8, intermediate_size=256)
    exact = bw.estimate_memory(folder, "q4_k_m")
    tiny.edit_json(folder / "config.json", model_type="granite")
    guessed = bw.estimate_memory(folder, "q4_k_m")
    assert guessed.weights == exact.weights
    assert (exact.basis("weights"), guessed.basis("weights")) == ("exact", "estimated")


@pytest.mark.parametrize("format", [None, "f32", "int8-ch"])
def test_tied_weights_count_once(tmp_path, format):
    table = {"model.embed_tokens.weight": random(40, 64)}
    once = save_model(tmp_path / "a", table)
    twice = save_model(tmp_path / "b", table | {"lm_head.weight": random(40, 64)})
    assert bw.estimate_memory(twice, format).weights == bw.estimate_memory(once, format).weights


@pytest.mark.parametrize(("context", "cache"), [(200, "f16"), (4000, "q8_0")])
def test_the_cache_is_llama_cpps(llama_gguf, context, cache):
    options = ["-c", context, "-ctk", cache, "-ctv", cache, "-fa", "on", "-n", 1, "-t", 1]
    options += ["-m", llama_gguf, "-p", "a", "-no-cnv", "-v"]
    log = log_through("generate: n_ctx", "llama-completion", *options)
    theirs = float(re.findall(r"KV buffer size = +([\d.]+)", log)[-1])
    ours = bw.estimate_memory(llama_gguf, context=context, cache_type=cache).kv_cache
    assert ours / MIB == pytest.approx(theirs, abs=0.0051)


@pytest.mark.parametrize(
    ("layers", "width", "tokens", "heap"), [(2, 256, 150_000, 161.1e6), (10, 1024, 1000, 193.3e6)]
)
def test_the_browser_estimate_is_near_heaps_measured_in_chromium(
    tmp_path, layers, width, tokens, heap
):
    config = {"model_type": "llama", "num_hidden_layers": layers, "vocab_size": tokens}
    config |= {"hidden_size": width, "intermediate_size": 2 * width, "tie_word_embeddings": False}
    config |= {"num_attention_heads": width // 64, "num_key_value_heads": width // 256}
    (tmp_path / "config.json").write_text(json.dumps(config))
    estimate = bw.estimate_memory(tmp_path / "config.json", "q8_0", context=1024, browser=True)
    assert estimate.total == pytest.approx(heap, rel=0.2)


SIX = [2, 5, 8, 10, 12, 14]


@pytest.mark.parametrize(
    ("settings", "mebibytes"),
    [
        ({}, 1024),
        ({"full_attn_idxs": SIX}, 384),
        ({"layer_types": ["full_attention" if n in SIX else "conv" for n in range(16)]}, 384),
        ({"head_dim": 128}, 2048),
        ({"num_key_value_heads": None, "multi_query": True}, 128),
        ({"model_type": "gemma2", "sliding_window": 512}, 512 + 16),
        ({"model_type": "mistral", "sliding_window": 512}, 1024),
        ({"kv_lora_rank": 512, "qk_rope_head_dim": 64}, 576),
        ({"architectures": ["BertForMaskedLM"]}, 0),
    ],
)
def test_caches_follow_the_config(tmp_path, settings, mebibytes):
    config = {"model_type": "toy", "num_hidden_layers": 16, "hidden_size": 2048}
    config |= {"num_attention_heads": 32, "num_key_value_heads": 8} | settings
    for number, written in enumerate([config, {"text_config": config}]):
        folder = save_model(tmp_path / str(number), toy_tensors(), written)
        assert bw.estimate_memory(folder, context=32768).kv_cache == mebibytes * MIB
    assert bw.estimate_memory(folder, context=32768, batch=3).kv_cache == 3 * mebibytes * MIB


def test_a_gguf_may_give_each_layer_its_own_key_heads(tmp_path):
    def add_keys(writer):
        writer.add_block_count(16)
        writer.add_embedding_length(1024)
        writer.add_head_count(32)
        writer.add_head_count_kv([8 * (layer in SIX) for layer in range(16)])
        writer.add_key_length(64)
        writer.add_value_length(64)

    path = write_gguf(tmp_path / "m.gguf", {"token_embd.weight": random(4, 32)}, "lfm2", add_keys)
    assert bw.estimate_memory(path, context=32768).kv_cache == 384 * MIB


def test_what_a_model_does_not_say_is_unknown(tmp_path, capsys):
    folder = save_model(tmp_path, toy_tensors())
    result = json.loads(run_command(capsys, "estimate", folder, "--json")[1])
    assert (result["activations"], result["basis"]["kv_cache"]) == (None, "unknown")
    assert "at least" in run_command(capsys, "estimate", folder)[1]


def test_full_fine_tuning_holds_what_torch_does(llama):
    torch = require_module("torch")
    model = tiny.load_network(llama, dtype=torch.float32).train()
    own = {parameter.untyped_storage().data_ptr() for parameter in model.parameters()}
    saved = {}

    def note(tensor):
        storage = tensor.untyped_storage()
        saved[storage.data_ptr()] = storage.nbytes() * (storage.data_ptr() not in own)
        return tensor

    ids = torch.arange(256).view(2, 128)
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        output = model(ids, labels=ids, use_cache=False)
    output.loss.backward()
    optimizer = torch.optim.AdamW(model.parameters())
    optimizer.step()
    moments = [t for state in optimizer.state.values() for t in state.values() if t.ndim]

    ours = bw.estimate_memory(
        llama, training="full", batch=2, context=128, gradient_checkpointing=False
    )
    assert ours.weights == sum(parameter.nbytes for parameter in model.parameters())
    assert ours.gradients == sum(parameter.grad.nbytes for parameter in model.parameters())
    assert ours.optimizer == sum(moment.nbytes for moment in moments)
    # The logits and their gradient are alive too, though autograd does not save them.
    peak = sum(saved.values()) + 2 * output.logits.nbytes
    assert ours.activations == pytest.approx(peak, rel=0.1)
    recomputed = bw.estimate_memory(llama, training="full", batch=2, context=128)
    assert recomputed.activations < 0.6 * ours.activations


def test_adapters_come_from_real_shapes(llama):
    lora = bw.estimate_memory(llama, training="lora", rank=4, targets=["q_proj", "v_proj"])
    trained = 4 * 4 * ((64 + 64) + (64 + 32))
    assert (lora.gradients, lora.optimizer) == (4 * trained, 8 * trained)
    stored = bw.inspect(llama).checkpoint
    assert lora.weights == stored.nbytes + 4 * trained
    qlora = bw.estimate_memory(llama, training="qlora", rank=4, targets=["q_proj", "v_proj"])
    layers = [tensor for tensor in stored.tensors.values() if tensor.role == "linear"]
    saving = sum(t.nbytes - bw.Format.parse("nf4-dq").nbytes(t.shape) for t in layers)
    assert qlora.weights == lora.weights - saving


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["-f", "q9"], "unknown format"),
        (["--cache-type", "q4_k"], "a KV cache is one of"),
        (["--train", "prefix"], "full, lora, qlora"),
        (["--train", "full", "-f", "q4_0"], "cannot be trained"),
        (["--train", "lora", "--targets", "proj"], "no layer is named 'proj'"),
    ],
)
def test_bad_options_are_named(llama, capsys, options, cause):
    assert cause in error_line(capsys, "estimate", llama, *options)


def test_estimate_imports_nothing_slow(llama, capsys):
    assert "KV cache" in run_command(capsys, "estimate", llama, "-fq4_0")[1]
    imports = packages_imported("-m", "bitwright", "estimate", llama, "-fq4_0")
    assert not imports & {"numba", "torch", "scipy", "huggingface_hub"}


def test_fine_tuning_a_lone_vector(tmp_path):
    np.save(tmp_path / "v.npy", np.ones(100, np.float32))
    assert bw.estimate_memory(tmp_path / "v.npy", training="full").gradients == 400

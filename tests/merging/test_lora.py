import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import bitwright as bw
from bitwright.merging.adapter import write_adapter
from tests import tiny
from tests.arrays import assert_identical, random
from tests.peers import require_module
from tests.processes import error_line, run_command
from tests.toy_models import save_model, toy_tensors

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

PATTERNS = {
    "rank_pattern": {"layers.1.self_attn.q_proj": 2, r"^model\.layers\.0.*down_proj": 7},
    "alpha_pattern": {"v_proj": 3, "[a-z]_proj": 20},
}
TIED = {"tie_word_embeddings": True}
GPT2 = {"model_type": "gpt2"}
BOTH_ENDS = ["embed_tokens", "lm_head"]
FEATURES = {
    "plain": ({}, {}),
    "bfloat16": ({"dtype": "bfloat16"}, {}),
    "float16 DoRA": ({"dtype": "float16"}, {"use_dora": True}),
    "patterns": ({}, PATTERNS),
    "rsLoRA": ({}, {"use_rslora": True, **PATTERNS}),
    "DoRA": ({}, {"use_dora": True}),
    "Conv1D": (GPT2, {}),
    "Conv1D DoRA": (GPT2, {"use_dora": True, "target_modules": ["c_proj", "c_attn", "wte"]}),
    "embeddings": ({}, {"target_modules": BOTH_ENDS}),
    "embeddings DoRA": ({}, {"target_modules": BOTH_ENDS, "use_dora": True}),
    "tied embeddings": (TIED, {"target_modules": BOTH_ENDS}),
    "saved modules": ({}, {"modules_to_save": ["lm_head", "norm"]}),
    "saved tied head": (TIED, {"modules_to_save": ["lm_head"]}),
    "saved tied embedding": (GPT2, {"modules_to_save": ["wte"]}),
    "saved and kept tied": (TIED, {"modules_to_save": BOTH_ENDS, "ensure_weight_tying": True}),
    "biases": (GPT2, {"bias": "all", "lora_bias": True}),
}


def train(network, folder, **settings):
    """Save an adapter whose every tensor has moved, and return peft's model."""
    torch, peft = require_module("torch"), require_module("peft")
    torch.manual_seed(0)
    settings = {"r": 4, "lora_alpha": 6, "target_modules": "all-linear"} | settings
    tuned = peft.get_peft_model(network, peft.LoraConfig(**settings))
    for parameter in tuned.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn_like(parameter)
    tuned.save_pretrained(folder)
    return tuned


def assert_same_weights(actual, expected):
    torch = require_module("torch")
    step = torch.finfo(expected.dtype).eps
    torch.testing.assert_close(
        actual.state_dict(), expected.state_dict(), rtol=2 * step, atol=max(step / 16, 1e-6)
    )


@pytest.mark.parametrize("feature", FEATURES)
def test_it_equals_merge_and_unload(capsys, tmp_path, feature):
    model, settings = FEATURES[feature]
    base, adapter, out = tiny.save_model(tmp_path / "m", **model), tmp_path / "a", tmp_path / "out"
    expected = train(tiny.load_network(base), adapter, **settings).merge_and_unload()
    assert run_command(capsys, "merge", base, "--lora", adapter, "-o", out)[0] == 0
    actual = tiny.load_network(out)
    assert actual.config.tie_word_embeddings == expected.config.tie_word_embeddings
    assert_same_weights(actual, expected)


def test_a_tied_adapter_is_added_once(tmp_path):
    torch, base = require_module("torch"), tiny.save_model(tmp_path / "m", **TIED)
    settings = {"target_modules": BOTH_ENDS, "ensure_weight_tying": True}
    tuned, ids = train(tiny.load_network(base), tmp_path / "a", **settings), torch.arange(9)[None]
    bw.compress(bw.apply_lora(base, tmp_path / "a"), tmp_path / "out", "f32")
    actual = tiny.load_network(tmp_path / "out")(ids).logits
    torch.testing.assert_close(actual, tuned(ids).logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize("model", [{}, TIED])
def test_added_tokens_come_with_their_tokenizer(tmp_path, model):
    base = tiny.save_model(tmp_path / "m", **model)
    network = tiny.load_network(base)
    network.resize_token_embeddings(650, mean_resizing=False)
    expected = train(network, tmp_path / "a").merge_and_unload()
    (tmp_path / "a" / "chat_template.jinja").write_text("tuned")
    bw.compress(bw.apply_lora(base, tmp_path / "a"), tmp_path / "out", "f32")
    assert_same_weights(tiny.load_network(tmp_path / "out"), expected)
    assert (tmp_path / "out" / "chat_template.jinja").read_text() == "tuned"
    assert (tmp_path / "out" / "tokenizer.json").exists()


@pytest.mark.parametrize("command", ["inspect", "estimate", "budget"])
def test_sizes_count_a_head_that_the_adapter_unties(capsys, tmp_path, command):
    base = tiny.save_model(tmp_path / "m", **TIED)
    train(tiny.load_network(base), tmp_path / "a", modules_to_save=["lm_head"])
    bw.compress(bw.apply_lora(base, tmp_path / "a"), tmp_path / "out", "f32")

    def numbers(*arguments):
        found = []
        json.loads(run_command(capsys, command, *arguments, "--json")[1], parse_int=found.append)
        return sorted(map(int, found))

    adapted = numbers(base, "--lora", tmp_path / "a")
    assert adapted != numbers(base)
    assert adapted == pytest.approx(numbers(tmp_path / "out"), rel=1e-3)  # Names differ in length.


@pytest.mark.parametrize("use_dora", [False, True])
def test_convolutions(tmp_path, use_dora):
    torch = require_module("torch")
    network = torch.nn.Sequential(torch.nn.Conv2d(5, 6, 3))
    base = save_model(tmp_path / "m", {n: t.numpy() for n, t in network.state_dict().items()})
    expected = train(network, tmp_path / "a", target_modules=["0"], use_dora=use_dora)
    actual = bw.load(bw.apply_lora(base, tmp_path / "a"))["0.weight"]
    np.testing.assert_allclose(actual, expected.merge_and_unload()[0].weight.detach(), atol=1e-6)


UP = "model.layers.1.up_proj"


def save_adapter(folder, tensors=(), **settings):
    folder.mkdir()
    config = {"peft_type": "LORA", "r": 3, "lora_alpha": 6} | settings
    (folder / "adapter_config.json").write_text(json.dumps(config), "utf-8-sig")
    tensors = {f"{UP}.lora_A.weight": random(3, 64), f"{UP}.lora_B.weight": random(96, 3)} | dict(
        tensors
    )
    named = {f"base_model.model.{name}": t for name, t in tensors.items() if t is not None}
    save_file(named, folder / "adapter_model.safetensors")
    return folder


@pytest.mark.parametrize("shape", [(96, 64), (300, 1111), (2, 300_001)])
def test_adapters_stack_on_a_file_whose_names_lack_the_prefix(tmp_path, shape):
    weights, a, b = random(*shape), random(3, shape[1]), random(shape[0], 3)
    base = save_model(tmp_path / "m", {"layers.1.up_proj.weight": weights})
    adapter = save_adapter(tmp_path / "a", {f"{UP}.lora_A.weight": a, f"{UP}.lora_B.weight": b})
    (adapted,) = bw.load(bw.apply_lora(base, adapter, adapter)).values()
    np.testing.assert_allclose(adapted, weights + 4 * b @ a, atol=2e-5)


def test_the_commands_take_an_adapter(capsys, tmp_path):
    base, adapter = save_model(tmp_path / "m", toy_tensors()), save_adapter(tmp_path / "a")
    expected = bw.quantize(bw.load(bw.apply_lora(base, adapter))[f"{UP}.weight"], "q8_0", "mse")
    out = tmp_path / "q.safetensors"
    assert run_command(capsys, "quantize", base, "--lora", adapter, "-o", out, "-f", "q8_0")[0] == 0
    assert_identical(bw.load(out)[f"{UP}.weight"].data, expected.data)
    pruning = "prune", base, "--lora", adapter, "-o", tmp_path / "p", "--sparsity", 0.5
    assert run_command(capsys, *pruning)[0] == 0
    whole = bw.load(bw.apply_lora(base, adapter))[f"{UP}.weight"]
    pruned = bw.load(tmp_path / "p")[f"{UP}.weight"]
    assert (pruned == whole).mean() == pytest.approx(0.5, abs=0.01)
    plain, adapted = (
        run_command(capsys, "analyze", base, "-f", "q8_0", "--json", *more)[1]
        for more in ((), ("--lora", adapter))
    )
    assert json.loads(plain)["results"][0]["mse"] < json.loads(adapted)["results"][0]["mse"]
    message = error_line(capsys, "inspect", base, "--lora", base)
    assert message == f"{base}: is no PEFT adapter: it has no adapter_config.json"


@pytest.mark.parametrize(
    ("tensors", "settings", "message"),
    [
        ({}, {"peft_type": "IA3"}, "only LORA"),
        ({}, {"trainable_token_indices": [1]}, "uses trainable_token_indices"),
        ({}, {"use_something_new": True}, "uses use_something_new"),
        ({}, {"init_lora_weights": "pissa"}, "init_lora_weights='pissa'"),
        ({}, {"fan_in_fan_out": True}, "no known Conv1D"),
        ({}, {"use_dora": True}, "lora_magnitude_vector"),
        ({}, {"r": 4}, "rank is set to 4"),
        ({}, {"lora_alpha": "8"}, "must be a number"),
        ({}, {"rank_pattern": {"(": 2}}, "rank_pattern is invalid"),
        ({f"{UP}.lora_B.weight": None}, {}, "needs both"),
        ({f"{UP}.lora_B.weight": random(95, 3)}, {}, r"shape \(95, 64\), but"),
        ({f"{UP}.lora_E": random(3, 1)}, {}, "lora_E matches no tensor"),
        ({"score.weight": random(2, 64)}, {}, "score.weight matches no tensor"),
        ({"model.norm.weight": random(63)}, {}, r"shape \(63,\), but"),
        ({f"{UP}.lora_B.weight": np.full((96, 3), np.nan)}, {}, "lora_B.weight has NaN"),
        ({}, {"lora_alpha": 1e7}, "overflows float16"),
    ],
)
def test_refusals(tmp_path, tensors, settings, message):
    base = save_model(tmp_path / "m", toy_tensors(dtype=np.float16))
    adapter = save_adapter(tmp_path / "a", tensors, **settings)
    with pytest.raises(bw.BitwrightError, match=message):
        dict(bw.load(bw.apply_lora(base, adapter)))


def test_an_adapters_whole_tokenizer_leaves_none_of_the_bases_files(tmp_path):
    base, adapter = save_model(tmp_path / "m", toy_tensors(), {"model_type": "toy"}), tmp_path / "a"
    adapter.mkdir()
    write_adapter(adapter, {"model.layers.0.up_proj": (random(96, 2), random(2, 64))})
    for name in "tokenizer.json", "chat_template.jinja", "generation_config.json":
        (base / name).write_text("{}")
    (adapter / "tokenizer.model").write_text("tuned")
    (adapter / "tokenizer_config.json").write_text('{"chat_template": "tuned"}')
    bw.compress(bw.apply_lora(base, adapter), tmp_path / "out", "f32")
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        "config.json", "generation_config.json", "model.safetensors", "tokenizer.model",
        "tokenizer_config.json",
    }  # fmt: skip

"""Small models, tokenizers and GGUF files, and llama.cpp's programs to run them in."""

import functools
import inspect
import json
import subprocess
import textwrap

import gguf
import numpy as np

from tests.peers import require_module, require_program

MIXED_TEXT = (
    "The café's naïve résumé, Ärger and ÉCOLE: I'LL pay $1234567.89 on 2024-01-05, won't I?\n"
    "def wrap(text, width=70):\n\tif x<=10 and y!=2**31:\n        return [a/b for a in c]  # ok\n"
    "\n\n你好，世界。日本語のテキスト 한국어 Привет مرحبا ½ ٣ 🙂👩‍👩‍👧🇫🇷   three spaces\r\n"
    "camelCaseWord HTTPServer https://example.org/a/b?c=1 ... end  "
)


def training_lines():
    return [*inspect.getsource(textwrap).splitlines(keepends=True), *[MIXED_TEXT] * 5]


def run(program, *arguments):
    command = [require_program(program), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    return done


def log_through(marker, program, *arguments):
    """llama.cpp logs from a thread that it does not wait for, so a busy machine can cut it."""
    for _ in range(10):
        done = run(program, *arguments)
        if marker in done.stdout + done.stderr:
            return done.stdout + done.stderr
    raise AssertionError(f"{program} never logged {marker!r}")


def llama_tokens(model, text):
    prompt = model.with_suffix(".txt")
    prompt.write_bytes(text.encode())
    done = run("llama-tokenize", "-m", model, "-f", prompt, "--ids", "--no-escape", "--log-disable")
    return json.loads(done.stdout)


def llama_logits(model, text, context=256):
    """The tokens of `text`, and the logits after the last of them."""
    folder = model.parent / "logits"
    exact = ["-fa", "off", "-ctk", "f32", "-ctv", "f32", "-t", 1, "-c", context, "--no-warmup"]
    saving = ["--save-logits", "--logits-output-dir", folder]
    run("llama-debug", "-m", model, "-p", text, *exact, *saving)
    stem = folder / f"llamacpp-{model.stem}"
    return np.fromfile(f"{stem}-tokens.bin", np.int32), np.fromfile(f"{stem}.bin", np.float32)


def train_bpe(pre_tokenizer=None, size=600, **options):
    tokenizers = require_module("tokenizers")
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(**options))
    # Trained without splitting, so that only the right pre-tokenizer gives the right tokens.
    tokenizer.pre_tokenizer = byte_level(add_prefix_space=False, use_regex=False)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=["<|endoftext|>", "<s>", "</s>"],
        initial_alphabet=byte_level.alphabet(),
        max_token_length=8,
        show_progress=False,
    )
    tokenizer.train_from_iterator(training_lines(), trainer)
    tokenizer.pre_tokenizer = pre_tokenizer or byte_level(add_prefix_space=False)
    return tokenizer


@functools.cache
def _default_tokenizer():
    return train_bpe().to_str()


def save_model(folder, model_type="llama", dtype="float32", **settings):
    """A random model whose every tensor, biases and norms included, affects its logits."""
    torch, transformers = require_module("torch"), require_module("transformers")
    sizes = {"hidden_size": 64, "num_attention_heads": 4, "num_hidden_layers": 2}
    sizes |= {"vocab_size": 640, "max_position_embeddings": 256}
    sizes |= {"bos_token_id": 1, "eos_token_id": 2}
    if model_type != "gpt2":
        sizes |= {"intermediate_size": 96, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(model_type, **(sizes | settings))
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    generator = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        is_gain = parameter.ndim == 1 and name.endswith("weight")
        parameter.data.normal_(float(is_gain), 1.4 / config.hidden_size**0.5, generator=generator)
    model.to(getattr(torch, dtype)).save_pretrained(folder)
    (folder / "tokenizer.json").write_text(_default_tokenizer(), encoding="utf-8")
    return folder


def edit_json(path, without=(), **changes):
    values = json.loads(path.read_bytes()) if path.exists() else {}
    path.write_text(json.dumps({k: v for k, v in values.items() if k not in without} | changes))


def write_gguf(path, tensors, architecture="llama", add_keys=None, **options):
    """Written by the gguf package. A tensor is an array, or its bytes and their type."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    if add_keys:
        add_keys(writer)
    for name, tensor in tensors.items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_skeleton(
    path, architecture="llama", layers=17, key_heads=8, experts=0, columns=256, tied=False
):
    """Enough of a model for llama-quantize, which looks at names, shapes and a few keys."""

    def add_keys(writer):
        writer.add_block_count(layers)
        writer.add_context_length(64)
        writer.add_embedding_length(256)
        writer.add_feed_forward_length(256)
        writer.add_head_count(8)
        writer.add_head_count_kv(key_heads)
        writer.add_layer_norm_eps(1e-5)
        writer.add_layer_norm_rms_eps(1e-5)
        if experts:
            writer.add_expert_count(experts)
            writer.add_expert_used_count(2)

    attention = ["qkv"] if architecture in ("falcon", "gpt2") else ["q", "k", "v"]
    block = {f"attn_{x}": (2,) for x in [*attention, "output"]} | {"attn_norm": ()}
    if experts:
        block |= {f"ffn_{x}_exps": (experts, 2) for x in ("up", "down")} | {"ffn_gate_inp": (2,)}
    else:
        block |= {"ffn_up": (2,), "ffn_down": (2,)}
    rows = {"token_embd": (4,)} | ({} if tied else {"output": (4,)})
    rows |= {"position_embd": (4,)} if architecture == "gpt2" else {}
    rows |= {f"blk.{i}.{name}": shape for i in range(layers) for name, shape in block.items()}
    random = np.random.default_rng(0)
    tensors = {
        f"{name}.weight": random.standard_normal((*shape, columns), np.float32)
        for name, shape in rows.items()
    }
    return write_gguf(path, tensors, architecture, add_keys)

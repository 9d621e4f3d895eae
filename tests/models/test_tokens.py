import gzip
import json
from types import SimpleNamespace

import numpy as np
import pytest

import bitwright as bw
from tests import tiny
from tests.peers import require_module
from tests.toy_models import cached_snapshot

torch = require_module("torch")
require_module("transformers")

from bitwright.checkpoints.opening import open_checkpoint  # noqa: E402
from bitwright.models import openings, sampling, texts  # noqa: E402
from bitwright.models.streamed import StreamedModel  # noqa: E402
from bitwright.models.tokens import calibration_batches, settle  # noqa: E402

CHAT_TEMPLATE = "{% for m in messages %}[{{m.role}}]{{m.content}}.{% endfor %}"


@pytest.fixture
def model(llama):
    return StreamedModel(open_checkpoint(llama), exact=True)


def ids_of(model, dataset, count=5, length=32, **fields):
    config = bw.CalibrationConfig(count, length, dataset, **fields)
    return torch.cat(calibration_batches(model, config))


def test_count_length_batches_and_seed_are_honoured(model, text):
    batches = calibration_batches(model, bw.CalibrationConfig(5, 32, text, batch_size=2))
    assert [batch.shape for batch in batches] == [(2, 32), (2, 32), (1, 32)]
    assert torch.equal(torch.cat(batches), ids_of(model, text))
    assert not torch.equal(ids_of(model, text), ids_of(model, text, seed=1))
    assert str(batches[0][0].tolist())[1:-1] in str(model.tokenizer.encode(text.read_text()))


def test_a_length_past_the_context_is_cut_and_reported(model):
    config, notes = settle(model, bw.CalibrationConfig())
    assert config.sequence_length == 256
    assert notes == ["sequences of 2048 were cut to the context of 256"]


def test_bom_and_crlf_change_nothing(model, text, tmp_path):
    saved = tmp_path / "windows.txt"
    saved.write_text(text.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert torch.equal(ids_of(model, saved), ids_of(model, text))


def test_c4_is_read_from_the_hub_cache_as_json_lines(model, text, tmp_path, monkeypatch):
    lines = "".join(
        json.dumps({"text": t, "url": ""}) + "\n" for t in text.read_text().split("def")
    )
    shard = cached_snapshot(tmp_path, "datasets--allenai--c4") / texts.C4_FILE
    shard.parent.mkdir(parents=True)
    shard.write_bytes(gzip.compress(lines.encode()))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    (tmp_path / "same.jsonl").write_text(lines)
    assert torch.equal(ids_of(model, "c4"), ids_of(model, tmp_path / "same.jsonl"))
    shard.unlink()
    with pytest.raises(bw.BitwrightError, match="did not supply allenai/c4"):
        ids_of(model, "c4")


def test_chats_use_the_template(model, tmp_path):
    model.tokenizer.chat_template = CHAT_TEMPLATE
    path = tmp_path / "chat.jsonl"
    path.write_text(json.dumps({"messages": [{"role": "user", "content": "hello"}]}))
    tokens = texts.read_tokens(path, model.tokenizer, 99)
    assert tokens.tolist() == model.tokenizer.encode("[user]hello.")
    assert openings.opening(2, model.tokenizer) == ("[user]Explain", True)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", b"too short", r"has \d tokens, and 5 × 32 = 160 are needed"),
        ("a.txt", b"", "has 0 tokens"),
        ("a.txt", "é".encode("latin-1") * 9, "UTF-8"),
        ("a.txt", "text".encode("utf-16-le"), "UTF-8"),
        ("a.jsonl", b'{"text": "a"}\n{"text": \n', "line 2 is not one JSON value"),
        ("a.jsonl", b'{"body": "a"}\n', 'line 1: needs a "text"'),
        ("a.jsonl.gz", b"not gzip", "not readable"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(model, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(bw.BitwrightError, match=f"{name}: .*{cause}"):
        ids_of(model, tmp_path / name)


def test_token_ids_are_used_as_given(model):
    ids = np.arange(160).reshape(5, 32)
    assert np.array_equal(ids_of(model, ids), ids)
    with pytest.raises(bw.BitwrightError, match="token 640 is outside"):
        ids_of(model, ids + 500)


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_samples_follow_the_models_own_probabilities(request, monkeypatch, name):
    monkeypatch.setattr("bitwright.models.streamed._has_bfloat16", lambda _: False)
    folder = request.getfixturevalue(name)
    model = StreamedModel(open_checkpoint(folder))
    prompts = np.full((3, 24), -1)
    prompts[:, 0], prompts[0, 1:4] = 7, 9
    luck = np.random.default_rng(0).random(prompts.shape)
    with model.loaded(model.network.modules()):
        ids = sampling._complete(model, prompts, np.zeros(3, bool), luck, lambda _: None)
    assert np.array_equal(ids[prompts >= 0], prompts[prompts >= 0])
    whole = tiny.load_network(folder)
    totals = whole(torch.tensor(ids)).logits.softmax(-1).cumsum(-1).detach().numpy()
    expected = (totals[:, :-1] < luck[:, 1:, None]).sum(-1)
    assert np.array_equal(ids[:, 4:], expected[:, 3:])


def test_a_chat_model_ends_turns_only_in_chats(model):
    def special_tokens_by_row():
        ids = ids_of(model, "self", count=40, length=256)[:, 1:]
        return np.isin(ids, [0, 1, 2]).sum(axis=1).reshape(8, 5).sum(axis=0)

    assert special_tokens_by_row()[[0, 1, 3, 4]].sum() > 0
    model.tokenizer.chat_template = CHAT_TEMPLATE
    assert np.flatnonzero(special_tokens_by_row()).tolist() == [2]


def test_samples_are_cached_and_need_memory_only_once(model, sample_cache, monkeypatch):
    first = ids_of(model, "self")
    (cached,) = sample_cache.iterdir()
    cached.write_bytes(cached.read_bytes()[:200])
    assert torch.equal(ids_of(model, "self"), first)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=1000))
    assert torch.equal(ids_of(model, "self"), first)
    with pytest.raises(bw.BitwrightError, match=r"holds the whole model.*give a text"):
        ids_of(model, "self", seed=1)

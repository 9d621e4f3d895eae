import shutil

import huggingface_hub.constants
import pytest
from huggingface_hub.utils import filter_repo_objects

import bitwright as bw
from bitwright.checkpoints.hub import Reference, fetch_folder, locate
from tests.gguf_files import write_skeleton
from tests.toy_models import COMMIT, cached_snapshot, save_model, toy_tensors


@pytest.fixture
def requests(tmp_path, monkeypatch):
    """A private cache, with every call that would go online recorded and refused."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    download, online = huggingface_hub.snapshot_download, []

    def cache_only(repository, *, local_files_only, **options):
        if not local_files_only:
            online.append(repository)
            raise ConnectionError("no network\nand more detail")
        return download(repository, local_files_only=True, **options)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", cache_only)
    return online


@pytest.fixture
def snapshot(tmp_path):
    folder = cached_snapshot(tmp_path, "models--toy--model")
    save_model(folder, toy_tensors(), {"model_type": "toy"}, shards=2)
    (folder / "tokenizer.json").write_text("{}")
    return folder


def test_a_cached_model_costs_no_request(requests, snapshot):
    assert locate("toy/model") == locate(f"toy/model@{COMMIT}") == snapshot
    assert requests == []


@pytest.mark.parametrize("absent", ["tokenizer.json", "model-00001-of-00002.safetensors"])
def test_a_partly_cached_model_is_fetched(requests, snapshot, absent):
    (snapshot / absent).unlink()
    with pytest.raises(bw.CheckpointError, match=r"^toy/model: no such file.*\(no network\)$"):
        locate("toy/model")
    assert requests == ["toy/model"]


@pytest.mark.parametrize(
    "path", ["out/m.safetensors", "m.gguf", "./model", "/no/model", "a/b/c", "", "~no-such-user/m"]
)
def test_a_mistyped_path_is_not_sent_to_the_hub(requests, path):
    with pytest.raises(FileNotFoundError):
        locate(path)
    assert requests == []


@pytest.fixture
def gguf_repository(tmp_path, requests, snapshot, monkeypatch):
    """A split GGUF in a subfolder of toy/model. Each download is recorded in `requests`."""
    remote = tmp_path / "remote"
    source = write_skeleton(tmp_path / "whole.gguf", layers=1)
    bw.compress(source, remote / "f32/m.gguf", "f32", split_max_tensors=5)
    download = huggingface_hub.hf_hub_download

    def from_folder(repository, name, *, local_files_only, **options):
        if not local_files_only:
            requests.append(name)
            (snapshot / name).parent.mkdir(exist_ok=True)
            shutil.copy(remote / name, snapshot / name)
        return download(repository, name, local_files_only=True, **options)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", from_folder)
    return source


@pytest.mark.parametrize("revision", ["", f"@{COMMIT}"])
def test_any_part_of_a_gguf_fetches_all_parts_once(requests, gguf_repository, revision):
    name = f"toy/model{revision}/f32/m-00002-of-00002.gguf"
    assert bw.inspect(name).to_dict()["name"] == name
    assert list(bw.load(name)) == list(bw.load(gguf_repository))
    assert requests == ["f32/m-00001-of-00002.gguf", "f32/m-00002-of-00002.gguf"]


def test_a_missing_gguf_is_named(gguf_repository):
    with pytest.raises(bw.CheckpointError, match=r"^toy/model/other.gguf: no such file"):
        bw.load("toy/model/other.gguf")


def test_a_repository_of_ggufs_asks_for_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: tmp_path)
    with pytest.raises(bw.CheckpointError, match=r"as in toy/ggufs/FILE\.gguf"):
        bw.load("toy/ggufs")


@pytest.mark.parametrize("name", ["modèle", "a--b/c"])
def test_a_name_that_no_repository_can_have(requests, name):
    """The hub's client refuses it before any request."""
    with pytest.raises(bw.CheckpointError, match="no such file or folder"):
        bw.estimate_memory(name)


def test_arrays_are_not_a_model():
    with pytest.raises(bw.CheckpointError, match="not a dict"):
        bw.inspect(toy_tensors())


def test_templates_are_fetched_from_their_subfolder_but_weights_are_not(snapshot, monkeypatch):
    wanted = ["additional_chat_templates/tools.jinja", "weights.safetensors"]
    fetched = []

    def download(_, allow_patterns, ignore_patterns, **__):
        patterns = {"allow_patterns": allow_patterns, "ignore_patterns": ignore_patterns}
        fetched.extend(
            filter_repo_objects([*wanted, "onnx/m.safetensors", "a/vocab.txt"], **patterns)
        )
        return snapshot

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    fetch_folder(Reference("toy/model", None, None), ["*.safetensors"])
    assert fetched == wanted

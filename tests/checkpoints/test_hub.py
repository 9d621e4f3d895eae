import huggingface_hub
import pytest

import bitwright as bw
from bitwright.checkpoints.hub import locate
from tests.toy_models import save_model, toy_tensors

COMMIT = "0" * 40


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
    repository = tmp_path / "models--toy--model"
    folder = repository / "snapshots" / COMMIT
    save_model(folder, toy_tensors(), {"model_type": "toy"}, shards=2)
    (folder / "tokenizer.json").write_text("{}")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(COMMIT)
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
    "path", ["out/m.safetensors", "m.gguf", "./model", "/no/model", "a/b/c", ""]
)
def test_a_mistyped_path_is_not_sent_to_the_hub(requests, path):
    with pytest.raises(FileNotFoundError):
        locate(path)
    assert requests == []

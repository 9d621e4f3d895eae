import pytest

from tests import tiny


@pytest.fixture(autouse=True)
def sample_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "bitwright"


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("llama"), tie_word_embeddings=False)


@pytest.fixture(scope="session")
def gpt2(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("gpt2"), "gpt2")


@pytest.fixture(scope="session")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "text.txt"
    path.write_text("".join(tiny.training_lines()).replace("\r", ""), encoding="utf-8")
    return path

import pytest

from tests import tiny


@pytest.fixture(autouse=True)
def sample_cache(sample_cache):
    return sample_cache


@pytest.fixture(scope="session")
def gpt2(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("gpt2"), "gpt2")


@pytest.fixture(scope="session")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "text.txt"
    path.write_text("".join(tiny.training_lines()).replace("\r", ""), encoding="utf-8")
    return path

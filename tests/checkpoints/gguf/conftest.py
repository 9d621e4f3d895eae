import shutil

import pytest

from tests import tiny


@pytest.fixture(scope="session")
def _saved_llama(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("llama"))


@pytest.fixture
def llama(_saved_llama, tmp_path):
    """A small Llama's folder, which the test may change."""
    return shutil.copytree(_saved_llama, tmp_path / "model")

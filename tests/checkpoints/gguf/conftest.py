import shutil

import pytest


@pytest.fixture
def llama(llama, tmp_path):
    """A copy, which the test may change."""
    return shutil.copytree(llama, tmp_path / "model")

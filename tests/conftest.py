import os

import pytest
from numba.misc.appdirs import user_cache_dir

import bitwright as bw
from tests import tiny
from tests.toy_models import save_model, toy_tensors


@pytest.fixture(autouse=True)
def _default_threads():
    """`bw.set_threads` and a command's `--threads` would outlast the test."""
    yield
    bw.set_threads(None)


@pytest.fixture
def sample_cache(tmp_path, monkeypatch):
    """An empty cache of calibration samples. Kernels stay where other processes look for them."""
    kernels = os.environ.get("NUMBA_CACHE_DIR") or user_cache_dir("bitwright", False)
    monkeypatch.setenv("NUMBA_CACHE_DIR", kernels)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "bitwright"


@pytest.fixture
def source(tmp_path):
    return save_model(tmp_path / "m", toy_tensors(), {"model_type": "toy"})


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.safetensors"


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    """Tests must not change it."""
    return tiny.save_model(tmp_path_factory.mktemp("llama"))

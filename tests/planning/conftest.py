import pytest

import bitwright as bw
from tests import tiny


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    """Only its down projections have rows that divide into K blocks. Tests must not change it."""
    sizes = {"intermediate_size": 256, "num_attention_heads": 2, "num_key_value_heads": 1}
    folder = tmp_path_factory.mktemp("planned") / "llama"
    return tiny.save_model(folder, dtype="bfloat16", num_hidden_layers=4, **sizes)


@pytest.fixture(scope="session")
def llama_gguf(llama):
    return bw.compress(llama, llama.parent / "llama.gguf", "q8_0").paths[0]

from functools import partial

import numpy as np
import pytest

import bitwright as bw
from tests import tiny
from tests.peers import require_module

torch = require_module("torch")
require_module("transformers")

from bitwright.checkpoints.opening import open_checkpoint  # noqa: E402
from bitwright.models.streamed import StreamedModel  # noqa: E402
from bitwright.models.structure import stages_of  # noqa: E402

# Each with its layers per stage, and how many of those add to the residual stream.
ARCHITECTURES = [
    ("llama", {}, [3, 1, 2, 1], 2),
    ("gpt2", {}, [1, 1, 1, 1], 2),
    ("qwen3", {"head_dim": 8}, [3, 1, 2, 1], 2),
    ("mistral", {"sliding_window": 16}, [3, 1, 2, 1], 2),
    ("phi3", {"pad_token_id": 0}, [1, 1, 1, 1], 2),
    ("gemma2", {"head_dim": 16, "sliding_window": 16}, [3, 1, 2, 1], 0),
    ("gpt_neox", {}, [1, 1, 1, 1], 0),
    ("opt", {"ffn_dim": 96, "word_embed_proj_dim": 64}, [3, 1, 1, 1], 0),
    ("bloom", {}, [1, 1, 1, 1], 0),
]


@pytest.mark.parametrize(("kind", "settings", "sizes", "adding"), ARCHITECTURES)
def test_block_by_block_equals_the_whole_model(tmp_path, kind, settings, sizes, adding):
    folder = tiny.save_model(tmp_path / "model", kind, **settings)
    ids = torch.from_numpy(np.random.default_rng(0).integers(3, 600, (2, 150)))
    whole = tiny.load_network(folder, attn_implementation="eager")
    expected = whole(ids).logits.detach()
    for exact, tolerance in (True, 1e-5), (False, 0.05):
        model = StreamedModel(open_checkpoint(folder), exact=exact)
        with model.loaded(model.ends):
            hidden = model.embed(ids)
        for index, block in enumerate(model.blocks):
            with model.loaded(block.modules()):
                stages = stages_of(block, partial(model.run_block, index), hidden)
                hidden = model.run_block(index, hidden)
            assert all(parameter.is_meta for parameter in model.network.parameters())
        with model.loaded(model.ends):
            assert (model.logits(hidden) - expected).norm() < tolerance * expected.norm()
        assert [len(stage.layers) for stage in stages] == sizes
        assert sum(stage.adds_to_stream for stage in stages) == adding

    report = bw.compress(folder, tmp_path / "q.safetensors", "q4_0", calibrate=ids)
    assert sum(tensor.output_error is not None for tensor in report.tensors) == 2 * sum(sizes) + 1


def test_what_cannot_run_is_refused(tmp_path, llama):
    with pytest.raises(bw.BitwrightError, match="no device 'abacus'"):
        StreamedModel(open_checkpoint(llama), "abacus")
    bw.compress(llama, tmp_path / "f.gguf", "f16")
    with pytest.raises(bw.CheckpointError, match="needs its transformers checkpoint"):
        StreamedModel(open_checkpoint(tmp_path / "f.gguf"))
    folder = tiny.save_model(tmp_path / "model")
    tiny.edit_json(folder / "config.json", num_hidden_layers=3)
    with pytest.raises(bw.CheckpointError, match=r"needs model\.layers\.2"):
        StreamedModel(open_checkpoint(folder))
    tiny.edit_json(folder / "config.json", model_type="unheard-of")
    with pytest.raises(bw.CheckpointError, match="cannot run it"):
        StreamedModel(open_checkpoint(folder))


def test_a_missing_buffer_that_nothing_computes_is_named(tmp_path):
    folder = tiny.save_model(tmp_path / "model", "apertus")
    with tiny.editing_weights(folder) as weights:
        del weights["model.layers.0.mlp.act_fn.beta"]
    with pytest.raises(bw.CheckpointError, match=r"needs model\.layers\.0\.mlp\.act_fn\.beta"):
        StreamedModel(open_checkpoint(folder))

import numpy as np
import pytest

import bitwright as bw
from tests.arrays import assert_identical, random
from tests.peers import require_module
from tests.toy_models import save_model, toy_tensors

torch = require_module("torch")
transformers = require_module("transformers")
require_module("compressed_tensors")

SIZES = {
    "vocab_size": 50, "hidden_size": 64, "intermediate_size": 96,
    "num_hidden_layers": 2, "num_attention_heads": 4,
}  # fmt: skip


def assert_transformers_runs_our_weights(tmp_path, model, format, **options):
    model.save_pretrained(tmp_path / "float")
    report = bw.compress(tmp_path / "float", tmp_path / "out", format, **options)
    assert report.file_nbytes == sum(path.stat().st_size for path in (tmp_path / "out").iterdir())
    assert report.sqnr_db > 12

    bw.compress(tmp_path / "out", tmp_path / "decoded", str(model.dtype).removeprefix("torch."))
    decoded = type(model).from_pretrained(tmp_path / "decoded")
    packed, info = type(model).from_pretrained(tmp_path / "out", output_loading_info=True)
    assert not any(info.values())
    tokens = torch.arange(20)[None]
    with torch.no_grad():
        torch.testing.assert_close(packed(tokens).logits, decoded(tokens).logits, rtol=0, atol=1e-5)
        assert not torch.equal(decoded(tokens).logits, model.eval()(tokens).logits)
    return report


def llama(**options):
    torch.manual_seed(0)
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES, **options))


@pytest.mark.parametrize(
    "format",
    ["int4-g32", "int4-g32-asym", "int4-ch", "int8-ch", "int8-g32-asym", "int8", "int3-g32-asym",
     "fp8", "fp8-ch"],
)  # fmt: skip
def test_transformers_gives_the_logits_of_our_decoded_weights(tmp_path, format):
    assert_transformers_runs_our_weights(tmp_path, llama(tie_word_embeddings=True), format)


def test_scales_are_stored_in_the_models_type(tmp_path):
    report = assert_transformers_runs_our_weights(tmp_path, llama().bfloat16(), "int4-g32")
    assert {tensor.format for tensor in report.tensors} == {"bf16", "int4-g32-bf16"}


def test_mixed_formats_and_smaller_groups(tmp_path):
    report = assert_transformers_runs_our_weights(
        tmp_path,
        llama(),
        "int4-g64",
        rules={"layers.0.mlp": "fp8-ch", "layers.1.self_attn.q_proj": "keep"},
        embedding_type="int8-ch",
        output_type="int8-g32",
    )
    fallbacks = [(tensor.name, tensor.format) for tensor in report.fallbacks]
    assert fallbacks == [
        ("model.embed_tokens.weight", "f32"),
        ("model.layers.1.mlp.down_proj.weight", "int4-g32"),
    ]


def test_an_encoder_with_a_tied_head(tmp_path):
    torch.manual_seed(0)
    model = transformers.BertForMaskedLM(transformers.BertConfig(**SIZES))
    assert_transformers_runs_our_weights(tmp_path, model, "int4-g32")


@pytest.mark.parametrize("format", ["int4-ch-asym", "int8-ch", "int5-ch-asym", "fp8-ch"])
def test_rows_and_zero_points_that_end_inside_a_word_are_read_back(tmp_path, format):
    source = save_model(tmp_path / "m", {"a.weight": random(7, 13)}, {"model_type": "toy"})
    bw.compress(source, tmp_path / "out", format, method="minmax")
    expected = bw.quantize(random(7, 13), format).dequantize()
    assert_identical(bw.load(tmp_path / "out")["a.weight"].dequantize(), expected)


@pytest.mark.parametrize(
    ("tensors", "config", "format", "cause"),
    [
        ({"h.0.attn.c_proj.weight": random(32, 32)}, {"model_type": "gpt2"}, "int8-ch", "Conv1D"),
        ({"mlp.experts.0.w1.weight": random(32, 32)}, {"model_type": "toy"}, "int8-ch", "expert"),
        (toy_tensors(dtype=np.float32), {"model_type": "toy"}, "nf4", "cannot hold nf4"),
        (toy_tensors(dtype=np.float32), None, "int8-ch", "needs a config.json"),
    ],
)
def test_what_transformers_would_not_run_is_refused(tmp_path, tensors, config, format, cause):
    with pytest.raises(bw.FormatError, match=cause):
        bw.compress(save_model(tmp_path / "m", tensors, config), tmp_path / "out", format)
    assert not (tmp_path / "out").exists()

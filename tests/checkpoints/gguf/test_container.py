"""GGUF to GGUF: what is kept, what is refused, and how files are split."""

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from bitwright.checkpoints.gguf import read_gguf
from bitwright.errors import CheckpointError, FormatError, TensorError
from bitwright.pipeline.compression import compress
from tests.gguf_files import write_gguf, write_skeleton
from tests.llama_cpp import llama_logits, run

WEIGHTS = np.random.default_rng(0).standard_normal((3, 5, 96), np.float32)


def fields(path):
    return {
        name: [part.tobytes() for part in field.parts]
        for name, field in gguf.GGUFReader(path).fields.items()
        if not name.startswith("GGUF.")
    }


def contents(path):
    return {n: t.stored_parts()["data"].tobytes() for n, t in read_gguf(path).tensors.items()}


@pytest.mark.parametrize("alignment", [16, 32, 64])
def test_any_architecture_keeps_its_metadata(tmp_path, alignment):
    def add_keys(writer):
        writer.add_custom_alignment(alignment)
        writer.add_array("tokens", [b"\xff\xfe", b"fine"])
        writer.add_float64("nan", float("nan"))
        writer.add_int8("small", -3)

    kept = {"a_norm.weight": WEIGHTS[0], "row.weight": WEIGHTS[0, :1], "odd": WEIGHTS[0, 0, :3]}
    kept["table.weight"] = np.arange(64, dtype=np.int32).reshape(2, 32)
    tensors = {"ffn_up_exps.weight": WEIGHTS, **kept}
    source = write_gguf(tmp_path / "in.gguf", tensors, "novel", add_keys)
    output = tmp_path / "out.gguf"
    predicted = compress(source, output, "Q8_0", dry_run=True).file_nbytes
    assert not output.exists()
    compress(source, output, "Q8_0")

    assert output.stat().st_size == predicted
    assert fields(source).items() <= fields(output).items()
    written = {tensor.name: tensor for tensor in gguf.GGUFReader(output).tensors}
    experts = gguf.dequantize(written["ffn_up_exps.weight"].data, Type.Q8_0)
    np.testing.assert_allclose(experts, WEIGHTS, atol=0.03)
    for name, values in kept.items():
        np.testing.assert_array_equal(written[name].data, values, strict=True)
    compress(source, output, "f32")
    assert contents(output) == contents(source)


@pytest.mark.parametrize("preset", ["q4_0", "q4_k_m"])
def test_the_file_is_as_large_as_llama_quantize_makes_it(tmp_path, preset):
    source = write_skeleton(tmp_path / "in.gguf", layers=2, experts=4)
    ours, theirs = tmp_path / "ours.gguf", tmp_path / "theirs.gguf"
    compress(source, ours, preset)
    run("llama-quantize", source, theirs, preset)
    assert ours.stat().st_size == theirs.stat().st_size
    assert fields(ours) == fields(theirs)


@pytest.mark.parametrize("kind", [Type.Q8_0, Type.TQ2_0])
def test_requantizing_needs_the_flag(tmp_path, kind):
    packed = gguf.quantize(np.resize(WEIGHTS, (4, 256)), kind)
    source = write_gguf(tmp_path / "in.gguf", {"w.weight": (packed, kind)})
    output, decoded = tmp_path / "out.gguf", gguf.dequantize(packed, kind)
    with pytest.raises(FormatError, match=r"w\.weight: is already .*--allow-requantize"):
        compress(source, output, "q5_0")
    compress(source, output, "q5_0", allow_requantize=True)
    np.testing.assert_allclose(read_gguf(output).tensors["w.weight"].values(), decoded, atol=0.3)
    compress(source, output, "f32")
    assert contents(output) == {"w.weight": decoded.tobytes()}
    compress(source, output, "q8_0", rules={} if kind == Type.Q8_0 else {"w.weight": "keep"})
    assert contents(output) == contents(source)


def test_llama_cpp_runs_split_output(llama, tmp_path):
    whole = tmp_path / "whole.gguf"
    compress(llama, whole, "f32")
    report = compress(llama, tmp_path / "a/m.gguf", "f32", split_max_size=170_000)
    sizes = [path.stat().st_size for path in report.paths]
    assert [path.name for path in report.paths][:1] == [f"m-00001-of-{len(sizes):05}.gguf"]
    assert max(sizes) <= 170_000
    assert sum(sizes) == report.file_nbytes
    logits = [llama_logits(path, "some text")[1] for path in (report.paths[0], whole)]
    np.testing.assert_array_equal(*logits)


def test_splits_of_llama_gguf_split_are_joined_or_kept(tmp_path):
    source = write_skeleton(tmp_path / "in.gguf", layers=1)
    run("llama-gguf-split", "--split-max-tensors", 4, source, tmp_path / "part")
    first = tmp_path / "part-00001-of-00003.gguf"
    compress(first, tmp_path / "joined.gguf", "f32")
    assert contents(tmp_path / "joined.gguf") == contents(source)
    for options in ({"keep_split": True}, {"split_max_tensors": 4}):
        paths = compress(first, tmp_path / "out.gguf", "f32", **options).paths
        assert [len(gguf.GGUFReader(path).tensors) for path in paths] == [4, 4, 1]
        assert contents(paths[0]) == contents(source)
    with pytest.raises(CheckpointError, match="would replace an input"):
        compress(first, tmp_path / "part.gguf", "f32", keep_split=True)


def test_a_failure_leaves_no_part_behind(tmp_path):
    tensors = {"a.weight": WEIGHTS[0], "b.weight": WEIGHTS[1] * 1e6}
    source = write_gguf(tmp_path / "in.gguf", tensors)
    with pytest.raises(TensorError, match=r"b\.weight"):
        compress(source, tmp_path / "out.gguf", "f16", split_max_tensors=1)
    assert list(tmp_path.iterdir()) == [source]


def test_nan_in_a_tensor_that_is_only_copied(tmp_path):
    source = write_gguf(tmp_path / "in.gguf", {"a_norm.weight": np.float32([1, np.nan])})
    with pytest.raises(TensorError, match=r"a_norm\.weight: found NaN at position 1"):
        compress(source, tmp_path / "out.gguf")

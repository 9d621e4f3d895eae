import struct

import numpy as np
import pytest

from bitwright.checkpoints.gguf import Imatrix, read_gguf, read_imatrix, write_imatrix
from bitwright.errors import BitwrightError, CheckpointError, TensorError
from bitwright.pipeline.compression import compress
from tests.checkpoints.gguf.mutation import mutations, rewrite
from tests.gguf_files import write_gguf, write_skeleton
from tests.llama_cpp import run
from tests.tiny import MIXED_TEXT

EXPERTS = "blk.0.ffn_up_exps.weight"


def legacy(values, name=b"w.weight"):
    head = struct.pack("<ii", 1, len(name)) + name + struct.pack("<ii", 2, len(values))
    return head + np.float32(values).tobytes() + struct.pack("<ii", 7, 4) + b"text"


def test_both_forms_from_llama_imatrix_agree(llama, tmp_path):
    model, text = tmp_path / "model.gguf", tmp_path / "text.txt"
    compress(llama, model, "f32")
    text.write_text(MIXED_TEXT * 3, encoding="utf-8")
    for form in ("gguf", "dat"):
        output = ["-o", tmp_path / f"imatrix.{form}", "--output-format", form]
        run("llama-imatrix", "-m", model, "-f", text, "-c", 64, "--chunks", 2, "-t", 1, *output)
    new, old = (read_imatrix(tmp_path / f"imatrix.{form}") for form in ("gguf", "dat"))
    assert (new.chunk_count, new.chunk_size, new.datasets) == (2, 64, old.datasets)
    assert len(new.mean_squares) == len(old.mean_squares) == 14
    for name, values in new.mean_squares.items():
        np.testing.assert_allclose(values, old.mean_squares[name], rtol=1e-5)
    # The input of a block's attention has been normalized.
    assert new.mean_squares["blk.0.attn_q.weight"].mean() == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("program", ["bitwright", "llama-quantize"])
def test_each_expert_gets_its_own_importance(tmp_path, program):
    source = write_skeleton(tmp_path / "in.gguf", layers=1, experts=4)
    matters = np.arange(256) % 4 == np.arange(4)[:, None]
    imatrix, output = tmp_path / "imatrix.gguf", tmp_path / "out.gguf"
    write_imatrix(imatrix, Imatrix({EXPERTS: np.where(matters, 1e3, 1)}, ["/a/text"], 3, 512))
    if program == "bitwright":
        compress(source, output, "q4_0", imatrix=imatrix)
        assert read_gguf(output).metadata["quantize.imatrix.dataset"] == "text"
    else:
        run(program, "--imatrix", imatrix, source, output, "q4_0")
    before, after = (read_gguf(path).tensors[EXPERTS].values() for path in (source, output))
    errors = np.square(after - before).mean(axis=1)
    assert errors[matters].mean() < 0.8 * errors[~matters].mean()


def test_an_expert_that_no_token_reached(tmp_path):
    tensors = {"w.in_sum2": np.float32([[4, 8], [0, 0]]), "w.counts": np.float32([[4], [0]])}
    imatrix = read_imatrix(write_gguf(tmp_path / "imatrix.gguf", tensors))
    assert imatrix.mean_squares["w"].tolist() == [[1, 2], [1, 1]]


@pytest.mark.parametrize(
    ("content", "error", "message"),
    [
        (legacy([1, 2, np.nan] * 16), TensorError, "w.weight: .* nan at position 2"),
        (legacy([1] * 31), CheckpointError, "31 values for w.weight, which has 32"),
        (legacy([1] * 32, b"other"), CheckpointError, "none of its entries"),
        (legacy([1] * 32)[:50], CheckpointError, "truncated"),
        (b"some text", CheckpointError, "not an importance matrix"),
        (b"", CheckpointError, "it is empty"),
        (b"GGUF\3" + bytes(19), CheckpointError, "it has no entries"),
    ],
)
def test_bad_files(tmp_path, content, error, message):
    source = write_gguf(tmp_path / "in.gguf", {"w.weight": np.ones((2, 32), np.float32)})
    (tmp_path / "imatrix.dat").write_bytes(content)
    with pytest.raises(error, match=f"imatrix.dat: .*{message}"):
        compress(source, tmp_path / "out.gguf", "q4_0", imatrix=tmp_path / "imatrix.dat")


@pytest.mark.parametrize("form", ["gguf", "dat"])
def test_mutated_files_are_sound_or_refused(tmp_path, form):
    path = tmp_path / "imatrix"
    write_imatrix(path, Imatrix({"w": np.ones((2, 4))}))
    original = path.read_bytes() if form == "gguf" else legacy([1, 2, 3, 4])
    refused = 0
    for content in mutations(original, span=len(original), count=1000):
        rewrite(path, content)
        try:
            imatrix = read_imatrix(path)
        except BitwrightError as error:
            assert str(path) in str(error)
            refused += 1
        else:
            assert all(np.isfinite(values).all() for values in imatrix.mean_squares.values())
    assert 300 < refused < 1000

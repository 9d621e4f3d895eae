import json
import pickle

import numpy as np
import pytest

import bitwright as bw
from bitwright.checkpoints.opening import open_checkpoint
from tests.arrays import assert_identical, random
from tests.toy_models import save_model, toy_tensors, write_raw


def entry(dtype, shape, end):
    return {"w": {"dtype": dtype, "shape": shape, "data_offsets": [0, end]}}


@pytest.mark.parametrize("shards", [1, 3])
def test_every_type_is_read_exactly(tmp_path, shards):
    tensors = toy_tensors() | {"empty": np.zeros((0, 4), np.float16)}
    loaded = bw.load(save_model(tmp_path, tensors, shards=shards))
    assert loaded.keys() == tensors.keys()
    for name, expected in tensors.items():
        assert_identical(loaded[name], expected)


def test_layers_come_in_numeric_order(tmp_path):
    names = open_checkpoint(save_model(tmp_path, toy_tensors([10, 2]))).tensors
    assert [name.split(".")[2] for name in names if "down_proj" in name] == ["2", "10"]


@pytest.mark.parametrize("padding", [b"", b" ", b"  ", b"   "])
def test_a_header_of_any_length_gives_the_same_codes(tmp_path, padding):
    w = random(8, 64)
    path = write_raw(tmp_path / "m.safetensors", entry("F32", [8, 64], 2048), w.tobytes(), padding)
    bw.compress(path, tmp_path / "q.safetensors", "q8_0", method="minmax")
    assert_identical(bw.load(tmp_path / "q.safetensors")["w"].data, bw.quantize(w, "q8_0").data)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_members_in_any_order_of_axes_and_bytes(tmp_path, save):
    w = random(5, 7)
    arrays = {"c": w, "f": np.asfortranarray(w), "big": w.astype(">f4"), "count": np.array(3)}
    save(tmp_path / "m.npz", **arrays)
    loaded = bw.load(tmp_path / "m.npz")
    for name in ("c", "f", "big"):
        assert_identical(loaded[name], w)
    assert loaded["count"] == 3


def test_a_lone_array_is_quantized_whatever_its_shape(tmp_path):
    np.save(tmp_path / "bias.npy", random(65))
    bw.compress(tmp_path / "bias.npy", tmp_path / "q.safetensors", "int8-g64")
    assert bw.load(tmp_path / "q.safetensors")["bias"].dequantize() == pytest.approx(
        random(65), abs=0.02
    )


def test_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]), allow_pickle=True)
    with pytest.raises(bw.CheckpointError, match=r"objects\.npy: holds object"):
        bw.load(tmp_path / "objects.npy")
    (tmp_path / "pytorch_model.bin").write_bytes(pickle.dumps({}))
    for model in (tmp_path, tmp_path / "pytorch_model.bin"):
        with pytest.raises(bw.CheckpointError, match="pickled"):
            bw.load(model)


@pytest.mark.parametrize("name", ["m.safetensors", "m.npy", "m.npz", "m.gguf"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS"), (b"", "empty")],
)
def test_files_that_hold_no_weights(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(bw.CheckpointError, match=f"{name}.*{cause}"):
        bw.load(tmp_path / name)


@pytest.mark.parametrize(
    "header",
    [
        entry("F32", [2**40, 2**40], 4),
        entry("F32", [2**38], 2**40),
        entry("F32", [2], 8),
        entry("F4", [8], 4),
        entry("F32", [1] * 100, 4),
    ],
)
def test_sizes_that_overflow_or_pass_the_end(tmp_path, header):
    with pytest.raises(bw.CheckpointError, match=r"m\.safetensors"):
        bw.load(write_raw(tmp_path / "m.safetensors", header, bytes(4)))


def test_a_damaged_or_missing_shard_is_named(tmp_path):
    shard = save_model(tmp_path, toy_tensors(), shards=2) / "model-00002-of-00002.safetensors"
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(bw.CheckpointError, match=r"model-00002-of-00002.*truncated"):
        bw.load(tmp_path)
    shard.unlink()
    with pytest.raises(FileNotFoundError, match="model-00002-of-00002"):
        bw.load(tmp_path)
    (tmp_path / "model.safetensors.index.json").unlink()
    with pytest.raises(bw.CheckpointError, match="shards but no"):
        bw.load(tmp_path)


def test_an_index_cannot_reach_outside_its_folder(tmp_path):
    index = {"weight_map": {"w": "../other.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(bw.CheckpointError, match="not a file beside it"):
        bw.load(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows(tmp_path, encoding):
    save_model(tmp_path, toy_tensors())
    (tmp_path / "config.json").write_bytes('{\r\n"model_type": "toy"\r\n}'.encode(encoding))
    assert open_checkpoint(tmp_path).config == {"model_type": "toy"}


def test_another_tools_codes_are_listed_but_not_quantized(tmp_path):
    save_model(tmp_path, toy_tensors(), {"quantization_config": {"quant_method": "awq"}})
    assert "model.norm.weight" in str(bw.inspect(tmp_path))
    with pytest.raises(bw.CheckpointError, match="quantized by awq"):
        bw.compress(tmp_path, tmp_path / "q.safetensors")

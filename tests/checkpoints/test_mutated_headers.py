"""However a header is damaged, a reader either gives tensors that load, or raises our own error."""

import json
from contextlib import suppress

import numpy as np
import pytest

import bitwright as bw
from bitwright.checkpoints.opening import open_checkpoint
from tests.arrays import random
from tests.toy_models import save_model, toy_tensors, write_raw

ODD_VALUES = [
    None,
    True,
    -1,
    0,
    3,
    2**63,
    1.5,
    "",
    "x",
    "f16",
    "int4-ch9",
    [],
    [[]],
    [0, 2**62],
    {},
]


def read_all(path):
    """Whether the file was accepted."""
    try:
        for tensor in open_checkpoint(path).tensors.values():
            assert tensor.load().shape == tensor.shape
    except (bw.BitwrightError, FileNotFoundError) as error:
        assert path.name in str(error)
        return False
    return True


def mutate_json(value, rng):
    """Replace or remove one node, looking inside strings that are JSON themselves."""
    if isinstance(value, str) and value.startswith("{"):
        with suppress(ValueError):
            return json.dumps(mutate_json(json.loads(value), rng))
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        return ODD_VALUES[rng.integers(len(ODD_VALUES))]
    copy = value.copy()
    keys = list(value) if isinstance(value, dict) else range(len(value))
    key = keys[rng.integers(len(keys))]
    if rng.random() < 0.1:
        del copy[key]
    else:
        copy[key] = mutate_json(value[key], rng)
    return copy


@pytest.fixture
def source(tmp_path):
    return save_model(tmp_path / "source", toy_tensors([0]), {"model_type": "toy"})


@pytest.mark.parametrize(
    "name", ["plain.safetensors", "ours.safetensors", "a.npy", "a.npz", "z.npz"]
)
def test_changed_and_missing_bytes(tmp_path, source, name):
    path = tmp_path / name
    if name == "a.npy":
        np.save(path, random(2, 3))
    elif name.endswith(".npz"):
        (np.savez if name == "a.npz" else np.savez_compressed)(path, a=random(2, 3), b=random(4))
    else:
        bw.compress(source, path, "bf16" if name.startswith("plain") else "int4-g32-asym")
    clean = path.read_bytes()
    header = 8 + int.from_bytes(clean[:8], "little") if "safetensors" in name else len(clean)
    rng = np.random.default_rng(0)
    for _ in range(300):
        damaged = bytearray(clean)
        for position in rng.integers(header, size=rng.integers(1, 4)):
            damaged[position] = rng.choice([rng.integers(256), rng.integers(48, 58), 0, 255])
        path.write_bytes(damaged)
        read_all(path)
    for length in rng.integers(len(clean), size=30):
        path.write_bytes(clean[:length])
        assert not read_all(path)


def test_changed_records_in_our_metadata(tmp_path, source):
    path = tmp_path / "ours.safetensors"
    bw.compress(source, path, "int4-g32-asym")
    clean = path.read_bytes()
    end = 8 + int.from_bytes(clean[:8], "little")
    header, rng, accepted = json.loads(clean[8:end]), np.random.default_rng(1), []
    for _ in range(400):
        metadata = mutate_json(header["__metadata__"], rng)
        write_raw(path, header | {"__metadata__": metadata}, clean[end:])
        accepted.append(read_all(path))
    assert 0 < sum(accepted) < len(accepted) / 2


@pytest.mark.parametrize("name", ["config.json", "model.safetensors.index.json"])
def test_changed_records_in_a_folder(tmp_path, source, name):
    folder = tmp_path / "folder"
    if name == "config.json":
        bw.compress(source, folder, "int4-g32-asym", rules={"down_proj": "fp8-ch"})
    else:
        save_model(folder, toy_tensors([0]), shards=2)
    clean, rng, accepted = json.loads((folder / name).read_text()), np.random.default_rng(2), []
    for _ in range(400):
        (folder / name).write_text(json.dumps(mutate_json(clean, rng)))
        accepted.append(read_all(folder))
    assert 0 < sum(accepted) < len(accepted)

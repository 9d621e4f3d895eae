"""What the gguf package writes is read exactly, and damage gets a clear error."""

import struct

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from bitwright.checkpoints.gguf import read_gguf
from bitwright.checkpoints.gguf.metadata import encode_string
from bitwright.errors import CheckpointError
from tests.checkpoints.gguf.mutation import mutations, rewrite
from tests.gguf_files import write_gguf

ROWS = np.arange(128, dtype=np.float32).reshape(2, 64)


def decodes(kind):
    try:
        return gguf.dequantize(np.zeros(gguf.GGML_QUANT_SIZES[kind][1], np.uint8), kind) is not None
    except NotImplementedError:
        return False


def raw(keys=(), tensors=(), version=3, data=1024):
    """A file from (name, bytes) keys and (name, lengths, type, offset) tensors."""
    pieces = [b"GGUF", struct.pack("<IQQ", version, len(tensors), len(keys))]
    pieces += [encode_string(name) + value for name, value in keys]
    for name, lengths, kind, offset in tensors:
        fields = struct.pack(f"<I{len(lengths)}QIQ", len(lengths), *lengths, kind, offset)
        pieces.append(encode_string(name) + fields)
    return b"".join(pieces) + bytes(data)


@pytest.mark.parametrize("kind", [*filter(decodes, Type)], ids=lambda kind: kind.name)
def test_every_type_decodes_as_in_the_gguf_package(tmp_path, kind):
    block_size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    # Bytes below 60 keep every float among them finite.
    shape = (2, 3, 512 // block_size * block_bytes)
    packed = np.random.default_rng(0).integers(0, 60, shape, np.uint8)
    tensor = read_gguf(write_gguf(tmp_path / "a.gguf", {"w": (packed, kind)})).tensors["w"]
    assert (tensor.shape, tensor.type_name) == ((2, 3, 512), kind.name.lower())
    assert tensor.stored_parts()["data"].tobytes() == packed.tobytes()
    np.testing.assert_array_equal(tensor.values().astype(np.float32), gguf.dequantize(packed, kind))


def test_a_type_that_nothing_decodes(tmp_path):
    path = write_gguf(tmp_path / "a.gguf", {"w": (np.zeros((2, 292), np.uint8), Type.Q8_K)})
    with pytest.raises(CheckpointError, match="w: Q8_K cannot be decoded"):
        read_gguf(path).tensors["w"].values()


def test_metadata(tmp_path):
    def add_keys(writer):
        writer.add_int64("wide", -(2**40))
        writer.add_float32("half", 0.5)
        writer.add_bool("yes", True)
        writer.add_array("words", ["é", "你好"])
        writer.add_array("nested", [["a"], ["b", "c"]])
        writer.add_array("numbers", [1, 2])

    metadata = dict(read_gguf(write_gguf(tmp_path / "a.gguf", {}, add_keys=add_keys)).metadata)
    assert metadata.pop("numbers").tolist() == [1, 2]
    assert metadata == {
        "general.architecture": "llama",
        "wide": -(2**40),
        "half": 0.5,
        "yes": True,
        "words": ["é", "你好"],
        "nested": [["a"], ["b", "c"]],
    }


@pytest.fixture
def parts(tmp_path):
    write_gguf(tmp_path / "a.gguf", {f"w{i}": ROWS + i for i in range(5)}, split_max_tensors=2)
    return sorted(tmp_path.iterdir())


def test_any_part_opens_a_split_model(parts):
    for part in parts:
        model = read_gguf(part)
        assert (model.paths, dict(model.metadata)) == (
            tuple(parts),
            {"general.architecture": "llama"},
        )
        assert [tensor.values()[0, 0] for tensor in model.tensors.values()] == [0, 1, 2, 3, 4]


def test_damaged_splits(parts):
    parts[1].write_bytes(parts[2].read_bytes())
    with pytest.raises(CheckpointError, match=r"00002-of-00003.gguf: it is not part 2"):
        read_gguf(parts[0])
    parts[1].unlink()
    with pytest.raises(CheckpointError, match=r"00002-of-00003.gguf: .* missing"):
        read_gguf(parts[0])
    with pytest.raises(CheckpointError, match="must end in -00001-of-00003"):
        read_gguf(parts[0].rename(parts[0].with_name("renamed.gguf")))


DAMAGE = {
    "it is empty": b"",
    "it begins with b'PK": b"PK\3\4",
    "truncated": b"GGUF\3\0\0\0",
    "version 1 ": raw(version=1),
    "big-endian": raw(version=3 << 24),
    "the limits are": b"GGUF" + struct.pack("<IQQ", 3, 2**63, 0),
    "key 'k': truncated": raw([("k", struct.pack("<IQ", 8, 2**64 - 1))]),
    "key 'n': truncated": raw([("n", struct.pack("<IIQ", 9, 6, 2**62))]),
    "more than 4,194,304 strings": raw([("k", struct.pack("<IIQ", 9, 8, 2**40))]),
    "nested more than 8": raw([("k", struct.pack("<I", 9) + struct.pack("<IQ", 9, 1) * 5000)]),
    "13 is not a GGUF value type": raw([("k", struct.pack("<I", 13))]),
    "'k' appears twice": raw([("k", struct.pack("<II", 4, 0))] * 2),
    "power of two": raw([("general.alignment", struct.pack("<II", 4, 24))]),
    "must be a whole number": raw([("general.alignment", struct.pack("<If", 6, 32))]),
    "5 dimensions": raw(tensors=[("w", (1,) * 5, 0, 0)]),
    "99 is not a known tensor type": raw(tensors=[("w", (4,), 99, 0)]),
    "overflows": raw(tensors=[("w", (2**32, 2**32, 0), 0, 0)]),
    "misaligned": raw(tensors=[("w", (4,), 0, 8)]),
    "rows of 33 do not divide": raw(tensors=[("w", (33, 32), 2, 0)]),
    "'w' ends at byte": raw(tensors=[("w", (2**40,), 0, 0)]),
    "'v' and 'w' overlap": raw(tensors=[("v", (16,), 0, 0), ("w", (4,), 0, 32)]),
    "'w' appears twice": raw(tensors=[("w", (4,), 0, 0), ("w", (4,), 0, 32)]),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_named(tmp_path, message):
    (tmp_path / "bad.gguf").write_bytes(DAMAGE[message])
    with pytest.raises(CheckpointError, match=f"bad.gguf: .*{message}"):
        read_gguf(tmp_path / "bad.gguf")


def test_a_header_past_the_limit(tmp_path):
    with (tmp_path / "huge.gguf").open("wb") as file:
        file.write(raw([("k", struct.pack("<IQ", 8, 300 << 20))]))
        file.truncate(301 << 20)
    with pytest.raises(CheckpointError, match="longer than the limit"):
        read_gguf(tmp_path / "huge.gguf")


@pytest.fixture
def sample(tmp_path):
    def add_keys(writer):
        writer.add_custom_alignment(16)
        writer.add_array("words", ["a", "bc"])
        writer.add_array("nested", [[1], [2, 3]])

    tensors = {"q": (gguf.quantize(ROWS, Type.Q8_0), Type.Q8_0), "w": ROWS[:, :4].copy()}
    return write_gguf(tmp_path / "a.gguf", tensors, add_keys=add_keys)


def test_every_truncation_is_refused(sample):
    content = sample.read_bytes()
    for size in range(len(content)):
        rewrite(sample, content[:size])
        with pytest.raises(CheckpointError, match=r"a\.gguf"):
            read_gguf(sample)


@pytest.mark.parametrize("is_split", [False, True])
def test_mutated_headers_are_read_whole_or_refused(request, is_split):
    path = request.getfixturevalue("parts")[0] if is_split else request.getfixturevalue("sample")
    refused = 0
    for content in mutations(path.read_bytes(), span=280, count=1500):
        rewrite(path, content)
        try:
            model = read_gguf(path)
        except CheckpointError as error:
            assert ".gguf" in str(error)
            refused += 1
            continue
        assert len(dict(model.metadata)) == len(model.metadata)
        for tensor in model.tensors.values():
            assert (tensor.load_packed or tensor.load)().nbytes == tensor.nbytes
    assert 750 < refused < 1500

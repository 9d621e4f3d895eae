"""Each tensor gets the type that the real llama-quantize gives it."""

import re

import numpy as np
import pytest

from bitwright.checkpoints.container import Request
from bitwright.checkpoints.gguf import (
    PRESETS,
    GgufContainer,
    Imatrix,
    as_preset,
    read_gguf,
    write_imatrix,
)
from bitwright.checkpoints.gguf.tensor_types import type_of
from bitwright.errors import FormatError
from bitwright.formats import as_format
from tests.gguf_files import write_skeleton
from tests.llama_cpp import run

LINE = re.compile(r"\] (\S+) +- \[.*type = +(\w+), size = .*?(?:\((\w+)\))?$", re.MULTILINE)
MODELS = {
    "llama": {},
    "grouped and tied": {"key_heads": 2, "tied": True, "layers": 32},
    "70B": {"layers": 80, "key_heads": 4},
    "65B": {"layers": 80},
    "8 experts": {"experts": 8, "layers": 9},
    "4 experts": {"experts": 4, "layers": 9},
    "falcon": {"architecture": "falcon"},
    "gpt2": {"architecture": "gpt2", "layers": 12, "tied": True},
    "rows of 288": {"columns": 288, "layers": 9},
}


def their_types(model, preset, *options):
    log = run("llama-quantize", "--dry-run", *options, model, preset).stderr
    return {name: (new or old).lower() for name, old, new in LINE.findall(log)}


def plan(model, preset, **options):
    return GgufContainer(read_gguf(model), model.with_name("out.gguf"), Request(preset, **options))


def our_types(model, preset, **options):
    return {t.name: type_of(t.stored).name.lower() for t in plan(model, preset, **options).tensors}


@pytest.fixture
def model(tmp_path):
    return write_skeleton(tmp_path / "model.gguf")


@pytest.mark.parametrize("shape", MODELS)
def test_every_preset(tmp_path, shape):
    model = write_skeleton(tmp_path / "model.gguf", **MODELS[shape])
    for preset in PRESETS:
        assert our_types(model, preset) == their_types(model, preset), preset


@pytest.mark.parametrize("preset", ["q4_0", "q5_0", "q4_k_m", "iq4_nl", "iq4_xs"])
def test_an_imatrix_changes_some_types(model, tmp_path, preset):
    imatrix = tmp_path / "imatrix.gguf"
    write_imatrix(imatrix, Imatrix({"blk.0.attn_q.weight": np.ones(256)}))
    theirs = their_types(model, preset, "--imatrix", imatrix)
    assert our_types(model, preset, imatrix=imatrix) == theirs


Q5_0, Q8_0 = as_format("q5_0"), as_format("q8_0")
OPTIONS = {
    "--pure": {"pure": True},
    "--token-embedding-type q5_0": {"embedding_type": Q5_0},
    "--output-tensor-type q5_0": {"output_type": Q5_0},
    "--token-embedding-type q5_0 --output-tensor-type q8_0": {
        "embedding_type": Q5_0,
        "output_type": Q8_0,
    },
    r"--tensor-type blk\.[01]\.attn_v=q5_0 --tensor-type ATTN_[VQ]=q8_0": {
        "tensor_types": [(r"blk\.[01]\.attn_v", Q5_0), ("ATTN_[VQ]", Q8_0)]
    },
    "--tensor-type blk.1=q5_0": {"tensor_types": [("blk.1", Q5_0)]},
}


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("flags", OPTIONS)
def test_options(tmp_path, flags, tied):
    model = write_skeleton(tmp_path / "model.gguf", tied=tied)
    theirs = their_types(model, "q4_k_m", *flags.split())
    assert our_types(model, "q4_k_m", **OPTIONS[flags]) == theirs


def test_names():
    assert as_preset("Q4_K") is as_preset("q4_K_m") is PRESETS["q4_k_m"]
    with pytest.raises(FormatError, match=r"'int4' is not a preset.*q4_k_m"):
        as_preset("int4")


def test_overrides_apply_with_pure_too(model):
    types = our_types(model, "q4_0", pure=True, tensor_types=[("attn_v", Q8_0)])
    assert (types["blk.3.attn_v.weight"], types["output.weight"]) == ("q8_0", "q4_0")


def test_a_rule_changes_its_own_tensor_alone(model):
    rules = {"blk.0.attn_v.weight": Q5_0, "blk.0.ffn_down.weight": None}
    changed = {"blk.0.attn_v.weight": "q5_0", "blk.0.ffn_down.weight": "f32"}
    assert our_types(model, "q4_k_m", formats=rules) == our_types(model, "q4_k_m") | changed


@pytest.mark.parametrize(("columns", "fallback"), [(288, "q5_0"), (40, "f16")])
def test_fallbacks_say_why(tmp_path, columns, fallback):
    model = write_skeleton(tmp_path / "model.gguf", columns=columns, layers=1)
    planned = {t.name: t for t in plan(model, "q4_k", pure=True).tensors}["blk.0.attn_q.weight"]
    assert planned.format.name == fallback
    assert planned.fallback == f"rows of {columns} do not divide into q4_k blocks of 256"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tensor_types": [("attn_w", Q8_0)]}, "matches no tensor"),
        ({"tensor_types": [("attn_(", Q8_0)]}, "not a regular expression"),
        ({"embedding_type": as_format("nf4")}, "GGUF cannot hold nf4"),
        ({"formats": {"output.weight": as_format("int8")}}, "output.weight: GGUF cannot hold"),
    ],
)
def test_bad_overrides(model, options, message):
    with pytest.raises(FormatError, match=message):
        plan(model, "q4_0", **options)

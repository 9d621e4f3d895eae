import json
from pathlib import Path

import numpy as np
import pytest

import bitwright as bw


def test_defaults():
    config = bw.CalibrationConfig()
    assert (config.num_samples, config.sequence_length, config.dataset) == (128, 2048, "c4")
    assert (config.batch_size, config.normalize, config.seed) == (1, True, 42)
    assert bw.CalibrationConfig(num_samples=10, batch_size=4).num_batches == 3


@pytest.mark.parametrize("dataset", ["self", Path("a.txt"), [1, 2], np.eye(3, dtype=int)])
def test_survives_json(dataset):
    config = bw.CalibrationConfig(np.int64(3), 8, dataset, 2, False, 7)
    assert bw.CalibrationConfig.from_dict(json.loads(json.dumps(config.to_dict()))) == config


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("num_samples", 0),
        ("num_samples", 1.5),
        ("sequence_length", 1),
        ("batch_size", True),
        ("seed", -1),
        ("normalize", "yes"),
        ("dataset", ""),
        ("dataset", []),
        ("dataset", [0.5]),
        ("dataset", None),
        ("samples", 3),
    ],
)
def test_a_bad_field_is_named(field, value):
    with pytest.raises(bw.BitwrightError, match=field):
        bw.CalibrationConfig.from_dict({field: value})


def test_tuned_defaults_grow_with_the_widest_layer():
    tokens = [bw.CalibrationConfig.tuned(width, 512, {}).num_tokens for width in (64, 4864, 14336)]
    assert tokens == [1 << 16, 1 << 17, 1 << 18]
    given = bw.CalibrationConfig.tuned(1536, 512, {"dataset": np.ones((5, 9), int)})
    assert (given.num_samples, given.sequence_length) == (5, 9)

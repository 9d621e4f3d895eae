import json

import numpy as np
import pytest

import bitwright as bw
from tests.arrays import random
from tests.toy_models import save_model, toy_tensors


def test_an_array_gets_its_distribution_gaps_and_front():
    weights = bw.generate_gaussian_weights((64, 256))
    report = bw.analyze(weights, ["int8", "fp8", "int4-g32", "q4_0"])
    assert [result.format for result in report.pareto_front()] == ["q4_0", "int8"]
    assert report["q4_0"].bound_gap_db == pytest.approx(27.093 - report["q4_0"].sqnr_db, abs=1e-3)
    assert report.distributions["array"].best_fit.family == "norm"
    assert "seeded sample of 4,096" in str(report)
    assert not bw.analyze(weights, "int8").distributions


def test_a_model_describes_each_weight_and_shows_the_heaviest_tails(tmp_path):
    spiky = random(64, 64)
    spiky[0, 0] = 1000
    extra = {f"layers.{number}.up_proj.weight": random(8, 32) for number in range(20, 26)}
    extra |= {"flat.weight": np.zeros((8, 32), np.float32), "spiky.weight": spiky}
    report = bw.analyze(save_model(tmp_path / "m", toy_tensors() | extra), "q4_0", statistics=True)
    result, data = report["q4_0"], json.loads(report.to_json())
    assert list(data["distributions"]) == [t.name for t in result.tensors if t.error]
    assert data["distributions"]["spiky.weight"]["kurtosis"] > 4000
    assert data["distributions"]["flat.weight"]["kurtosis"] is None
    assert data["pareto_front"] == ["q4_0"]
    # Norms stay in floating point, and have no part in the gap.
    assert data["results"][0]["bound_gap_db"] == pytest.approx(27.093 - result.sqnr_db, abs=1e-3)
    table = str(report).partition("heaviest tails")[2].splitlines()
    assert table[2].startswith("spiky.weight")


def test_default_formats_are_those_that_the_method_suits():
    assert [result.format for result in bw.analyze(random(4, 256), method="entropy")] == ["int8-ch"]

import numpy as np
import pytest

import bitwright as bw
from bitwright.checkpoints.container import PlannedTensor
from bitwright.checkpoints.tensor import Tensor
from bitwright.formats import as_format
from bitwright.planning.losses import Sensitivity, predicted_losses
from tests.arrays import random

WEIGHTS = random(4096, 256)
PLANNED = PlannedTensor("w", Tensor.from_array("w", WEIGHTS), method="mse")


def test_a_sample_of_rows_predicts_the_weighted_error_of_all():
    rows, columns = np.geomspace(1, 30, 4096), np.geomspace(5, 0.1, 256)
    formats = [as_format("q4_0"), as_format("q6_k")]
    losses = predicted_losses(PLANNED, [*formats, None], Sensitivity(columns, rows), False)
    errors = [WEIGHTS - bw.quantize(WEIGHTS, f, importance=columns).dequantize() for f in formats]
    assert losses == pytest.approx([*(rows @ e**2 @ columns for e in errors), 0], rel=0.05)


def test_a_huge_input_makes_long_blocks_cost_more_in_llama_cpp():
    squares = np.r_[127.0**2, np.ones(255)]
    sensitivity = Sensitivity(total=0.0, input_cost=1.0, input_squares=squares)
    formats = [as_format("q4_0"), as_format("q6_k")]
    # The step is 1 for the 224 inputs that only the long block rounds beside the huge one.
    losses = predicted_losses(PLANNED, formats, sensitivity, True)
    assert losses == pytest.approx([0, 224 / 12], rel=0.01)
    assert predicted_losses(PLANNED, formats, sensitivity, False) == [0, 0]

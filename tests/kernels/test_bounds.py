import numpy as np
import pytest

import bitwright as bw
from bitwright.kernels import run
from tests.arrays import student_t
from tests.sample_formats import EVERY

GUARD = 256


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize("fit", ["minmax", "mse"])
def test_the_encoder_writes_nothing_outside_its_outputs(name, fit):
    format = bw.Format.parse(name)
    weights = student_t((1, 3 * format.block_size if format.layout else 523))
    expected = bw.quantize(weights, format, fit).parts
    rooms = {
        key: np.full(part.nbytes + 2 * GUARD, 0xAB, np.uint8) for key, part in expected.items()
    }
    written = {
        key: rooms[key][GUARD:-GUARD] for key in {"data", "scales", "zero_points"} & {*rooms}
    }
    run.encode(weights, format, fit, {**expected, **written})
    for key, part in written.items():
        assert part.tobytes() == expected[key].tobytes()
        assert (rooms[key][:GUARD] == 0xAB).all()
        assert (rooms[key][-GUARD:] == 0xAB).all()

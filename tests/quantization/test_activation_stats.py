import numpy as np
import pytest

import bitwright as bw
from tests.arrays import student_t

INPUTS = student_t((3, 50, 24))
ROWS = INPUTS.reshape(-1, 24).astype(np.float64)


def test_streamed_and_merged_statistics_describe_all_tokens():
    stats = bw.ActivationStats.from_activations(INPUTS[0]).update(INPUTS[1])
    stats.merge(bw.ActivationStats.from_activations(INPUTS[2:]))
    assert stats.tokens == 150
    np.testing.assert_allclose(stats.rms, np.sqrt(np.mean(ROWS**2, axis=0)))
    np.testing.assert_allclose(stats.mean_abs, np.abs(ROWS).mean(axis=0))
    np.testing.assert_allclose(stats.gram, ROWS.T @ ROWS, atol=1e-6)


@pytest.mark.parametrize("gram", [True, False])
def test_saving_and_loading(gram, tmp_path):
    stats = bw.ActivationStats.from_activations(INPUTS, gram=gram)
    stats.save(tmp_path / "stats.safetensors")
    np.testing.assert_equal(
        vars(bw.ActivationStats.load(tmp_path / "stats.safetensors")), vars(stats)
    )


def test_another_file_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("not statistics")
    with pytest.raises(bw.CheckpointError, match=r"notes\.txt"):
        bw.ActivationStats.load(tmp_path / "notes.txt")


def test_a_bad_batch_is_named_and_changes_nothing():
    stats, bad = bw.ActivationStats.from_activations(INPUTS), INPUTS.copy()
    bad[1, 2, 3] = np.inf
    with pytest.raises(bw.TensorError, match=r"inf at position \(1, 2, 3\)"):
        stats.update(bad)
    with pytest.raises(bw.TensorError, match="24 channels"):
        stats.update(INPUTS[..., :5])
    assert stats.tokens == 150
    assert np.isfinite(stats.gram).all()

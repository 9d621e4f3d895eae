import json

import numpy as np
import pytest
from scipy import stats

import bitwright as bw

SOURCES = {"norm": stats.norm(3, 0.02), "laplace": stats.laplace(-1, 5), "t": stats.t(4, 0, 0.02)}


@pytest.mark.parametrize(("shift", "size"), [(0, 1), (1000, 1), (0, 1e-25), (0, 1e25)])
def test_moments_cover_every_value(shift, size):
    draws = np.random.default_rng(0).standard_t(5, (700, 501))
    values = ((draws + shift) * size).astype(np.float32).T
    exact, found = values.astype(np.float64), bw.describe(values)
    assert (found.mean, found.std) == pytest.approx((exact.mean(), exact.std()), rel=1e-9, abs=0)
    assert found.kurtosis == pytest.approx(stats.kurtosis(exact, axis=None), rel=1e-9)
    assert found.outlier_share == np.mean(np.abs(exact - exact.mean()) > 3 * exact.std())
    assert (found.sampled, found.to_dict()["fits_from"]) == (True, "a seeded sample")
    assert found.fits == bw.describe(np.ascontiguousarray(exact)).fits


@pytest.mark.parametrize("family", SOURCES)
def test_fits_agree_with_scipy_stats(family):
    values = SOURCES[family].rvs(4000, random_state=1)
    found = bw.describe(values)
    assert (found.best_fit.family, found.sampled) == (family, False)
    for fit in found.fits:
        kind = getattr(stats, fit.family)
        ours, theirs = kind(**fit.parameters), kind(*kind.fit(values))
        likelihood = ours.logpdf(values).sum()
        assert likelihood > theirs.logpdf(values).sum() - 0.1
        assert fit.bic == pytest.approx(len(fit.parameters) * np.log(4000) - 2 * likelihood)
        assert fit.ks_distance == pytest.approx(stats.kstest(values, ours.cdf).statistic)


@pytest.mark.parametrize("values", [[], [1.0], [0.1] * 100, [1.0, 2.0]])
def test_degenerate_tensors_have_no_fit(values):
    found = bw.describe(values)
    assert (found.best_fit, found.outlier_share) == (None, 0)
    assert json.loads(found.to_json())["count"] == len(values)
    assert "every value" in repr(found)


def test_a_pruned_tensor_shows_a_poor_fit():
    values = np.random.default_rng(0).normal(size=10_000)
    assert bw.describe(values * (np.abs(values) > 1.6)).best_fit.ks_distance > 0.3


def test_nan_is_located():
    with pytest.raises(bw.TensorError, match="NaN at position 2"):
        bw.describe([1, 2, np.nan])

import numpy as np
import pytest

import bitwright as bw

WEIGHTS = bw.generate_gaussian_weights((64, 256))


@pytest.mark.parametrize("format", ["int8", "int4-g32", "int4-ch-asym"])
def test_the_error_bound_holds_and_is_tight(format):
    stored = bw.quantize(WEIGHTS, format)
    largest = bw.compare(WEIGHTS, stored).max_error
    assert 0.9 * bw.error_bound(stored) < largest <= bw.error_bound(stored, 1e-4)


@pytest.mark.parametrize("change", [0.1, -0.2])
def test_scale_sensitivity_matches_its_definition(change):
    def mse(factor):
        scale = np.abs(WEIGHTS).max() / 127 * factor
        return np.mean((np.rint(WEIGHTS / scale).clip(-128, 127) * scale - WEIGHTS) ** 2)

    expected = abs(mse(1 + change) - mse(1)) / (abs(change) * mse(1))
    assert bw.scale_sensitivity(WEIGHTS, "int8", change) == pytest.approx(expected, rel=1e-3)


def test_outlier_impact_counts_the_clipping_error():
    assert bw.outlier_impact(bw.generate_weights_with_outliers(10_000), 98) < 0.01
    assert bw.outlier_impact(WEIGHTS, 99, "int4") > 1.5


def test_lossless_weights_have_neutral_figures():
    assert (bw.scale_sensitivity(np.zeros(8)), bw.outlier_impact(np.zeros(8))) == (0, 1)


def test_unsuitable_formats_are_refused():
    with pytest.raises(bw.FormatError, match="even steps"):
        bw.error_bound(bw.quantize(WEIGHTS, "nf4"))
    with pytest.raises(bw.FormatError, match="float32 scales"):
        bw.scale_sensitivity(WEIGHTS, "q4_0")


def test_bounds():
    assert (bw.gaussian_bound_db(4.5), bw.ideal_sqnr_db(8)) == pytest.approx((27.09, 49.93), 1e-3)


def test_the_pareto_front_is_what_nothing_dominates():
    points = [tuple(p) for p in np.random.default_rng(0).integers(12, size=(60, 2)) * [1, -1]]
    points = [(size, error - size) for size, error in points] * 2
    undominated = [
        p for p in points if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points)
    ]
    assert bw.pareto_front(points, lambda p: p[0], lambda p: p[1]) == sorted(undominated)

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose

import bitwright as bw
from bitwright.merging import arrays
from tests.arrays import assert_identical, random
from tests.merging import reference
from tests.peers import require_module

DTYPES = [np.float32, np.float16, ml_dtypes.bfloat16]


def family(shape, dtype=np.float32, count=2):
    base = random(*shape)
    models = [(base + 0.1 * random(*shape, seed=n + 1)).astype(dtype) for n in range(count)]
    return models, base.astype(dtype)


def assert_rounds(actual, expected, dtype):
    assert actual.dtype == dtype
    half_step = float(ml_dtypes.finfo(dtype).eps) / 2
    assert_allclose(actual.astype(np.float64), expected, rtol=half_step, atol=1e-6)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(37,), (301, 1001), (3, 4, 5, 7)])
def test_the_deterministic_methods_follow_their_papers(shape, dtype):
    models, base = family(shape, dtype)
    assert_rounds(bw.merge(models), reference.linear(models, [1, 1]), dtype)
    assert_rounds(bw.merge(models, weights=[1, 3]), reference.linear(models, [1, 3]), dtype)
    assert_rounds(bw.merge(models, "slerp", weights=[3, 1]), reference.slerp(*models, 0.25), dtype)
    for given, used in (None, [0.5, 0.5]), ([0.7, -1], [0.7, -1]):
        merged = bw.merge(models, "task-arithmetic", base=base, weights=given)
        assert_rounds(merged, reference.task_arithmetic(models, base, used), dtype)
    merged = bw.merge(models, "ties", base=base, weights=[1, 2], density=[0.3, 0.6], scale=1.5)
    assert_rounds(merged, reference.ties(models, base, [1, 2], [0.3, 0.6], 1.5), dtype)


def test_ties_of_three_models_in_many_slabs(monkeypatch):
    monkeypatch.setattr(arrays, "_SLAB", 5000)
    models, base = family((200, 301), ml_dtypes.bfloat16, count=3)
    expected = reference.ties(models, base, [1] * 3, [0.2] * 3)
    assert_rounds(bw.merge(models, "ties", base=base), expected, ml_dtypes.bfloat16)


def test_ties_of_many_models():
    models, base = family((7, 301), count=19)
    expected = reference.ties(models, base, [1] * 19, [0.2] * 19)
    assert_rounds(bw.merge(models, "ties", base=base), expected, np.float32)


def test_ties_keeps_an_exact_count_of_equal_changes_and_leaves_the_rest():
    zeros, ones = np.zeros(2000, np.float32), np.ones(2000, np.float32)
    merged = bw.merge([-ones, zeros], "ties", base=zeros, density=0.3)
    assert merged.tolist() == [-1] * 600 + [0] * 1400
    summed = bw.merge([ones, 3 * ones], "ties", base=zeros, density=1, normalize=False)
    assert (summed == 4).all()


def test_float64_keeps_its_precision_and_mixed_types_widen():
    first, second = np.random.default_rng(0).standard_normal((2, 1001))
    assert_allclose(bw.merge([first, second]), (first + second) / 2, rtol=1e-15)
    mixed = [first.astype(np.float16), second.astype(ml_dtypes.bfloat16)]
    assert_rounds(bw.merge(mixed), reference.linear(mixed, [1, 1]), np.float32)


def test_any_layout_and_degenerate_shapes():
    models, _ = family((40, 66))
    views = [np.asfortranarray(models[0])[:, ::2], models[1][:, ::2]]
    assert_identical(bw.merge(views), bw.merge([view.copy() for view in views]))
    assert bw.merge([np.float32(1), np.float32(2)]) == 1.5
    assert bw.merge([np.empty((0, 3))] * 2, "slerp").shape == (0, 3)


@pytest.mark.parametrize("method", ["linear", "task-arithmetic", "ties", "dare"])
@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, np.float64])
@pytest.mark.parametrize("shape", [(611, 1001), (3, 4, 5)])
def test_column_major_arrays_give_the_same_values(method, dtype, shape):
    models, base = family(shape, dtype)
    base = None if method == "linear" else base
    expected = bw.merge(models, method, base=base)
    turned = [*map(np.asfortranarray, models)]
    for given in base, base if base is None else np.asfortranarray(base):
        assert_identical(bw.merge(turned, method, base=given), expected)


@pytest.mark.parametrize("method", ["slerp", "ties"])
def test_a_column_major_array_is_at_fault_where_it_is_indexed(method):
    models, base = family((20, 70), ml_dtypes.bfloat16)
    models[1][3, 5] = np.nan
    *models, base = map(np.asfortranarray, [*models, base])
    with pytest.raises(bw.TensorError, match=r"array 1 has NaN at position \(3, 5\)"):
        bw.merge(models, method, base=None if method == "slerp" else base)


def test_slerp_is_linear_where_the_angle_is_undefined():
    one = random(50)
    for other in (one, -one, 0 * one):
        assert_identical(bw.merge([one, other], "slerp"), bw.merge([one, other]))


def test_dare_is_unbiased_across_seeds():
    models, base = family((2000,))
    draws = np.array([bw.merge(models, "dare", base=base, density=0.3, seed=s) for s in range(400)])
    variance = sum((0.5 * (model - base)) ** 2 for model in models) * 0.7 / 0.3
    expected = reference.task_arithmetic(models, base, [0.5, 0.5])
    scores = (draws.mean(axis=0, dtype=np.float64) - expected) / np.sqrt(variance / len(draws))
    assert abs(scores.mean()) < 0.08
    assert scores.std() == pytest.approx(1, abs=0.06)


def test_dare_draws_independently_and_the_same_on_any_threads():
    zeros = np.zeros(600_000, np.float32)

    def draw(threads):
        bw.set_threads(threads)
        return bw.merge([zeros + 1, zeros + 2], "dare", base=zeros, seed=7).astype(int)

    drawn = draw(1)
    assert_identical(drawn, draw(3))
    neighbours = np.bincount(4 * drawn[::2] + drawn[1::2]) / (len(drawn) / 2)
    assert_allclose(neighbours, 1 / 16, rtol=0.04)


@pytest.mark.parametrize("method", ["slerp", "ties", "dare"])
def test_values_that_are_not_finite_are_located(method):
    models, base = family((9, 70))
    models[1][3, 5] = np.inf
    with pytest.raises(bw.TensorError, match=r"array 1 has inf at position \(3, 5\)"):
        bw.merge(models, method, base=None if method == "slerp" else base)


LARGE = np.full(3, 6e4, np.float16)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"normalize": False}, "overflow float16"),
        ({"method": "mean"}, "unknown merge method"),
        ({"method": "ties"}, "needs the base"),
        ({"base": LARGE}, "takes no base"),
        ({"method": "ties", "base": LARGE[:2]}, "the base has shape"),
        ({"method": "dare", "base": LARGE, "density": 0}, "density must be"),
        ({"density": 0.5}, "for ties and dare"),
        ({"scale": 2}, "methods that take a base"),
        ({"weights": [1]}, "each of the 2 models"),
        ({"weights": [1, np.nan]}, "finite weight"),
        ({"weights": [1, -1]}, "add up to more than 0"),
        ({"output": "merged.gguf"}, "take no output"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(bw.BitwrightError, match=message):
        bw.merge([LARGE, LARGE], **options)


@pytest.mark.parametrize(
    ("method", "ours", "theirs"),
    [
        ("linear", {"weights": [1, 3]}, {"weight": [1.0, 3.0]}),
        ("slerp", {"weights": [3, 1]}, {"t": 0.25}),
        ("task_arithmetic", {"weights": [0.7, -1]}, {"weight": [0.7, -1.0]}),
        ("ties", {"density": 0.3}, {"weight": 1.0, "density": 0.3}),
        (
            "ties",
            {"weights": [1, 2], "scale": 2},
            {"weight": [1.0, 2.0], "density": 0.2, "lambda": 2.0},
        ),
    ],
)
def test_it_matches_mergekit(method, ours, theirs):
    torch, peer = require_module("torch"), require_module("mergekit.merge_methods")
    # In float32, since mergekit's choice among equal changes is left to an unstable sort.
    models, base = family((301, 501))
    inputs = models if method in ("linear", "slerp") else [*models, base]
    base_index = {"linear": None, "slerp": 0}.get(method, 2)
    tensors = [*map(torch.from_numpy, inputs)]
    expected = peer.merge_tensors(tensors, method, parameters=theirs, base_index=base_index)
    merged = bw.merge(models, method, base=base if base_index else None, **ours)
    assert_allclose(merged, expected.numpy(), rtol=1e-5, atol=1e-6)

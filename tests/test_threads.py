import threading

import pytest

import bitwright as bw
from bitwright.threads import SMALL_TENSOR, map_in_threads, map_tensors


@pytest.fixture(autouse=True)
def three_threads():
    bw.set_threads(3)


def test_small_jobs_run_at_once_and_each_keeps_to_its_thread():
    together = threading.Barrier(3, timeout=30)

    def threads_used(_):
        together.wait()
        return set(map_in_threads(lambda _: threading.get_ident(), range(1000)))

    used = list(map_tensors(threads_used, range(3), lambda _: 1))
    assert list(map(len, used)) == [1, 1, 1]
    assert sorted(map_in_threads(lambda _: together.wait(), range(3))) == [0, 1, 2]


def test_a_large_job_waits_its_turn_and_has_every_thread():
    together, begun, large = threading.Barrier(3, timeout=30), [], SMALL_TENSOR + 1

    def work(size):
        begun.append(size)
        if size == large:
            map_in_threads(lambda _: together.wait(), range(3))
        return size

    results = map_tensors(work, [1, 2, large, large, 3], int)
    assert [next(results) for _ in range(3)] == sorted(begun) == [1, 2, large]
    assert list(results) == [large, 3]


def test_the_first_error_comes_after_the_results_before_it():
    results = map_tensors(lambda key: {0: "a", 1: "b"}[key], range(100), lambda _: 1)
    assert [next(results), next(results)] == ["a", "b"]
    with pytest.raises(KeyError, match="2"):
        next(results)


def test_bad_thread_counts():
    with pytest.raises(bw.BitwrightError, match="not 0"):
        bw.set_threads(0)


def test_an_error_in_one_job_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        map_in_threads(lambda number: 1 / number, range(-20, 20))

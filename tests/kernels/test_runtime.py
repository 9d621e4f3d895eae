"""Threads, processes, caches and processors."""

import hashlib
import multiprocessing
import os
import platform
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import bitwright as bw
from tests.arrays import student_t
from tests.processes import packages_imported, run_python

WEIGHTS = student_t((700, 2048))


def digest(name="q4_0"):
    return hashlib.sha256(bw.quantize(WEIGHTS, name).data).hexdigest()


def digests_elsewhere(names, **environment):
    code = f"""
import hashlib, numpy as np, bitwright as bw
w = np.random.default_rng(0).standard_normal((9, 512)).astype(np.float16)
for name in {names}:
    q = bw.quantize(w, name, "minmax")
    print(hashlib.sha256(q.data.tobytes() + q.dequantize(np.float16).tobytes()).hexdigest())
"""
    return run_python("-c", code, **environment).stdout


@pytest.mark.parametrize("name", ["q4_0", "q4_k", "int4", "nf4-dq"])
def test_results_are_the_same_at_any_thread_count(name):
    results = set()
    for count in (1, 2, 5):
        bw.set_threads(count)
        results.add((digest(name), bw.measure(WEIGHTS, name, "mse")))
    assert len(results) == 1


def test_calls_from_several_threads():
    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(digest, ["q4_0"] * 24)) == {digest()}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_calls_after_a_fork():
    expected = digest()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(digest).get(60) == expected


def test_no_writable_cache_folder(tmp_path):
    (tmp_path / "file").touch()
    unusable = str(tmp_path / "file" / "cache")
    assert digests_elsewhere(["q4_0"], NUMBA_CACHE_DIR=unusable) == digests_elsewhere(["q4_0"])


def test_a_second_process_compiles_nothing():
    digest()
    code = """
from bitwright import Format
from bitwright.kernels.encode import encoder
print(len(encoder(Format.parse("q4_0"), "minmax").stats.cache_misses))
"""
    assert run_python("-c", code).stdout == "0\n"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86 processors")
@pytest.mark.parametrize("features", ["+avx2,+fma,+f16c", "+sse4.2"])
def test_older_processors_give_the_same_bytes(features):
    names = ["q5_1", "nf4"]
    older = digests_elsewhere(names, NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES=features)
    assert older == digests_elsewhere(names)


@pytest.mark.parametrize("order", ["C", "F"])
def test_sixteen_bit_input_is_never_widened_whole(order):
    weights = np.ones((2048, 2048), np.float16, order)
    bw.quantize(weights, "q4_0")
    tracemalloc.start()
    try:
        bw.quantize(weights, "q4_0")
        assert tracemalloc.get_traced_memory()[1] < weights.nbytes
    finally:
        tracemalloc.stop()


def test_importing_the_package_loads_no_numba():
    assert "numba" not in packages_imported("-c", "import bitwright as bw; bw.Format, bw.quantize")

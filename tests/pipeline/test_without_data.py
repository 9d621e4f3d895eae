"""Workers must give what one process gives. The cluster listens on the loopback interface only."""

import os
import signal
import socket
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest

import bitwright as bw
from bitwright.analysis import workers
from bitwright.checkpoints.tensor import Tensor
from bitwright.cli import cluster as cluster_option
from tests.arrays import random
from tests.gguf_files import write_skeleton
from tests.peers import require_module
from tests.processes import error_line, run_command
from tests.toy_models import llama_parts, save_model

LAYERS = 48  # Twice as many matrices, which is more than may be waiting at once.


def llama_tensors(seed=0):
    """With uneven norms and outliers, so that importance differs from layer to layer."""
    _, found = llama_parts(LAYERS, seed)
    for number, (name, weights) in enumerate(found.items(), seed):
        if "norm" in name:
            found[name] = random(64, seed=number)
        elif "down_proj" in name:
            weights **= 3
    return found


@pytest.fixture
def source(tmp_path):
    return save_model(tmp_path / "m", llama_tensors(), llama_parts(LAYERS)[0], 2)


@pytest.fixture
def expected(source, tmp_path):
    return bw.compress(source, tmp_path / "alone.safetensors", "q4_0").paths[0].read_bytes()


@pytest.fixture(scope="module")
def cluster():
    distributed = require_module("distributed")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, scheduler_kwargs={"dashboard": False}, **loopback
    ) as started:
        yield started


class Immediate(Executor):
    """Calls `before` and runs each task as it is submitted."""

    def __init__(self, before):
        self.before = before

    def submit(self, function, *arguments):
        self.before()
        future = Future()
        future.set_result(function(*arguments))
        return future


def test_the_commands_agree_with_one_process(capsys, cluster, source, expected, monkeypatch):
    alone = run_command(capsys, "analyze", source, "-f", "q4_0,int8", "--tensors")
    scheduler = "--scheduler", cluster.scheduler_address
    assert (
        run_command(capsys, "analyze", source, "-f", "q4_0,int8", "--tensors", *scheduler) == alone
    )

    monkeypatch.chdir(source.parent)  # The workers stay where they were.
    status, *_ = run_command(
        capsys, "quantize", "m", "-o", "q.safetensors", "-f", "q4_0", *scheduler
    )
    assert status == 0
    assert (source.parent / "q.safetensors").read_bytes() == expected


def test_only_workers_read_the_matrices(cluster, source, expected, tmp_path, monkeypatch):
    read, values = [], Tensor.values

    def recorded(tensor):
        read.append(tensor.shape)
        return values(tensor)

    with cluster.get_client() as client, monkeypatch.context() as patch:
        patch.setattr(Tensor, "values", recorded)
        report = bw.compress(source, tmp_path / "q.safetensors", "q4_0", executor=client)
    assert set(read) == {(64,)}
    assert report.paths[0].read_bytes() == expected


@pytest.mark.parametrize("as_executor", [False, True])
def test_a_worker_killed_midway_changes_no_byte(cluster, source, expected, tmp_path, as_executor):
    with cluster.get_client() as client:
        client.wait_for_workers(2)  # A killed one is started again.
        executor = client.get_executor() if as_executor else client
        alive = list(client.run(os.getpid).values())

        def kill_one(done, total):
            if len(alive) == 2 and done > total / 5:
                os.kill(alive.pop(), signal.SIGKILL)

        output = tmp_path / "q.safetensors"
        bw.compress(source, output, "q4_0", executor=executor, progress=kill_one)
    assert len(alive) == 1
    assert output.read_bytes() == expected


def test_a_broken_process_pool_leaves_no_output(source, expected, tmp_path):
    output = tmp_path / "out" / "q.safetensors"
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert bw.compress(source, output, "q4_0", executor=pool).paths[0].read_bytes() == expected
        output.unlink()
        alive = [pool.submit(os.getpid).result()]

        def kill(done, total):
            if alive and done > total / 5:
                os.kill(alive.pop(), signal.SIGKILL)

        with pytest.raises(bw.BitwrightError, match="workers failed: BrokenProcessPool"):
            bw.compress(source, output, "q4_0", executor=pool, progress=kill)
    assert not list(output.parent.iterdir())


def test_quantized_and_gguf_sources(tmp_path):
    write_skeleton(source := tmp_path / "0.gguf", layers=2)
    for number, format in enumerate(["q8_0", "q4_0"], 1):
        alone, shared = tmp_path / f"{number}.gguf", tmp_path / "shared.gguf"
        bw.compress(source, alone, format, allow_requantize=True)
        with ThreadPoolExecutor(2) as pool:
            bw.compress(source, shared, format, allow_requantize=True, executor=pool)
        assert shared.read_bytes() == alone.read_bytes()
        source = alone


def test_results_wait_in_bounded_memory(source, monkeypatch):
    monkeypatch.setattr(workers, "MOST_WAITING_BYTES", 100)
    submitted = []
    pool = workers.Workers(Immediate(lambda: submitted.append(1)), bw.inspect(source).checkpoint)
    for size, most in (0, workers.MOST_WAITING_TASKS), (20, 5), (1000, 2):
        submitted.clear()
        results = enumerate(pool.map(abs, [size] * 200, abs))
        assert max(len(submitted) - used for used, _ in results) == most


def test_a_worker_must_see_the_same_files(source):
    def replace_model():
        save_model(source, llama_tensors(seed=1), shards=2)

    with pytest.raises(bw.CheckpointError, match="a worker has a different file"):
        bw.analyze(source, "int8", executor=Immediate(replace_model))
    with pytest.raises(bw.CheckpointError, match="shared storage"):
        bw.analyze(source, "int8", executor=Immediate(next(source.glob("*.safetensors")).unlink))


def test_a_fault_on_a_worker_names_its_tensor(tmp_path):
    tensors = llama_tensors()
    tensors["model.layers.3.self_attn.q_proj.weight"][1, 2] = np.nan
    source = save_model(tmp_path / "m", tensors)
    with ThreadPoolExecutor(2) as pool:
        with pytest.raises(bw.TensorError, match=r"^model\.layers\.3\.self_attn.*NaN"):
            bw.compress(source, tmp_path / "q.safetensors", "q4_0", executor=pool)
        with pytest.raises(bw.FormatError, match="one process"):
            bw.compress(source, tmp_path / "q.safetensors", calibrate=True, executor=pool)


def test_no_scheduler_is_one_line(capsys, source, monkeypatch):
    require_module("distributed")
    monkeypatch.setattr(cluster_option, "CONNECT_SECONDS", 0.2)
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{not_listening.getsockname()[1]}"
        assert "no Dask scheduler answered" in error_line(
            capsys, "analyze", source, "--scheduler", address
        )

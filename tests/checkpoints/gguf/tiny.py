"""Where asv_bench.peers.planning_quality takes `run` from."""

from tests.llama_cpp import run as run

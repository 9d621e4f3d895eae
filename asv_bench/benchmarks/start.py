"""What a new process pays before any work: imports, and loading or compiling kernels."""

from . import ROOT

FIRST_CALL = "import bitwright; bitwright.quantize([1.0] * 256, 'q4_k')"


class Start:
    repeat = 3

    def timeraw_import(self):
        return "import bitwright"

    def timeraw_import_the_command_line_and_pipeline(self):
        return "import bitwright.cli, bitwright.pipeline"

    def timeraw_first_call(self):
        return FIRST_CALL


class ColdCompile:
    """Small is one format's kernels, and large those of every family."""

    params = ("small", "large")
    param_names = ("size",)
    repeat, warmup_time = 1, 0

    def timeraw_compile(self, size):
        setup = f"""
            import os, sys, tempfile
            empty = tempfile.TemporaryDirectory()
            os.environ["NUMBA_CACHE_DIR"] = empty.name
            sys.path.append({ROOT.as_posix()!r})
        """
        every_family = "from asv_bench.benchmarks import families; families.call_each_family()"
        return FIRST_CALL if size == "small" else every_family, setup

"""The time and peak memory of whole processes (Linux only)."""

import re
import subprocess
import sys
import time
from pathlib import Path


def run(*command, kinds=("RssAnon",)):
    """Seconds, and each kind of memory's peak in MB. Mapped files are not anonymous memory."""
    started, peaks = time.perf_counter(), dict.fromkeys(kinds, 0)
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text()
        for kind, peak in peaks.items():
            peaks[kind] = max([peak, *map(int, re.findall(rf"{kind}:\s+(\d+)", status))])
        time.sleep(0.005)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - started, *(peak * 1024 / 1e6 for peak in peaks.values())


def quantize(model, output, *options, **watched):
    command = sys.executable, "-m", "bitwright", "quantize", model, "-o", output, *options
    return run(*command, **watched)

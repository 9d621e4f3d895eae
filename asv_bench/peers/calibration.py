"""Speed of percentiles and calibrators, beside NumPy and torch's observers.

python -m asv_bench.peers.calibration [--side 4096]
"""

import argparse
from functools import partial

import numpy as np
import torch
from torch.ao.quantization import observer

import bitwright as bw
from asv_bench.benchmarks import student_t
from asv_bench.peers.racing import best_in_turns, rate


def race(label, values, ours, theirs):
    our_seconds, their_seconds = best_in_turns(ours, theirs)
    print(
        f"{label:44} {rate(values, our_seconds)}  peer {rate(values, their_seconds)}  "
        f"{their_seconds / our_seconds:5.1f}x"
    )


def calibrate(batches):
    calibrator = bw.HistogramCalibrator()
    for batch in batches:
        calibrator.update(batch)
    return calibrator


def observe(batches):
    peer = observer.HistogramObserver()
    for batch in batches:
        peer(torch.from_numpy(batch))
    return peer


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=4096)
    side = parser.parse_args().side
    torch.set_num_threads(bw.get_threads())
    values = student_t((side, side))

    for q, axis in (99.99, None), (50, None), ([0.1, 99.9], None), (99.9, 1):
        ours, theirs = (partial(each.percentile, values, q, axis) for each in (bw, np))
        assert np.array_equal(ours(), theirs())
        race(f"percentile {q}, axis {axis}", values, ours, theirs)

    for label, data in ("Student t", values), ("after ReLU", values.clip(0)):
        for count in 1, 16:
            batches = np.array_split(data, count)
            ours, theirs = partial(calibrate, batches), partial(observe, batches)
            race(f"histogram, {label}, batches: {count}", data, ours, theirs)
    race(
        "histogram and its int8-asym parameters",
        values,
        lambda: calibrate([values]).parameters("int8-asym"),
        lambda: observe([values]).calculate_qparams(),
    )


if __name__ == "__main__":
    main()

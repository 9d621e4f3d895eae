"""Speed of the integer and NF4 formats and of error measurement, beside torchao and bitsandbytes.

python -m asv_bench.peers.torch_formats [--shape 3001x2816] [--bfloat16]
"""

import argparse
from functools import partial

import bitsandbytes.functional as bnb
import torch
from torchao.quantization import quant_primitives as ao
from torchao.quantization.utils import compute_error

import bitwright as bw
from asv_bench.benchmarks import student_t
from asv_bench.peers.racing import best_seconds, rate, read_seconds
from bitwright.quantization.inputs import as_floats


def torchao_codes(weights, block, mapping, dtype, low, high):
    scale, zero = ao.choose_qparams_affine(weights, mapping, block, dtype, low, high)
    return ao.quantize_affine(weights, block, scale, zero, dtype, low, high), scale, zero


_INT4 = ((1, 32), ao.MappingType.ASYMMETRIC, torch.uint8, 0, 15)


@torch.compile
def torchao_int4(weights):
    codes, scale, zero = torchao_codes(weights, *_INT4)
    return codes[:, ::2] | codes[:, 1::2] << 4, scale, zero


@torch.compile
def torchao_int8(weights):
    block = (1, weights.shape[1])
    return torchao_codes(weights, block, ao.MappingType.SYMMETRIC, torch.int8, -128, 127)


@torch.compile
def torchao_sqnr(weights):
    codes, scale, zero = torchao_codes(weights, *_INT4)
    return compute_error(weights, ao.dequantize_affine(codes, _INT4[0], scale, zero, *_INT4[2:]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", default="4096x4096")
    parser.add_argument("--bfloat16", action="store_true")
    options = parser.parse_args()
    torch.set_num_threads(bw.get_threads())
    shape = tuple(map(int, options.shape.split("x")))
    dtype = torch.bfloat16 if options.bfloat16 else torch.float32
    tensor, second = (torch.from_numpy(student_t(shape, seed)).to(dtype) for seed in (0, 1))
    weights, other = map(as_floats, (tensor, second))

    races = {
        "int4-g32-asym": (partial(bw.quantize, weights, "int4-g32-asym"), torchao_int4),
        "int8-ch": (partial(bw.quantize, weights, "int8-ch"), torchao_int8),
        "analyze": (partial(bw.analyze, weights, ["int4-g32-asym"]), torchao_sqnr),
        "nf4": (partial(bw.quantize, weights, "nf4"), bnb.quantize_nf4),
    }
    # Ours all run first, as torch's idle threads spin.
    reading = read_seconds(weights)
    print(f"{'reading once':14} {rate(weights, reading)}")
    comparing = best_seconds(partial(bw.compare, weights, other))
    ratio = comparing / read_seconds(weights, other)
    print(f"{'compare':14} {rate(weights, comparing)}, {ratio:.2f}x the time of reading both")
    ours = {label: best_seconds(function) for label, (function, _) in races.items()}
    small = weights[0, :1024].copy()
    for name in ("int8", "int4-g32-asym", "q4_0", "q4_k"):
        seconds = best_seconds(partial(bw.quantize, small, name), 0.05)
        print(f"{name:14} {seconds * 1e6:.1f} µs for 1,024 values")
    for label, (_, peer) in races.items():
        theirs = best_seconds(partial(peer, tensor))
        print(
            f"{label:14} {rate(weights, ours[label])}, peer {rate(weights, theirs)}, "
            f"{theirs / ours[label]:.1f}x; {ours[label] / reading:.2f}x the time of reading once"
        )


if __name__ == "__main__":
    main()

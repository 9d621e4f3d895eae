"""The table of docs/formats.md: each format's size and error with `minmax` and with `mse`."""

import bitwright as bw
from asv_bench.benchmarks import student_t

FAMILIES = {
    "GGUF": "q8_0 q6_k q5_1 q5_k q5_0 q4_1 q4_k q4_0 iq4_nl iq4_xs mxfp4 q3_k q2_k",
    "Integer": "int8 int8-ch int4-ch int4-g32-f16 int4-g32-asym-f16 int3-g64-f16",
    "Float": "fp8-e4m3 fp8-e5m2 mxfp8 mxfp8-e5m2 nvfp4 fp4",
    "Table": "nf4 nf4-dq lloyd4",
}

if __name__ == "__main__":
    weights = student_t((1024, 4096))
    print(
        "| Family | Format | Bits per weight | SQNR dB, `minmax` | `mse` |\n|---|---|---|---|---|"
    )
    for family, names in FAMILIES.items():
        for name in names.split():
            bits = bw.Format.parse(name).bits_per_weight(weights.shape)
            plain, searched = (bw.measure(weights, name, m).sqnr_db for m in ("minmax", "mse"))
            print(f"| {family} | `{name}` | {bits:.2f} | {plain:.2f} | {searched:.2f} |")

"""Read, transform, write: one loop for every container."""

from bitwright.pipeline.compression import compress, plan_output, write_output
from bitwright.pipeline.encoding import Encoder, encode, ready_slabs
from bitwright.pipeline.report import CompressionReport

__all__ = [
    "CompressionReport",
    "Encoder",
    "compress",
    "encode",
    "plan_output",
    "ready_slabs",
    "write_output",
]

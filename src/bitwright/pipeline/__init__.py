"""Read, transform, write: one loop for every container."""

from bitwright.pipeline.compression import compress
from bitwright.pipeline.encoding import Encoder, encode, ready_slabs
from bitwright.pipeline.outputs import plan_output
from bitwright.pipeline.report import CompressionReport
from bitwright.pipeline.writing import write_output

__all__ = [
    "CompressionReport",
    "Encoder",
    "compress",
    "encode",
    "plan_output",
    "ready_slabs",
    "write_output",
]

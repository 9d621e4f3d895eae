"""What is stored: records, names and exact sizes."""

from bitwright.formats.format import Format, Part
from bitwright.formats.ggml import GGML_FORMATS
from bitwright.formats.names import as_format

__all__ = ["GGML_FORMATS", "Format", "Part", "as_format"]

"""The keys of the metadata."""

VERSION = "1"
VERSION_KEY = "bitwright.version"
TENSORS_KEY = "bitwright.tensors"
TIES_KEY = "bitwright.ties"
FILE_PREFIX = "bitwright.file."

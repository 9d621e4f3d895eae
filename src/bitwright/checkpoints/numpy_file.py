"""NumPy's .npy and .npz files, mapped and never unpickled."""

import shutil
import struct
import tempfile
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from bitwright.checkpoints.mapping import checked_shape, map_array
from bitwright.checkpoints.tensor import Tensor
from bitwright.errors import BitwrightError, CheckpointError, naming
from bitwright.formats import Part

# A zip member's local header, down to the lengths of the name and extra field that follow it.
_LOCAL_HEADER = struct.Struct("<26xHH")
_DAMAGE = (
    ValueError, TypeError, EOFError, SyntaxError, RuntimeError,
    tokenize.TokenError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip


@dataclass(frozen=True)
class _Header:
    part: Part
    fortran_order: bool
    nbytes: int


def read_npy(path: Path) -> dict[str, Tensor]:
    with _reporting_damage(), path.open("rb") as file:
        header = _read_header(file, path.stat().st_size)
    return {path.stem: _tensor(path.stem, header, partial(_map, path, 0, header))}


def read_npz(path: Path) -> dict[str, Tensor]:
    tensors = {}
    size = path.stat().st_size
    with _reporting_damage(), path.open("rb") as file, zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            with naming(name):
                if name in tensors:
                    raise CheckpointError("is in the archive twice")
                if not 0 <= member.header_offset < size:
                    raise CheckpointError("lies outside the file")
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise CheckpointError("is compressed in a way that NumPy does not use")
                with archive.open(member) as stream:
                    header = _read_header(stream, member.file_size)
                if member.compress_type == zipfile.ZIP_DEFLATED:
                    load = partial(_inflate, path, member, header)
                else:
                    file.seek(member.header_offset)
                    lengths = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
                    start = file.tell() + sum(lengths)
                    if start + member.file_size > size:
                        raise CheckpointError("passes the end of the file")
                    load = partial(_map, path, start, header)
            tensors[name] = _tensor(name, header, load)
    return tensors


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except BitwrightError:
        raise
    except _DAMAGE as error:
        raise CheckpointError(f"truncated, damaged or not a NumPy file ({error})") from None


def _read_header(stream: IO[bytes], size: int) -> _Header:
    major, _ = np.lib.format.read_magic(stream)
    read = (
        np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    )
    shape, fortran_order, dtype = read(stream)
    if dtype.kind not in "biufc":
        raise CheckpointError(f"holds {dtype}, not numbers")
    header = _Header(Part(dtype, checked_shape(shape)), fortran_order, stream.tell())
    if header.nbytes + header.part.nbytes > size:
        raise CheckpointError(f"truncated: {size:,} bytes cannot hold {dtype} of shape {shape}")
    return header


def _tensor(name: str, header: _Header, load: Callable[[], np.ndarray]) -> Tensor:
    dtype, shape = header.part
    return Tensor(name, shape, dtype.newbyteorder("="), header.part.nbytes, load)


def _map(path: Path, start: int, header: _Header) -> np.ndarray:
    dtype, shape = header.part
    if header.fortran_order:
        array = map_array(path, start + header.nbytes, dtype, shape[::-1]).T
    else:
        array = map_array(path, start + header.nbytes, dtype, shape)
    return array.astype(dtype.newbyteorder("="), copy=False)


def _inflate(path: Path, member: zipfile.ZipInfo, header: _Header) -> np.ndarray:
    """Through a temporary file, so that memory does not follow the tensor's size."""
    with (
        naming(str(path)),
        _reporting_damage(),
        zipfile.ZipFile(path) as archive,
        archive.open(member) as stream,
        tempfile.NamedTemporaryFile() as inflated,
    ):
        shutil.copyfileobj(stream, inflated, 1 << 20)
        inflated.flush()
        return _map(Path(inflated.name), 0, header)

"""Compiles kernels on first use, with one set of flags, and keeps their machine code on disk."""

import hashlib
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache, wraps
from pathlib import Path
from typing import Annotated, Any, ParamSpec, TypeVar, get_type_hints

import numba
import numpy as np
from numba.core import types
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

from bitwright.formats import Format
from bitwright.formats.grids import Table
from bitwright.kernels.simd import compile_time

Function = TypeVar("Function", bound=Callable[..., Any])
Variant = ParamSpec("Variant")

# Kernels declare their arguments with these. Read-only inputs also accept writable arrays.
Bytes = Annotated[np.ndarray, types.Array(types.uint8, 1, "C", readonly=True)]
Floats = Annotated[np.ndarray, types.Array(types.float32, 1, "C", readonly=True)]
Doubles = Annotated[np.ndarray, types.Array(types.float64, 1, "C", readonly=True)]
FloatMatrix = Annotated[np.ndarray, types.Array(types.float32, 2, "C", readonly=True)]
Indices = Annotated[np.ndarray, types.Array(types.int64, 1, "C", readonly=True)]
OutBytes = Annotated[np.ndarray, types.uint8[::1]]
OutFloats = Annotated[np.ndarray, types.float32[::1]]
OutFloatMatrix = Annotated[np.ndarray, types.float32[:, ::1]]
OutDoubles = Annotated[np.ndarray, types.float64[::1]]
_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}

# No fastmath, which hides NaN. No allocation, so no reference counting and a faster start.
_FLAGS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

compile_time(Format)


def helper(function: Function) -> Function:
    """A Numba function that melts into the kernels that call it."""
    return _internal(function, forceinline=True)


def subroutine(function: Function) -> Function:
    """A Numba function that is too large to be worth copying into each caller."""
    return _internal(function, forceinline=False)


def _internal(function: Any, forceinline: bool) -> Any:
    dispatcher = numba.njit(forceinline=forceinline, no_cpython_wrapper=True, **_FLAGS)(function)
    specialize = dispatcher.get_call_template

    def without_literals(kinds: Any, keywords: Any) -> Any:
        # Numba would otherwise compile the function again for each constant passed to it.
        return specialize(tuple(map(types.unliteral, kinds)), keywords)

    dispatcher.get_call_template = without_literals
    return dispatcher


def kernel(build: Callable[Variant, Function]) -> Callable[Variant, Function]:
    """Turn a function that returns a loop into one that returns that loop compiled.

    The arguments of `build` select a variant and must be identified by their `repr`. The loop's
    annotations give its one signature. It runs without the GIL.
    """

    @wraps(build)
    def compiled(*variant: Variant.args, **keywords: Variant.kwargs) -> Function:
        loop = build(*variant, **keywords)
        identity = _digest(build.__module__, build.__name__, repr((variant, keywords)))
        loop.__qualname__ = f"{build.__name__}_{identity}"  # Symbols are shared by the process.
        dispatcher = numba.njit(nogil=True, **_FLAGS)(loop)
        dispatcher._cache = _DiskCache(loop.__qualname__)
        hints = get_type_hints(loop, include_extras=True)
        hints.pop("return", None)
        dispatcher.compile(tuple(_SCALARS.get(h) or h.__metadata__[0] for h in hints.values()))
        dispatcher.disable_compile()
        return dispatcher

    return cache(compiled)  # type: ignore[return-value]


@lru_cache(maxsize=1024)
def kernel_format(format: Format) -> Format:
    """Formats that differ only in their axis or their codebook share machine code."""
    grid = format.grid
    if isinstance(grid, Table) and grid.stored:
        grid = Table(f"codebook{grid.bits}", grid.bits, stored=True)
    return replace(format, grid=grid, axis=0)


class _DiskCache(NullCache):
    """One file per kernel. Numba's own cache would miss edits to helpers in other files."""

    def __init__(self, name: str) -> None:
        self._name = name

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            saved = pickle.loads(self._path(context.codegen()).read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            return None
        return CompileResult._rebuild(context, *saved)

    def save_overload(self, signature: Any, result: Any) -> None:
        path = self._path(result.codegen)
        with suppress(OSError):  # With no writable folder, each process compiles for itself.
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
                file.write(dumps(result._reduce()))
            Path(file.name).replace(path)

    def _path(self, codegen: Any) -> Path:
        root = os.environ.get("NUMBA_CACHE_DIR") or user_cache_dir("bitwright", False)
        build = _digest(_source_digest(), repr(codegen.magic_tuple()), numba.__version__)
        return Path(root, f"kernels-{sys.implementation.cache_tag}-{build}", self._name)


@cache
def _source_digest() -> str:
    package = Path(__file__).parents[1]
    sources = sorted([*package.glob("kernels/**/*.py"), *package.glob("formats/*.py")])
    return _digest(*(source.read_text("utf-8") for source in sources))


def _digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16]

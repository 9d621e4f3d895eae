"""Stand-ins for run-time values. Arithmetic on them emits generic LLVM instructions."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

LANES = 16
BUILDER: ContextVar[ir.IRBuilder] = ContextVar("builder")

_FLOATS = {2: ir.HalfType(), 4: ir.FloatType(), 8: ir.DoubleType()}


def llvm_type(dtype: np.dtype, lanes: int | None = None) -> ir.Type:
    bits = 1 if dtype.kind == "b" else 8 * dtype.itemsize
    element = _FLOATS[dtype.itemsize] if dtype.kind == "f" else ir.IntType(bits)
    return element if lanes is None else ir.VectorType(element, lanes)


def lane_index(lane: int) -> ir.Constant:
    return ir.IntType(32)(lane)


def _arithmetic(floating: str, signed: str, unsigned: str = "", flip: bool = False) -> Any:
    def method(self: "Vector", other: Any) -> "Vector":
        left, right = alike(other, self) if flip else alike(self, other)
        name = {"f": floating, "u": unsigned or signed}.get(left.dtype.kind, signed)
        return left.holding(getattr(BUILDER.get(), name)(left.value, right.value))

    return method


def _comparison(symbol: str) -> Callable[["Vector", Any], "Vector"]:
    def method(self: "Vector", other: Any) -> "Vector":
        left, right = alike(self, other)
        builder = BUILDER.get()
        floating = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        compare = {"f": floating, "i": builder.icmp_signed}.get(
            left.dtype.kind, builder.icmp_unsigned
        )
        return Vector(compare(symbol, left.value, right.value), np.bool_, left.lanes)

    return method


_Operator = Callable[["Vector", Any], "Vector"]


class Vector:
    """`lanes` numbers of one dtype, or a single number when `lanes` is None.

    In mixed arithmetic, constants and single numbers take the vector's dtype.
    """

    __array_ufunc__ = None  # NumPy scalars on the left defer to us.

    def __init__(self, value: ir.Value, dtype: DTypeLike, lanes: int | None) -> None:
        self.value, self.dtype, self.lanes = value, np.dtype(dtype), lanes

    def holding(self, value: ir.Value) -> "Vector":
        return Vector(value, self.dtype, self.lanes)

    def astype(self, dtype: DTypeLike) -> "Vector":
        """Convert each number. Floats truncate toward zero, and wide integers drop high bits."""
        old, new = self.dtype, np.dtype(dtype)
        if old.kind == "f" and new.kind == "f":
            name = "fpext" if new.itemsize > old.itemsize else "fptrunc"
        elif old.kind == "f":
            name = "fptosi"
        elif new.kind == "f":
            name = "sitofp" if old.kind == "i" else "uitofp"
        elif new.itemsize < old.itemsize:
            name = "trunc"
        else:
            name = "sext" if old.kind == "i" else "zext"
        converted = getattr(BUILDER.get(), name)(self.value, llvm_type(new, self.lanes))
        return Vector(converted, new, self.lanes)

    def view(self, dtype: DTypeLike) -> "Vector":
        """The same bits as another dtype."""
        new = np.dtype(dtype)
        lanes = self.lanes and self.lanes * self.dtype.itemsize // new.itemsize
        return Vector(BUILDER.get().bitcast(self.value, llvm_type(new, lanes)), new, lanes)

    def __getitem__(self, lane: Any) -> "Vector":
        index = lane.value if isinstance(lane, Vector) else lane_index(lane)
        return Vector(BUILDER.get().extract_element(self.value, index), self.dtype, None)

    def __neg__(self) -> "Vector":
        return self.holding(BUILDER.get().fneg(self.value)) if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> "Vector":
        return call_intrinsic("fabs", self)

    def __invert__(self) -> "Vector":
        return self ^ -1

    def __bool__(self) -> bool:
        raise TypeError("a run-time value cannot steer an @inline function: use where()")

    __add__: _Operator = _arithmetic("fadd", "add")
    __sub__: _Operator = _arithmetic("fsub", "sub")
    __mul__: _Operator = _arithmetic("fmul", "mul")
    __truediv__: _Operator = _arithmetic("fdiv", "")
    __floordiv__: _Operator = _arithmetic("", "udiv")  # Only sizes and positions are divided.
    __mod__: _Operator = _arithmetic("", "urem")
    __and__: _Operator = _arithmetic("", "and_")
    __or__: _Operator = _arithmetic("", "or_")
    __xor__: _Operator = _arithmetic("", "xor")
    __lshift__: _Operator = _arithmetic("", "shl")
    __rshift__: _Operator = _arithmetic("", "ashr", "lshr")
    __radd__: _Operator = __add__
    __rmul__: _Operator = __mul__
    __rsub__: _Operator = _arithmetic("fsub", "sub", flip=True)
    __rtruediv__: _Operator = _arithmetic("fdiv", "", flip=True)
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    __eq__ = _comparison("==")  # type: ignore[assignment]
    __ne__ = _comparison("!=")  # type: ignore[assignment]


class Pointer:
    """An address and the dtype stored there. Numba code can also index it."""

    def __init__(self, value: ir.Value, dtype: DTypeLike) -> None:
        self.value, self.dtype = value, np.dtype(dtype)

    def view(self, dtype: DTypeLike) -> "Pointer":
        pointer_type = llvm_type(np.dtype(dtype)).as_pointer()
        return Pointer(BUILDER.get().bitcast(self.value, pointer_type), dtype)

    def __add__(self, count: Any) -> "Pointer":
        offset = as_vector(count, np.dtype(np.int64), None)
        return Pointer(BUILDER.get().gep(self.value, [offset.value]), self.dtype)

    def __getitem__(self, index: Any) -> Any:
        return Vector(BUILDER.get().load((self + index).value, align=1), self.dtype, None)

    def __setitem__(self, index: Any, number: Any) -> None:
        value = as_vector(number, self.dtype, None).value
        BUILDER.get().store(value, (self + index).value, align=1)


def as_vector(operand: Any, dtype: np.dtype, lanes: int | None) -> Vector:
    """A constant, a list of constants or a single number as `lanes` numbers of `dtype`."""
    kind = llvm_type(dtype, lanes)
    if not isinstance(operand, Vector):
        number = float if dtype.kind == "f" else int
        if lanes is None:
            return Vector(kind(number(operand)), dtype, None)
        numbers = operand if isinstance(operand, list) else [operand] * lanes
        return Vector(kind([number(each) for each in numbers]), dtype, lanes)
    if operand.lanes is not None:
        if (operand.dtype, operand.lanes) != (dtype, lanes):
            raise TypeError(f"cannot mix {operand.lanes} × {operand.dtype} with {lanes} × {dtype}")
        return operand
    single = operand.astype(dtype)
    if lanes is None:
        return single
    builder = BUILDER.get()
    first = builder.insert_element(kind(None), single.value, lane_index(0))
    zeros = ir.VectorType(ir.IntType(32), lanes)(None)
    return Vector(builder.shuffle_vector(first, first, zeros), dtype, lanes)


def alike(*operands: Any) -> list[Vector]:
    """The operands in the type of the first vector among them, or else of the first number."""
    traced = [operand for operand in operands if isinstance(operand, Vector)]
    model = max(traced, key=lambda operand: operand.lanes is not None)
    return [as_vector(operand, model.dtype, model.lanes) for operand in operands]


def type_suffix(vector: Vector) -> str:
    element = f"{'f' if vector.dtype.kind == 'f' else 'i'}{8 * vector.dtype.itemsize}"
    return f"v{vector.lanes}{element}" if vector.lanes else element


def call_llvm(name: str, returns: ir.Type, *arguments: ir.Value) -> ir.Value:
    builder = BUILDER.get()
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    function = builder.module.globals.get(name) or ir.Function(builder.module, signature, name)
    return builder.call(function, arguments)


def call_intrinsic(name: str, *operands: Any) -> Vector:
    """Apply the element-wise LLVM intrinsic `name`."""
    first, *rest = alike(*operands)
    values = [first.value, *(operand.value for operand in rest)]
    return first.holding(call_llvm(f"llvm.{name}.{type_suffix(first)}", first.value.type, *values))

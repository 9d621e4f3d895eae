"""Makes vectors, pointers, compile-time records and `@inline` functions known to Numba."""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba.core import cgutils, errors, types
from numba.core.datamodel import models, register_default
from numba.core.imputils import lower_builtin, lower_constant
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.core.typing.typeof import typeof_impl
from numba.np.numpy_support import as_dtype, from_dtype

from bitwright.kernels.simd.values import BUILDER, Pointer, Vector, llvm_type

Function = TypeVar("Function", bound=Callable[..., Any])


class VectorType(types.Type):
    def __init__(self, dtype: np.dtype, lanes: int) -> None:
        self.element, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")


class CompileTimeType(types.Dummy):
    """A Python object that is part of the type, and so takes no room at run time."""

    def __init__(self, value: Any) -> None:
        self.value = value
        super().__init__(repr(value))


@register_default(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, llvm_type(kind.element, kind.lanes))


register_default(CompileTimeType)(models.OpaqueModel)
lower_constant(CompileTimeType)(lambda context, *_: context.get_dummy_value())


def compile_time(record: type) -> None:
    """Let kernels close over instances of `record` and pass them on. `repr` must identify one."""
    typeof_impl.register(record)(lambda value, _: CompileTimeType(value))


def inline(function: Function) -> Function:
    """Let Numba code call `function`, whose body then runs at compile time on stand-ins.

    Arrays arrive as pointers to their first element; constants, dtypes and `compile_time` records
    as themselves. A returned `int` or `bool` is a constant, and a returned array is constant data.
    """
    lower_builtin(function, types.VarArg(types.Any))(_register(function, lambda kinds: True))
    return function


def _register(function: Any, applies: Callable[[Any], bool], body: Any = None) -> Any:
    body = body or function

    class Template(AbstractTemplate):
        key = function
        prefer_literal = True

        def generic(self, kinds: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            if keywords:
                raise errors.TypingError("Numba code passes @inline arguments by position")
            return _result_type(body, kinds)(*kinds) if applies(kinds) else None

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return _trace(body, context, builder, signature.args, values)[1]

    infer_global(function, types.Function(Template))
    return lower


@cache
def _result_type(function: Any, kinds: tuple[Any, ...]) -> Any:
    """Trace into a module that is thrown away, to see what comes out."""
    context = cpu_target.target_context
    signature = ir.FunctionType(ir.VoidType(), [context.get_value_type(kind) for kind in kinds])
    trial = ir.Function(ir.Module(), signature, "trial")
    return _trace(function, context, ir.IRBuilder(trial.append_basic_block()), kinds, trial.args)[0]


def _trace(function: Any, context: Any, builder: ir.IRBuilder, kinds: Any, values: Any) -> Any:
    token = BUILDER.set(builder)
    try:
        arguments = [_stand_in(context, *pair) for pair in zip(kinds, values, strict=True)]
        return _typed_value(context, function(*arguments))
    finally:
        BUILDER.reset(token)


def _stand_in(context: Any, kind: Any, value: ir.Value) -> Any:
    builder = BUILDER.get()
    match kind:
        case types.Literal():
            return kind.literal_value
        case CompileTimeType():
            return kind.value
        case types.NoneType():
            return None
        case types.NumberClass():
            return as_dtype(kind.instance_type)
        case VectorType():
            return Vector(value, kind.element, kind.lanes)
        case types.CPointer():
            return Pointer(value, as_dtype(kind.dtype))
        case types.Array():
            array = context.make_array(kind)(context, builder, value)
            return Pointer(array.data, as_dtype(kind.dtype))
        case types.BaseTuple():
            items = zip(kind, cgutils.unpack_tuple(builder, value, len(kind)), strict=True)
            contents = [_stand_in(context, *item) for item in items]
            named = isinstance(kind, types.BaseNamedTuple)
            return kind.instance_class(*contents) if named else tuple(contents)
    return Vector(value, as_dtype(kind), None)


def _typed_value(context: Any, result: Any) -> tuple[Any, ir.Value]:
    builder = BUILDER.get()
    match result:
        case None:
            return types.none, context.get_dummy_value()
        case Vector(lanes=None):
            return from_dtype(result.dtype), result.value
        case Vector(lanes=int(lanes)):
            return VectorType(result.dtype, lanes), result.value
        case Pointer():
            return types.CPointer(from_dtype(result.dtype)), result.value
        case np.ndarray():
            data = ir.ArrayType(llvm_type(result.dtype), result.size)(result.ravel().tolist())
            constant = cgutils.global_constant(builder, "table", data)
            return _typed_value(context, Pointer(constant, result.dtype).view(result.dtype))
        case tuple():
            kinds, values = zip(*(_typed_value(context, item) for item in result), strict=True)
            kind = types.BaseTuple.from_types([types.unliteral(k) for k in kinds], type(result))
            return kind, context.make_tuple(builder, kind, values)
    kind = types.literal(result)
    return kind, context.get_constant(kind.literal_type, result)


def _has_vector(kinds: Any) -> bool:
    return any(isinstance(kind, VectorType) for kind in kinds)


def _register_operators() -> None:
    arithmetic = "add sub mul truediv and_ or_ xor lshift rshift".split()  # noqa: SIM905
    pairs = [(name, name) for name in (*arithmetic, "lt", "le", "gt", "ge", "eq", "ne", "getitem")]
    for name, meaning in pairs + [(f"i{name.rstrip('_')}", name) for name in arithmetic]:
        function = getattr(operator, name)
        lower = _register(function, _has_vector, getattr(operator, meaning))
        for kinds in (VectorType, VectorType), (VectorType, types.Any), (types.Number, VectorType):
            lower_builtin(function, *kinds)(lower)
    for function in (operator.neg, operator.invert, abs):
        lower_builtin(function, VectorType)(_register(function, _has_vector))
    advance = _register(operator.add, lambda kinds: isinstance(kinds[0], types.CPointer))
    lower_builtin(operator.add, types.CPointer, types.Integer)(advance)


_register_operators()

"""Teaches Numba a `Real`: a SIMD vector of float64 with the operators of a scalar."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_FUSE = ("contract",)  # allows fused multiply-adds, and nothing else


class _Vector(types.Type):
    def __init__(self, name: str, element: ir.Type) -> None:
        super().__init__(name)
        self.element = element


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(kind.element, LANES))


REAL = _Vector("pmg_real", ir.DoubleType())
MASK = _Vector("pmg_mask", ir.IntType(1))


def _pack(builder: Any, values: list[Any]) -> Any:
    vector = ir.Constant(ir.VectorType(values[0].type, LANES), ir.Undefined)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, cgutils.int32_t(lane))
    return vector


def _unpack(builder: Any, vector: Any) -> list[Any]:
    return [builder.extract_element(vector, cgutils.int32_t(lane)) for lane in range(LANES)]


def _spread(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    """The values as vectors: a plain number fills every lane."""
    return [
        value
        if isinstance(kind, _Vector)
        else _pack(builder, [context.cast(builder, value, kind, types.float64)] * LANES)
        for kind, value in zip(kinds, values, strict=True)
    ]


def _binary(op: Any, result: _Vector, emit: Callable[..., Any]) -> None:
    @type_callable(op)
    def _type(context: Any) -> Any:
        def typer(a: Any, b: Any) -> Any:
            numbers = all(x == REAL or isinstance(x, types.Number) for x in (a, b))
            return result if numbers and REAL in (a, b) else None

        return typer

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *_spread(context, builder, signature.args, args))

    for kinds in (_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector):
        lower_builtin(op, *kinds)(lower)


for _name, _code in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _op in getattr(operator, _name), getattr(operator, "i" + _name):
        _binary(_op, REAL, lambda b, x, y, code=_code: getattr(b, code)(x, y, flags=_FUSE))
for _name, _code in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _binary(getattr(operator, _name), MASK, lambda b, x, y, code=_code: b.fcmp_ordered(code, x, y))


def _elementwise(name: str) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64")
        return builder.call(function, args)

    return intrinsic(lambda typing, x: (REAL(REAL), emit))


sqrt, log, exp, fabs = map(_elementwise, ["sqrt", "log", "exp", "fabs"])


@intrinsic
def real(typing: Any, x: Any) -> Any:
    return REAL(x), lambda context, builder, sig, args: _spread(context, builder, [x], args)[0]


@intrinsic
def where(typing: Any, condition: Any, yes: Any, no: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(*_spread(context, builder, signature.args, args))

    return REAL(MASK, yes, no), emit


@intrinsic
def lane_items(typing: Any, item: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.mul(args[0], cgutils.intp_t(LANES))
        items = [builder.add(first, cgutils.intp_t(lane)) for lane in range(LANES)]
        # Lanes past the end repeat the first one, and store the same result again.
        items = [builder.select(builder.icmp_signed("<", i, args[1]), i, first) for i in items]
        return builder.sitofp(_pack(builder, items), _VECTOR)

    return REAL(types.intp, types.intp), emit


def _pointers(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return [
        builder.gep(data, [builder.fptosi(index, cgutils.intp_t)])
        for index in _unpack(builder, args[1])
    ]


@intrinsic
def gather(typing: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = map(builder.load, _pointers(context, builder, signature, args))
        return _pack(
            builder, [context.cast(builder, v, array.dtype, types.float64) for v in values]
        )

    return REAL(array, REAL), emit


@intrinsic
def scatter(typing: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointers = _pointers(context, builder, signature, args)
        for number, pointer in zip(_unpack(builder, args[2]), pointers, strict=True):
            builder.store(number, pointer)

    return types.void(array, REAL, REAL), emit


@intrinsic
def private(typing: Any, scratch: Any) -> Any:
    """View an aligned float64 array of shape (..., LANES) as an array of `Real`."""
    kind = types.Array(REAL, scratch.ndim - 1, "C")

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source = context.make_array(scratch)(context, builder, args[0])
        view = context.make_array(kind)(context, builder)
        context.populate_array(
            view,
            data=builder.bitcast(source.data, view.data.type),
            shape=cgutils.unpack_tuple(builder, source.shape)[:-1],
            strides=cgutils.unpack_tuple(builder, source.strides)[:-1],
            itemsize=8 * LANES,
            meminfo=None,
        )
        return view._getvalue()

    return kind(scratch), emit

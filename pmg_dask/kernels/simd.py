"""Teaches Numba a `Real`: a SIMD vector of floats with the operators of a scalar."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

VECTOR_BYTES = 64
_FUSE = ("contract",)  # allows fused multiply-adds, and nothing else


class _Vector(types.Type):
    def __init__(self, name: str, element: ir.Type, lanes: int) -> None:
        super().__init__(f"pmg_{name}_{lanes}")
        self.lanes, self.in_llvm = lanes, ir.VectorType(element, lanes)


class _Real(_Vector):
    """`size` is the bytes of each lane."""

    def __init__(self, size: int) -> None:
        self.number = types.float64 if size == 8 else types.float32
        lanes = VECTOR_BYTES // size
        super().__init__("real", ir.DoubleType() if size == 8 else ir.FloatType(), lanes)

    @property
    def mask(self) -> _Vector:
        return _Vector("mask", ir.IntType(1), self.lanes)


@register_model(_Vector)
@register_model(_Real)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, kind.in_llvm)


def _pack(builder: Any, values: list[Any]) -> Any:
    vector = ir.Constant(ir.VectorType(values[0].type, len(values)), ir.Undefined)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, cgutils.int32_t(lane))
    return vector


def _unpack(builder: Any, vector: Any) -> list[Any]:
    lanes = range(vector.type.count)
    return [builder.extract_element(vector, cgutils.int32_t(lane)) for lane in lanes]


def _spread(context: Any, builder: Any, real: _Real, kinds: Any, values: Any) -> list[Any]:
    """The values as vectors: a plain number fills every lane."""
    return [
        value
        if isinstance(kind, _Vector)
        else _pack(builder, [context.cast(builder, value, kind, real.number)] * real.lanes)
        for kind, value in zip(kinds, values, strict=True)
    ]


def _binary(op: Any, compares: bool, emit: Callable[..., Any]) -> None:
    @type_callable(op)
    def _type(context: Any) -> Any:
        def typer(a: Any, b: Any) -> Any:
            reals = {x for x in (a, b) if isinstance(x, _Real)}
            if len(reals) != 1 or not all(isinstance(x, _Real | types.Number) for x in (a, b)):
                return None
            return reals.pop().mask if compares else reals.pop()

        return typer

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        real = next(kind for kind in signature.args if isinstance(kind, _Real))
        return emit(builder, *_spread(context, builder, real, signature.args, args))

    for kinds in (_Real, _Real), (_Real, types.Number), (types.Number, _Real):
        lower_builtin(op, *kinds)(lower)


for _name, _code in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _op in getattr(operator, _name), getattr(operator, "i" + _name):
        _binary(_op, False, lambda b, x, y, code=_code: getattr(b, code)(x, y, flags=_FUSE))
for _name, _code in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _binary(getattr(operator, _name), True, lambda b, x, y, code=_code: b.fcmp_ordered(code, x, y))


def _whole(builder: Any, reals: Any) -> Any:
    return builder.fptosi(reals, ir.VectorType(cgutils.int32_t, reals.type.count))


def _pointers(builder: Any, array: Any, indices: Any) -> list[Any]:
    return [builder.gep(array.data, [index]) for index in _unpack(builder, indices)]


def primitives(size: int) -> dict[str, Any]:
    """Those of lane kernels, by name, for a `Real` of floats of this many bytes."""
    kind = _Real(size)

    def elementwise(name: str) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            function = cgutils.get_or_insert_function(
                builder.module,
                ir.FunctionType(kind.in_llvm, [kind.in_llvm]),
                f"llvm.{name}.v{kind.lanes}f{8 * size}",
            )
            return builder.call(function, args)

        return intrinsic(lambda typing, x: (kind(kind), emit))

    def real(typing: Any, x: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return _spread(context, builder, kind, [x], args)[0]

        return kind(x), emit

    def by_precision(typing: Any, double: Any, single: Any) -> Any:
        chosen = 0 if size == 8 else 1
        number = types.unliteral(double)
        return number(number, number), lambda context, builder, signature, args: args[chosen]

    def where(typing: Any, condition: Any, yes: Any, no: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.select(*_spread(context, builder, kind, signature.args, args))

        return kind(kind.mask, yes, no), emit

    def lane_items(typing: Any, item: Any, count: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            first = builder.mul(args[0], cgutils.intp_t(kind.lanes))
            items = [builder.add(first, cgutils.intp_t(lane)) for lane in range(kind.lanes)]
            # Lanes past the end repeat the first one, and store the same result again.
            items = [builder.select(builder.icmp_signed("<", i, args[1]), i, first) for i in items]
            return builder.sitofp(_pack(builder, items), kind.in_llvm)

        return kind(types.intp, types.intp), emit

    def gather(typing: Any, array: Any, row: Any, column: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            table = context.make_array(array)(context, builder, args[0])
            width = builder.trunc(builder.extract_value(table.shape, 1), cgutils.int32_t)
            places = _spread(context, builder, kind, signature.args[1:], args[1:])
            rows, columns = (_whole(builder, each) for each in places)
            indices = builder.add(builder.mul(rows, _pack(builder, [width] * kind.lanes)), columns)
            values = map(builder.load, _pointers(builder, table, indices))
            numbers = [context.cast(builder, each, array.dtype, kind.number) for each in values]
            return _pack(builder, numbers)

        return kind(array, kind, column), emit

    def scatter(typing: Any, array: Any, index: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            target = context.make_array(array)(context, builder, args[0])
            pointers = _pointers(builder, target, _whole(builder, args[1]))
            for number, pointer in zip(_unpack(builder, args[2]), pointers, strict=True):
                builder.store(context.cast(builder, number, kind.number, array.dtype), pointer)

        return types.void(array, kind, kind), emit

    def private(typing: Any, scratch: Any) -> Any:
        """View an aligned array of shape (..., lanes) as an array of `Real`."""
        reals = types.Array(kind, scratch.ndim - 1, "C")

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            source = context.make_array(scratch)(context, builder, args[0])
            view = context.make_array(reals)(context, builder)
            context.populate_array(
                view,
                data=builder.bitcast(source.data, view.data.type),
                shape=cgutils.unpack_tuple(builder, source.shape)[:-1],
                strides=cgutils.unpack_tuple(builder, source.strides)[:-1],
                itemsize=VECTOR_BYTES,
                meminfo=None,
            )
            return view._getvalue()

        return reals(scratch), emit

    written = real, by_precision, where, lane_items, gather, scatter, private
    functions = {name: elementwise(name) for name in ("sqrt", "log", "exp", "fabs")}
    return functions | {each.__name__: intrinsic(each) for each in written}

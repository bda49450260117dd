"""Comparisons, predicates, and logical and bitwise ops."""

import math
import operator

from torchy.compiler.math.floats import select, sign_bit
from torchy.compiler.ops.entry import Formula, Pointwise, widened
from torchy.compiler.vector import BITS, Value


def _predicate(formula: Formula, layout: str = "iterator") -> Pointwise:
    return Pointwise(widened(formula), compute="common", layout=layout)


def _logical(combine: Formula) -> Pointwise:
    return _predicate(lambda a, b: combine(a.to("bool"), b.to("bool")))


def _equals(x: Value, infinity: float) -> Value:
    return x.eq(infinity) if x.is_float else x.builder.constant(False, "bool", 1)


def _within_width(count: Value) -> Value:
    return (count & -BITS[count.dtype]).eq(0)


def _shift_left(x: Value, count: Value) -> Value:
    return select(_within_width(count), x << (count & BITS[x.dtype] - 1), 0)


def _shift_right(x: Value, count: Value) -> Value:
    within = _within_width(count)
    shifted = x >> select(within, count, BITS[x.dtype] - 1)
    return shifted if x.is_signed else select(within, shifted, 0)


_COMPARISONS: dict[str, Formula] = {
    "eq": Value.eq,
    "ne": Value.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}
_CONNECTIVES: dict[str, Formula] = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
_LEFT = Pointwise(widened(_shift_left), 3, dtypes="i")
_RIGHT = Pointwise(widened(_shift_right), 3, dtypes="i")

OPS = {
    **{
        f"{name}.{overload}": _predicate(formula)
        for name, formula in _COMPARISONS.items()
        for overload in ("Tensor", "Scalar")
    },
    **{
        f"bitwise_{name}.{overload}": Pointwise(widened(formula), dtypes="bi")
        for name, formula in _CONNECTIVES.items()
        for overload in ("Tensor", "Scalar", "Scalar_Tensor")
    },
    **{f"logical_{name}": _logical(formula) for name, formula in _CONNECTIVES.items()},
    "logical_not": _predicate(lambda x: x.eq(0)),
    "bitwise_not": Pointwise(widened(operator.invert), dtypes="bi"),
    "bitwise_left_shift.Tensor": _LEFT,
    "bitwise_left_shift.Tensor_Scalar": _LEFT,
    "bitwise_left_shift.Scalar_Tensor": _LEFT,
    "__lshift__.Tensor": _LEFT,
    "__lshift__.Scalar": _LEFT,
    "bitwise_right_shift.Tensor": _RIGHT,
    "bitwise_right_shift.Tensor_Scalar": _RIGHT,
    "bitwise_right_shift.Scalar_Tensor": _RIGHT,
    "__rshift__.Tensor": _RIGHT,
    "__rshift__.Scalar": _RIGHT,
    "isnan": _predicate(Value.is_nan),
    "isinf": Pointwise(widened(lambda x: abs(x).eq(math.inf)), 2, dtypes="hf", compute="common"),
    "isposinf": _predicate(lambda x: _equals(x, math.inf)),
    "isneginf": _predicate(lambda x: _equals(x, -math.inf)),
    "signbit": _predicate(lambda x: sign_bit(x) if x.is_float else x < 0),
}

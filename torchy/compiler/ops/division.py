"""Quotients and remainders, with eager's bits."""

import math
import operator

from torchy.compiler.math.floats import FRACTION_BITS, copysign, floor, fma, select, trunc
from torchy.compiler.math.scalar import patch_fmod, patch_quotient
from torchy.compiler.ops.entry import Formula, Lowering, Pointwise, scaling, widened
from torchy.compiler.vector import Value

# A whole number that is added to this shows in its low bits. AVX2 has no other way to convert
# between vectors of int64 and float64.
_ROUNDER = 1.5 * 2**52
_ROUNDER_BITS = 0x4338 << 48


def _truncated_quotient(a: Value, b: Value) -> Value:
    # Divisors of 0 and -1 could trap. The runtime keeps 0 away, but 255 wraps to -1 in int8.
    if b.is_signed:
        a, b = select(b.eq(-1), -a, a), select(b.eq(-1), 1, b)
    b = select(b.eq(0), 1, b)
    # No vector unit divides integers, but these floats have bits to spare.
    if a.dtype == "int64":
        limit = 1 << FRACTION_BITS["float64"] - 1
        rare = (a >= limit) | (a <= -limit)
        whole = (select(rare, 0, a) + _ROUNDER_BITS).convert("bitcast", "float64") - _ROUNDER
        quotient = trunc(whole / b.to("float64")) + _ROUNDER
        return patch_quotient(rare, quotient.convert("bitcast", "int64") - _ROUNDER_BITS, a, b)
    exact = "float64" if a.dtype == "int32" else "float32"
    return (a.to(exact) / b.to(exact)).convert("fptosi", "int32").to(a.dtype)


def _fmod(a: Value, b: Value) -> Value:
    if not a.is_float:
        return a - _truncated_quotient(a, b) * b
    size, divisor = abs(a), abs(b)
    count = trunc(size / divisor)
    rest = fma(-count, divisor, size)
    rest = select(rest < 0, rest + divisor, rest)
    inexact = (count >= 2.0 ** FRACTION_BITS[a.dtype]) & (size < math.inf) & (divisor > 0)
    rest = patch_fmod(inexact, rest, size, divisor)
    return select(size < divisor, a, copysign(rest, a))


def _has_other_sign(rest: Value, b: Value) -> Value:
    return rest.ne(0) & ((rest < 0) ^ (b < 0))


def _remainder_by_division(a: Value, b: Value) -> Value:
    rest = _fmod(a, b)
    return select(_has_other_sign(rest, b), rest + b, rest)


def _remainder(a: Value, b: Value) -> Value:
    if a.dtype != "int64":
        return _remainder_by_division(a, b)
    # An index that wraps around is less than one period out, and needs no division.
    wrapped = select(a < 0, a + b, select(a >= b, a - b, a))
    holds = (wrapped >= 0) & (wrapped < b)
    return a.builder.shortcut("remainder", holds, wrapped, _remainder_by_division, a, b)


def _floor_divide(a: Value, b: Value) -> Value:
    if not a.is_float:
        quotient = _truncated_quotient(a, b)
        return select(_has_other_sign(a - quotient * b, b), quotient - 1, quotient)
    rest = _fmod(a, b)
    quotient = (a - rest) / b
    quotient = select(_has_other_sign(rest, b), quotient - 1, quotient)
    whole = floor(quotient)
    whole = select(quotient - whole > 0.5, whole + 1, whole)
    plain = a / b
    return select(b.eq(0), plain, select(quotient.eq(0), copysign(plain.like(0), plain), whole))


def _divide(a: Value, b: Value, rounding_mode: str | None) -> Value:
    if rounding_mode == "floor":
        return _floor_divide(a, b)
    if rounding_mode == "trunc":
        return trunc(a / b) if a.is_float else _truncated_quotient(a, b)
    return a / b


def _whole(lower: Lowering, cost: int, dtypes: str) -> Pointwise:
    return Pointwise(lower, cost, dtypes=dtypes, divisor="other")


def _rest(formula: Formula, cost: int, dtypes: str) -> Pointwise:
    return Pointwise(widened(formula), cost, loops_differ=True, dtypes=dtypes, divisor="other")


# With half types, eager rounds the steps of a whole quotient differently from one element to the
# next, and a difference is then a whole unit.
OPS = {
    "div.Tensor": Pointwise(scaling(operator.truediv), 4, dtypes="hf"),
    "div.Scalar": Pointwise(scaling(operator.truediv), 4, dtypes="hf"),
    "div.Tensor_mode": _whole(widened(_divide), 30, "if"),
    "div.Scalar_mode": _whole(widened(_divide), 30, "if"),
    "floor_divide": _whole(widened(_floor_divide), 40, "if"),
    "floor_divide.Scalar": _whole(widened(_floor_divide), 40, "if"),
    "fmod.Tensor": _rest(_fmod, 20, "ihf"),
    "fmod.Scalar": _rest(_fmod, 20, "ihf"),
    "remainder.Tensor": _rest(_remainder, 25, "ihf"),
    "remainder.Scalar": _rest(_remainder, 25, "ihf"),
    "remainder.Scalar_Tensor": _rest(_remainder, 25, "hf"),
}

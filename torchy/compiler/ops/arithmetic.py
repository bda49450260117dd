"""Sums, products, signs and rounding, with eager's bits."""

import math
import operator
from collections.abc import Sequence

from torchy.compiler.math.floats import copysign, fma, select, sqrt, trunc
from torchy.compiler.ops.entry import (
    Lowering,
    Pointwise,
    math_dtype,
    opmath,
    scaling,
    unconverted,
    widened,
)
from torchy.compiler.vector import Operand, Value


def _multiply_add(a: Value, b: Operand, addend: Value) -> Value:
    return fma(a, b, addend) if a.is_float else a * b + addend


def _add(a: Value, b: Value, alpha: Operand) -> Value:
    return a + b if alpha == 1 else _multiply_add(b, alpha, a)


def _sub(a: Value, b: Value, alpha: Operand) -> Value:
    return a - b if alpha == 1 else _multiply_add(b, -alpha, a)


def _rsub(a: Value, b: Value, alpha: Operand) -> Value:
    return _sub(b, a, alpha)


def _addcmul(base: Value, a: Value, b: Value, value: Operand) -> Value:
    return _multiply_add(a if value == 1 else a * value, b, base)


def _addcdiv(base: Value, a: Value, b: Value, value: Operand) -> Value:
    return base + (a if value == 1 else a * value) / b


def _lerp(start: Value, end: Value, weight: Value) -> Value:
    near_start = abs(weight) < 0.5
    return fma(end - start, select(near_start, weight, weight - 1), select(near_start, start, end))


def _sign(x: Value) -> Value:
    if x.dtype == "bool":
        return x
    return select(x > 0, 1, select(x < 0, x.like(-1), 0))


def _rounding(intrinsic: str) -> Pointwise:
    def formula(x: Value) -> Value:
        return x.builder.intrinsic(intrinsic, x) if x.is_float else x

    return Pointwise(widened(formula), dtypes="ihf")


def _round_decimals(x: Value, decimals: int) -> Value:
    unit = x.like(10.0 ** abs(decimals) if abs(decimals) <= 308 else math.inf)
    if decimals < 0:
        return x.builder.intrinsic("roundeven", x / unit) * unit
    return x.builder.intrinsic("roundeven", x * unit) / unit


def _dropout_backward(compute: str, grad: Value, mask: Value, scale: float) -> Value:
    return (grad.to(compute) * mask.to(compute)).to(math_dtype(compute)) * scale


def _sum(lower: Lowering, dtypes: str, order: Sequence[str] = ()) -> Pointwise:
    return Pointwise(lower, dtypes=dtypes, order=order, baked={"alpha": (1,)})


OPS = {
    "add.Tensor": _sum(widened(_add), "bihf"),
    "add.Scalar": _sum(widened(_add), "bihf"),
    "sub.Tensor": _sum(widened(_sub), "ihf"),
    "sub.Scalar": _sum(widened(_sub), "ihf"),
    "rsub.Tensor": _sum(widened(_rsub), "ihf", order=("other", "self")),
    "rsub.Scalar": _sum(widened(_rsub), "ihf"),
    "mul.Tensor": Pointwise(scaling(operator.mul)),
    "mul.Scalar": Pointwise(scaling(operator.mul)),
    "addcmul": Pointwise(opmath(_addcmul), 2, dtypes="ihf", baked={"value": (1,)}),
    "addcdiv": Pointwise(opmath(_addcdiv), 6, dtypes="hf", baked={"value": (1,)}),
    "lerp.Scalar": Pointwise(opmath(_lerp), 3, dtypes="hf", loops_differ=True),
    "lerp.Tensor": Pointwise(widened(_lerp), 6, dtypes="hf", loops_differ=True),
    "neg": Pointwise(widened(operator.neg), dtypes="ihf"),
    "abs": Pointwise(widened(abs), dtypes="ihf"),
    "sign": Pointwise(widened(_sign), 4),
    "sgn": Pointwise(widened(_sign), 4),
    "copysign.Tensor": Pointwise(widened(copysign), dtypes="hf"),
    "copysign.Scalar": Pointwise(widened(copysign), dtypes="hf"),
    "reciprocal": Pointwise(widened(lambda x: 1 / x), 4, dtypes="hf"),
    # Correctly rounded, which eager's MKL is not on every processor.
    "sqrt": Pointwise(widened(sqrt), 5, exact=False, dtypes="hf"),
    "rsqrt": Pointwise(
        widened(lambda x: 1 / sqrt(x)), 9, exact=False, exact_if_wide=True, dtypes="hf"
    ),
    "floor": _rounding("floor"),
    "ceil": _rounding("ceil"),
    "trunc": _rounding("trunc"),
    "round": _rounding("roundeven"),
    "round.decimals": Pointwise(widened(_round_decimals), 6, dtypes="f"),
    "frac": Pointwise(widened(lambda x: x - trunc(x)), 2, dtypes="hf"),
    "deg2rad": Pointwise(widened(lambda x: x * (math.pi / 180)), dtypes="hf", layout="preserve"),
    "rad2deg": Pointwise(widened(lambda x: x * (180 / math.pi)), dtypes="hf", layout="preserve"),
    "native_dropout_backward": Pointwise(unconverted(_dropout_backward), 3, dtypes="hf"),
}

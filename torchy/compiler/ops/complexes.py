"""Ops on complex values. Infinities and NaNs go where eager's formulas take them."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

from torchy.compiler.complexes import Complex
from torchy.compiler.math import complex_functions, complex_inverses, trigonometry
from torchy.compiler.math.complex_arithmetic import (
    Number,
    choose,
    conj,
    div,
    equal,
    is_nan,
    minus,
    mul,
    number,
    plus,
    reciprocal,
    scaled,
)
from torchy.compiler.math.floats import select
from torchy.compiler.math.power import hypot
from torchy.compiler.ops.entry import Argument, Formula, Lowering, Pointwise, unconverted
from torchy.compiler.ops.selection import nan_to_num
from torchy.compiler.vector import Value


def _promoted(formula: Formula) -> Lowering:
    def lower(compute: str, args: Sequence[Argument]) -> Value:
        return formula(*(Complex.of(x, compute) if isinstance(x, Value) else x for x in args))

    return lower


def _add(a: Complex, b: Complex, alpha: Number) -> Complex:
    # Eager multiplies even by 1, which turns the other part of an infinity into NaN.
    return plus(a, mul(b, number(b, alpha)))


def _sub(compute: str, a: Value, b: Value, alpha: Value | float) -> Value:
    # A real factor is negated before it gets its imaginary 0.
    negated = scaled(alpha, -1) if isinstance(alpha, Complex) else -alpha
    return _promoted(_add)(compute, (a, b, negated))


def _addcmul(base: Complex, a: Complex, b: Complex, value: Number) -> Complex:
    return plus(base, mul(mul(number(a, value), a), b))


def _addcdiv(base: Complex, a: Complex, b: Complex, value: Number) -> Complex:
    return plus(base, div(mul(number(a, value), a), b))


def _lerp(start: Complex, end: Complex, weight: Complex) -> Complex:
    near_start = weight.real * weight.real + weight.imag * weight.imag < 0.25
    share = Complex(select(near_start, weight.real, weight.real - 1), weight.imag)
    return plus(choose(near_start, start, end), mul(share, minus(end, start)))


_FIXED_POWERS: dict[float, Callable[[Complex], Complex]] = {
    0: lambda z: number(z, 1),
    1: lambda z: z,
    2: lambda z: mul(z, z),
    3: lambda z: mul(mul(z, z), z),
    -1: reciprocal,
    -2: lambda z: reciprocal(mul(z, z)),
    0.5: complex_functions.sqrt,
    -0.5: lambda z: reciprocal(complex_functions.sqrt(z)),
}


def _pow_number(z: Complex, exponent: Number) -> Complex:
    if not isinstance(exponent, Complex) and exponent in _FIXED_POWERS:
        return _FIXED_POWERS[exponent](z)
    return complex_functions.power(z, number(z, exponent))


def _pow_of_number(base: Number, z: Complex) -> Complex:
    return complex_functions.power(base, z) if isinstance(base, Complex) else number(z, 1)


def _one_minus(z: Complex) -> Complex:
    return minus(number(z, 1), z)


def _silu_backward(grad: Complex, z: Complex) -> Complex:
    gate = complex_functions.sigmoid(z)
    return mul(mul(grad, gate), plus(number(z, 1), mul(z, _one_minus(gate))))


def _nan_to_num(z: Complex, *numbers: float | None) -> Complex:
    return Complex(nan_to_num(z.real, *numbers), nan_to_num(z.imag, *numbers))


def _where(compute: str, condition: Value, a: Value, b: Value) -> Complex:
    return choose(condition.to("bool"), Complex.of(a, compute), Complex.of(b, compute))


def _exact(
    formula: Formula, cost: int = 2, compute: str = "result", layout: str = "iterator"
) -> Pointwise:
    return Pointwise(_promoted(formula), cost, dtypes="c", compute=compute, layout=layout)


def _inexact(formula: Formula, cost: int) -> Pointwise:
    return Pointwise(_promoted(formula), cost, exact=False, dtypes="c")


def _sum(lower: Lowering) -> Pointwise:
    return Pointwise(lower, 6, dtypes="c", baked={"alpha": (1,)})


def _measure(formula: Formula, cost: int, layout: str) -> Pointwise:
    return Pointwise(
        _promoted(formula), cost, exact=False, dtypes="c", compute="common", layout=layout
    )


def _logical(combine: Formula) -> Pointwise:
    return _exact(lambda a, b: combine(~equal(a, 0), ~equal(b, 0)), 6, compute="common")


def _logarithm(base: int) -> Pointwise:
    return _inexact(lambda z: scaled(complex_functions.log(z), 1 / math.log(base)), 117)


def _of_reals(formula: Formula, cost: int, exact: bool) -> Pointwise:
    lower = unconverted(lambda _compute, *parts: formula(*parts))
    return Pointwise(lower, cost, exact=exact, dtypes="c", compute="common")


_ADD = _sum(_promoted(_add))
_SUB = _sum(unconverted(_sub))
_RSUB = _sum(unconverted(lambda compute, a, b, alpha: _sub(compute, b, a, alpha)))
# Eager's vector loop rounds both products, and its scalar loop only one.
_MUL = _inexact(mul, 6)
_DIV = _inexact(div, 24)
_DIV_MODE = _inexact(lambda a, b, _no_rounding: div(a, b), 24)
_LERP = _inexact(_lerp, 18)
_EQ = _exact(equal, compute="common")
_NE = _exact(lambda a, b: ~equal(a, b), compute="common")

OPS = {
    "add.Tensor": _ADD,
    "add.Scalar": _ADD,
    "sub.Tensor": _SUB,
    "sub.Scalar": _SUB,
    "rsub.Tensor": _RSUB,
    "rsub.Scalar": _RSUB,
    "mul.Tensor": _MUL,
    "mul.Scalar": _MUL,
    "div.Tensor": _DIV,
    "div.Scalar": _DIV,
    "div.Tensor_mode": _DIV_MODE,
    "div.Scalar_mode": _DIV_MODE,
    "addcmul": _inexact(_addcmul, 14),
    "addcdiv": _inexact(_addcdiv, 32),
    "lerp.Scalar": _LERP,
    "lerp.Tensor": _LERP,
    # Eager's scalar loop flips the signs instead, so a zero picks the other side of a branch cut.
    "neg": replace(_inexact(lambda z: minus(number(z, 0), z), 2), vector_loop_only=True),
    "logical_and": _logical(operator.and_),
    "logical_or": _logical(operator.or_),
    "logical_xor": _logical(operator.xor),
    "logical_not": _exact(lambda z: equal(z, 0), compute="common"),
    "isnan": _exact(is_nan, compute="common"),
    "nan_to_num": _exact(_nan_to_num, 12, layout="preserve"),
    "eq.Tensor": _EQ,
    "eq.Scalar": _EQ,
    "ne.Tensor": _NE,
    "ne.Scalar": _NE,
    "_conj_physical": _exact(conj, layout="preserve"),
    "reciprocal": _inexact(reciprocal, 24),
    "sgn": _inexact(complex_functions.sgn, 35),
    "sqrt": _inexact(complex_functions.sqrt, 65),
    "exp": _inexact(complex_functions.exp, 95),
    "log": _inexact(complex_functions.log, 115),
    "sin": _inexact(complex_functions.sin, 125),
    "cos": _inexact(complex_functions.cos, 125),
    "tan": _inexact(complex_functions.tan, 135),
    "sinh": _inexact(complex_functions.sinh, 125),
    "cosh": _inexact(complex_functions.cosh, 125),
    "tanh": _inexact(complex_functions.tanh, 135),
    "asin": _inexact(complex_inverses.asin, 290),
    "acos": _inexact(complex_inverses.acos, 290),
    "atan": _inexact(complex_inverses.atan, 130),
    "asinh": _inexact(complex_inverses.asinh, 290),
    "acosh": _inexact(complex_inverses.acosh, 290),
    "atanh": _inexact(complex_inverses.atanh, 130),
    "rsqrt": _inexact(_FIXED_POWERS[-0.5], 90),
    "exp2": _inexact(lambda z: complex_functions.exp(scaled(z, math.log(2))), 97),
    "expm1": _inexact(complex_functions.expm1, 120),
    "log2": _logarithm(2),
    "log10": _logarithm(10),
    "log1p": _inexact(complex_functions.log1p, 155),
    "logaddexp": _inexact(complex_functions.logaddexp, 560),
    "sinc": _inexact(complex_functions.sinc, 160),
    "sigmoid": _inexact(complex_functions.sigmoid, 120),
    "sigmoid_backward": _inexact(lambda grad, y: mul(grad, conj(mul(_one_minus(y), y))), 14),
    "tanh_backward": _inexact(lambda grad, y: mul(grad, conj(_one_minus(mul(y, y)))), 14),
    "silu": _inexact(lambda z: div(z, complex_functions.one_plus_exp_of_negative(z)), 120),
    "silu_backward": _inexact(_silu_backward, 140),
    "pow.Tensor_Scalar": replace(_inexact(_pow_number, 6), unbaked_cost=250),
    "pow.Tensor_Tensor": _inexact(complex_functions.power, 250),
    "pow.Scalar": Pointwise(
        _promoted(_pow_of_number), 130, exact=False, dtypes="c", layout="contiguous"
    ),
    "abs": _measure(lambda z: hypot(z.real, z.imag), 25, "preserve"),
    "angle": _measure(lambda z: trigonometry.atan2(z.imag, z.real), 32, "contiguous"),
    "complex": _of_reals(Complex, 0, exact=True),
    "polar": _of_reals(complex_functions.polar, 60, exact=False),
    "where.self": Pointwise(unconverted(_where), 2, dtypes="c"),
    "masked_fill.Scalar": Pointwise(
        unconverted(lambda compute, z, mask, value: _where(compute, mask, value, z)),
        2,
        dtypes="c",
        layout="contiguous",
    ),
    "copy": _exact(lambda _self, z, _non_blocking: z, 1, layout="preserve"),
    "fill.Scalar": _exact(lambda _self, z: z, 0, layout="preserve"),
}

# ATen has these as views. The scheduler uses them to read such a view of a pending result.
PART_OPS = {"real": _exact(lambda z: z.real, 0), "imag": _exact(lambda z: z.imag, 0)}

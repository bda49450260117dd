"""exp and the functions built on it."""

import math

from torchy.compiler.math import coefficients
from torchy.compiler.math.floats import (
    EXPONENT_BIAS,
    FRACTION_BITS,
    at_least,
    at_most,
    copysign,
    fma,
    odd_polynomial,
    polynomial,
    power_of_two,
    rounding_shift,
    scale,
    select,
    sum_error,
)
from torchy.compiler.math.trigonometry import even_near_zero
from torchy.compiler.vector import Value

LOG2_E = 1 / math.log(2)
# log(2) as a sum of two numbers of each type.
LN2 = {
    "float32": (0.6931471824645996, -1.9046542121259336e-09),
    "float64": (0.6931471805599453, 2.3190468138462996e-17),
}
# Well past overflow and underflow, and within the reach of `scale`.
EXP_LIMIT = {"float32": 170.0, "float64": 1400.0}


def _limit(x: Value) -> Value:
    return at_most(at_least(x, -EXP_LIMIT[x.dtype]), EXP_LIMIT[x.dtype])


def _reduce(x: Value) -> tuple[Value, Value, Value]:
    """(r, n, n + rounding_shift) with x = n * log(2) + r."""
    high, low = LN2[x.dtype]
    shifted = fma(x, LOG2_E, rounding_shift(x))
    n = shifted - rounding_shift(x)
    return fma(n, -low, fma(n, -high, x)), n, shifted


def _exp_reduced(r: Value) -> Value:
    return fma(fma(polynomial(r, coefficients.EXP), r, 1), r, 1)


def _expm1_reduced(r: Value) -> Value:
    return fma(polynomial(r, coefficients.EXPM1), r * r, r)


def exp(x: Value) -> Value:
    r, n, _ = _reduce(_limit(x))
    return scale(_exp_reduced(r), n)


def exp_pair(x: Value, correction: Value) -> Value:
    """exp(x + correction), for a tiny correction, and exact where the result is representable."""
    high, low = LN2[x.dtype]
    correction = select(abs(x) < EXP_LIMIT[x.dtype], correction, 0)
    x = _limit(x)
    n = fma(x, LOG2_E, rounding_shift(x)) - rounding_shift(x)
    r = fma(n, -high, x)
    correction = fma(n, -low, correction)
    head = r + 1
    tail = fma(polynomial(r, coefficients.EXPM1), r * r, sum_error(r.like(1), r, head))
    return scale(head + fma(correction, head + tail, tail), n)


def exp2(x: Value) -> Value:
    x = _limit(x)
    n = (x + rounding_shift(x)) - rounding_shift(x)
    r = x - n
    return scale(fma(polynomial(r, coefficients.EXP2), r, 1), n)


def exp2_normal(x: Value) -> Value:
    """2**x where that is a normal number, and anything elsewhere."""
    shifted = x + rounding_shift(x)
    r = x - (shifted - rounding_shift(x))
    mantissa = fma(polynomial(r, coefficients.EXP2), r, 1)
    return (mantissa.bits() + (shifted.bits() << FRACTION_BITS[x.dtype])).as_float()


def expm1(x: Value) -> Value:
    overflow = (EXPONENT_BIAS[x.dtype] + 1.25) * math.log(2)
    r, _, shifted = _reduce(at_most(at_least(x, -50), overflow))
    # Halved, because 2**n overflows just before the result does.
    half = power_of_two(shifted - 1)
    result = fma(_expm1_reduced(r), half, half - 0.5) * 2
    return select(abs(x) < 2.0**-60, x, result)


def tanh(x: Value) -> Value:
    size = at_most(abs(x), 20)
    r, _, shifted = _reduce(size + size)
    power = power_of_two(shifted)
    grown = fma(_expm1_reduced(r), power, power - 1)
    return copysign(grown / (grown + 2), x)


def sigmoid(x: Value) -> Value:
    return 1 / (exp(-x) + 1)


def _half_exp(size: Value) -> Value:
    r, n, _ = _reduce(at_most(size, EXP_LIMIT[size.dtype]))
    return scale(_exp_reduced(r), n - 1)


def sinh(x: Value) -> Value:
    size = abs(x)
    half = _half_exp(size)
    near_zero = odd_polynomial(size, coefficients.SINH)
    return copysign(select(size < 1, near_zero, half - 0.25 / half), x)


def cosh(x: Value) -> Value:
    half = _half_exp(abs(x))
    return even_near_zero(-x * x, half + 0.25 / half)

"""Logarithms, and the inverse hyperbolic functions built on them."""

import math

from torchy.compiler.math import coefficients
from torchy.compiler.math.exponential import LN2
from torchy.compiler.math.floats import (
    copysign,
    fma,
    is_finite,
    polynomial,
    select,
    split_exponent,
    sqrt,
    sum_error,
)
from torchy.compiler.vector import Value

# Each as a sum of two numbers of the type.
_TWO_THIRDS = {
    "float32": (0.6666666865348816, -1.9868215517249155e-08),
    "float64": (0.6666666666666666, 3.700743415417188e-17),
}
_LOG2_E = {
    "float32": (1.4426950216293335, 1.925963033500011e-08),
    "float64": (1.4426950408889634, 2.0355273740931033e-17),
}
_LOG10_E = {
    "float32": (0.4342944920063019, -1.0103049952192578e-08),
    "float64": (0.4342944819032518, 1.098319650216765e-17),
}
# From here on, x * x + 1 is x * x in either type.
FAR = 2.0**30


def log(x: Value) -> Value:
    mantissa, exponent = split_exponent(x)
    r = mantissa - 1
    return fma(exponent, math.log(2), fma(polynomial(r, coefficients.LOG), r * r, r))


def log1p(x: Value) -> Value:
    total = x + 1
    lost = (x - (total - 1)) / total
    mantissa, exponent = split_exponent(total)
    r = mantissa - 1
    tail = fma(polynomial(r, coefficients.LOG), r * r, select(lost.is_nan(), 0, lost))
    return select(x.eq(0), x, fma(exponent, math.log(2), r + tail))


def log_pair(mantissa: Value, exponent: Value) -> tuple[Value, Value]:
    """The logarithm of a finite `split_exponent`, as a rounded number and its error."""
    f = mantissa - 1
    inverse = 1 / (mantissa + 1)
    s = f * inverse
    s_low = fma(-s, f, fma(s, -2, f)) * inverse
    square = s * s
    cube = square * s
    cube_low = fma(fma(s, s, -square), s, fma(square, s, -cube))

    # log(mantissa) = 2 * s + s**3 * factor
    third, third_low = _TWO_THIRDS[f.dtype]
    rest = fma(polynomial(square, coefficients.LOG_PAIR), square, third_low)
    factor = rest + third
    factor_low = sum_error(f.like(third), rest, factor)
    tail = cube * factor
    low = fma(cube, factor_low, fma(cube_low, factor, fma(cube, factor, -tail)))
    low = fma(s_low + s_low, fma(square, square, square) + 1, low)
    twice = s + s
    reduced = twice + tail
    low = low + sum_error(twice, tail, reduced)

    ln2, ln2_low = LN2[f.dtype]
    whole = exponent * ln2
    low = low + fma(exponent, ln2_low, fma(exponent, ln2, -whole))
    high = whole + reduced
    return high, low + sum_error(whole, reduced, high)


def _scaled_log(x: Value, factor: tuple[float, float]) -> Value:
    """In extra precision, so that a power of the base gives a whole number."""
    mantissa, exponent = split_exponent(x)
    high, low = log_pair(mantissa, exponent)
    result = fma(high, factor[0], fma(high, factor[1], low * factor[0]))
    return select(is_finite(exponent), result, exponent)


def log2(x: Value) -> Value:
    return _scaled_log(x, _LOG2_E[x.dtype])


def log10(x: Value) -> Value:
    return _scaled_log(x, _LOG10_E[x.dtype])


def _log1p_or_doubled(x: Value, argument: Value) -> Value:
    """log1p(argument), which for a huge x is log(2 * x)."""
    huge = x > FAR
    result = log1p(select(huge, x - 1, argument))
    return select(huge, result + math.log(2), result)


def asinh(x: Value) -> Value:
    size = abs(x)
    argument = fma(size, size / (sqrt(fma(size, size, 1)) + 1), size)
    return copysign(_log1p_or_doubled(size, argument), x)


def acosh(x: Value) -> Value:
    excess = x - 1
    argument = excess + sqrt(fma(excess, excess, excess + excess))
    return select(x < 1, math.nan, _log1p_or_doubled(x, argument))


def atanh(x: Value) -> Value:
    size = abs(x)
    result = log1p((size + size) / (1 - size)) * 0.5
    return select(size > 1, math.nan, copysign(result, x))

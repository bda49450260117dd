"""Powers and hypot."""

import math

from torchy.compiler.math import coefficients
from torchy.compiler.math.exponential import exp_pair
from torchy.compiler.math.floats import (
    at_least,
    at_most,
    copysign,
    fma,
    is_finite,
    polynomial,
    rounding_shift,
    scale,
    select,
    split_exponent,
    sqrt,
    trunc,
)
from torchy.compiler.math.logarithm import log_pair
from torchy.compiler.math.scalar import patch_power
from torchy.compiler.vector import Value


def _single_power(size: Value, y: Value) -> Value:
    """In float64, whose spare bits absorb the error that y magnifies."""
    mantissa, exponent = (part.to("float64") for part in split_exponent(size))
    s = (mantissa - 1) / (mantissa + 1)
    logarithm = fma(polynomial(s * s, coefficients.POW_LOG2), s, exponent)
    t = at_most(at_least(logarithm * y.to("float64"), -200), 200)
    n = (t + rounding_shift(t)) - rounding_shift(t)
    r = t - n
    return scale(fma(polynomial(r, coefficients.POW_EXP2), r, 1), n).to("float32")


def _double_power(size: Value, y: Value) -> Value:
    mantissa, exponent = split_exponent(size)
    high, low = log_pair(mantissa, exponent)
    high = select(is_finite(exponent), high, exponent)
    product = high * y
    return exp_pair(product, fma(low, y, fma(high, y, -product)))


def power(x: Value, y: Value) -> Value:
    """C's pow."""
    size = abs(x)
    result = (_single_power if x.dtype == "float32" else _double_power)(size, y)
    result = select(y.eq(0) | x.eq(1) | (size.eq(1) & abs(y).eq(math.inf)), 1, result)
    whole = trunc(y).eq(y)
    half = y * 0.5
    result = select(whole & trunc(half).ne(half), copysign(result, x), result)
    return select((x < 0) & (x > -math.inf) & ~whole, math.nan, result)


def integer_power(x: Value, y: Value) -> Value:
    """Wraps around. A negative exponent gives 0, unless the base is 1 or -1."""
    base, exponent = x.to("int64"), y.to("int64")
    inverse = select(abs(base).eq(1), select((exponent & 1).eq(1), base, 1), 0)
    return patch_power(exponent >= 0, inverse, base, exponent).to(x.dtype)


def _rounded_length(larger: Value, smaller: Value) -> Value:
    """One Newton step on the exact residual of the squares."""
    root = sqrt(fma(larger, larger, smaller * smaller))
    root_squared, larger_squared = root * root, larger * larger
    residual = fma(-smaller, smaller, root_squared - larger_squared)
    residual += fma(root, root, -root_squared) - fma(larger, larger, -larger_squared)
    return select(root > 0, root - residual / (root + root), root)


def hypot(x: Value, y: Value) -> Value:
    """Rounded as libm's, since the gradient of a complex max-norm compares the two for equality."""
    a, b = abs(x).to("float64"), abs(y).to("float64")
    if x.dtype == "float32":
        result = sqrt(fma(a, a, b * b)).to("float32")
    else:
        total = a + b
        unit = select(total > 2.0**500, 2.0**-600, select(total < 2.0**-450, 2.0**600, a.like(1)))
        a, b = a * unit, b * unit
        result = _rounded_length(select(a > b, a, b), select(a > b, b, a)) / unit
    return select(abs(x).eq(math.inf) | abs(y).eq(math.inf), math.inf, result)

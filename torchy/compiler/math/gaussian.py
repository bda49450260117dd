"""The error function and its relatives."""

import math

from torchy.compiler.math import coefficients
from torchy.compiler.math.exponential import exp2_normal, exp_pair
from torchy.compiler.math.floats import at_most, copysign, fma, polynomial, select
from torchy.compiler.vector import Value

# The ends of the fitted ranges. Past them the results are constant.
_ERF_END = {"float32": 4.0, "float64": 6.0}
_ERFC_END = {"float32": 10.5, "float64": 28.0}
_NORMAL_END = 6.0


def erf(x: Value) -> Value:
    size = abs(x)
    small = fma(polynomial(x * x, coefficients.ERF_SMALL), x, x)
    excess = at_most(size, _ERF_END[x.dtype]) - 1
    large = 1 - exp2_normal(polynomial(excess, coefficients.ERF_LARGE))
    return select(size >= 1, copysign(large, x), small)


def erfc(x: Value) -> Value:
    size = at_most(abs(x), _ERFC_END[x.dtype])
    # (size - 2) / (size + 2), in a form that stays accurate near 0.
    t = fma(size / (size + 2), 2, -1)
    ratio = (polynomial(t, coefficients.ERFC) + 1) / fma(size, 2, 1)
    square = size * size
    tail = ratio * exp_pair(-square, fma(-size, size, square))
    return select(x < 0, 2 - tail, select(x.eq(0), 1, tail))


def normal_cdf(x: Value) -> Value:
    """(1 + erf(x / sqrt(2))) / 2. As in that form, the error is absolute in the lower tail."""
    if x.dtype == "float64":
        return fma(erf(x * math.sqrt(0.5)), 0.5, 0.5)
    size = abs(x)
    tail = exp2_normal(fma(polynomial(size, coefficients.NORMAL_TAIL), size, -1))
    tail = select(size < _NORMAL_END, tail, 0)
    return select(x < 0, tail, 1 - tail)

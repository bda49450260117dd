"""The circular functions and their inverses."""

import math

from torchy.compiler.math import coefficients
from torchy.compiler.math.floats import (
    copysign,
    fma,
    odd_polynomial,
    polynomial,
    rounding_shift,
    select,
    sign_bit,
    sqrt,
)
from torchy.compiler.math.scalar import patch_angle
from torchy.compiler.vector import BITS, Value

# pi as a sum of three numbers of each type, and the arguments for which that is enough.
_PI = {
    "float32": (3.1415927410125732, -8.742277657347586e-08, -3.4302490200117637e-15),
    "float64": (3.141592653589793, 1.2246467991473532e-16, -2.9947698097183397e-33),
}
_HUGE = {"float32": 2.0**17, "float64": 2.0**40}


def _flip_sign(x: Value, sign: Value) -> Value:
    """Negate x where the top bit of the integer `sign` is set."""
    return (x.bits() ^ (sign & 1 << BITS[x.dtype] - 1)).as_float()


def _sine(size: Value, quarters: int) -> Value:
    """sin(size + quarters * pi / 2), for 0 or 1 quarters."""
    shift = rounding_shift(size)
    shifted = fma(size, 1 / math.pi, 0.5) + shift if quarters else fma(size, 1 / math.pi, shift)
    half_turns = shifted - shift
    if quarters:
        half_turns = half_turns - 0.5
    angle = size
    for part in _PI[size.dtype]:
        angle = fma(half_turns, -part, angle)
    angle = _flip_sign(angle, shifted.bits() << BITS[size.dtype] - 1)
    angle = patch_angle((size > _HUGE[size.dtype]) & (size < math.inf), angle, size, quarters)
    result = odd_polynomial(angle, coefficients.SIN)
    # Rounding may carry a peak past 1, where acos and sqrt(1 - x * x) would fail.
    return select(abs(result) > 1, copysign(result.like(1), result), result)


def sin(x: Value) -> Value:
    return _flip_sign(_sine(abs(x), 0), x.bits())


def even_near_zero(square: Value, elsewhere: Value) -> Value:
    """cos(x) from x**2, or cosh(x) from -x**2. There `1 - cos(x)` magnifies any error."""
    series = fma(polynomial(square, coefficients.COS), square, 1)
    return select(abs(square) < 1 / 16, series, elsewhere)


def cos(x: Value) -> Value:
    return even_near_zero(x * x, _sine(abs(x), 1))


def tan(x: Value) -> Value:
    return sin(x) / cos(x)


def _from_pi(multiple: float, angle: Value) -> Value:
    """multiple * pi - angle."""
    high, low, _ = _PI[angle.dtype]
    return multiple * high - (angle - multiple * low)


def atan(x: Value) -> Value:
    size = abs(x)
    steep = size > 1
    angle = odd_polynomial(select(steep, 1 / size, size), coefficients.ATAN)
    return copysign(select(steep, _from_pi(0.5, angle), angle), x)


def atan2(y: Value, x: Value) -> Value:
    rise, run = abs(y), abs(x)
    steep = rise > run
    slope = select(steep, run, rise) / select(steep, rise, run)
    # Two zeros and two infinities have no quotient.
    slope = select(rise.eq(run), select(run.eq(0), 0, slope.like(1)), slope)
    angle = odd_polynomial(slope, coefficients.ATAN)
    backward = sign_bit(x)
    upright = _from_pi(0.5, select(backward, -angle, angle))
    return copysign(select(steep, upright, select(backward, _from_pi(1, angle), angle)), y)


def _small_arcsine(size: Value) -> tuple[Value, Value]:
    """(size > 0.5, angle): asin(size), or where the first holds, acos(size) / 2."""
    outer = size > 0.5
    sine = select(outer, sqrt(fma(size, -0.5, 0.5)), size)
    return outer, odd_polynomial(sine, coefficients.ASIN)


def asin(x: Value) -> Value:
    outer, angle = _small_arcsine(abs(x))
    return copysign(select(outer, _from_pi(0.5, angle + angle), angle), x)


def acos(x: Value) -> Value:
    outer, angle = _small_arcsine(abs(x))
    twice = angle + angle
    near_ends = select(x < 0, _from_pi(1, twice), twice)
    return select(outer, near_ends, _from_pi(0.5, copysign(angle, x)))

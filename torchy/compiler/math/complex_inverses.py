"""The inverse circular and hyperbolic functions of complex values, after Kahan.

Each is worked out in the first quadrant, and takes its signs from the argument's.
"""

import math

from torchy.compiler.complexes import Complex
from torchy.compiler.math import logarithm
from torchy.compiler.math.complex_functions import log, sqrt, swapped
from torchy.compiler.math.floats import copysign, fma, select
from torchy.compiler.math.power import hypot
from torchy.compiler.math.trigonometry import atan2
from torchy.compiler.vector import Value


def _arcsine_terms(z: Complex) -> tuple[Value, Value]:
    """The real part of sqrt(1 - z * z), and the size of the arcsine's imaginary part."""
    x, y = abs(z.real), abs(z.imag)
    left, right = sqrt(Complex(1 - x, y)), sqrt(Complex(1 + x, y))
    far = (x > logarithm.FAR) | (y > logarithm.FAR)
    adjacent = select(far, y, fma(left.real, right.real, left.imag * right.imag))
    height = logarithm.asinh(fma(left.real, right.imag, left.imag * right.real))
    return select(x.eq(0), 1, adjacent), select(far, log(z).real + math.log(2), height)


def asin(z: Complex) -> Complex:
    adjacent, height = _arcsine_terms(z)
    return Complex(atan2(z.real, adjacent), copysign(height, z.imag))


def acos(z: Complex) -> Complex:
    adjacent, height = _arcsine_terms(z)
    height = copysign(height, z.imag)
    # In complex128 eager takes the arcsine from pi / 2, which leaves a zero positive.
    return Complex(atan2(adjacent, z.real), 0 - height if height.dtype == "float64" else -height)


def asinh(z: Complex) -> Complex:
    return swapped(asin(swapped(z)))


def acosh(z: Complex) -> Complex:
    adjacent, height = _arcsine_terms(z)
    return Complex(height, copysign(atan2(adjacent, z.real), z.imag))


def atanh(z: Complex) -> Complex:
    x, y = abs(z.real), abs(z.imag)
    real = logarithm.log1p(4 * x / fma(1 - x, 1 - x, y * y)) * 0.25
    imag = atan2(y + y, fma(-y, y, (1 - x) * (1 + x))) * 0.5
    # Beside the pole, the square of y may vanish.
    real = select(x.eq(1) & (y < 1 / logarithm.FAR), (math.log(2) - logarithm.log(y)) * 0.5, real)
    far, modulus = (x > logarithm.FAR) | (y > logarithm.FAR), hypot(x, y)
    real = select(x.eq(0) | modulus.eq(math.inf), 0, select(far, x / modulus / modulus, real))
    imag = select(far & ~y.is_nan() & ~modulus.is_nan(), math.pi / 2, imag)
    return Complex(copysign(real, z.real), copysign(imag, z.imag))


def atan(z: Complex) -> Complex:
    return swapped(atanh(swapped(z)))

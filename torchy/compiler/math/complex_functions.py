"""Elementary functions of complex values, with the infinities and signed zeros of C's Annex G."""

import math

from torchy.compiler.complexes import Complex
from torchy.compiler.math import exponential, logarithm, trigonometry
from torchy.compiler.math.complex_arithmetic import (
    choose,
    div,
    equal,
    is_nan,
    minus,
    mul,
    mul_as_in_c,
    number,
    plus,
    reciprocal,
    scaled,
)
from torchy.compiler.math.floats import at_least, at_most, copysign, fma, is_finite, select
from torchy.compiler.math.floats import sqrt as real_sqrt
from torchy.compiler.math.power import hypot
from torchy.compiler.vector import Value

_LARGEST_EXPONENT = {"float32": 88, "float64": 709}


def polar(size: Value, angle: Value) -> Complex:
    return Complex(size * trigonometry.cos(angle), size * trigonometry.sin(angle))


def _in_range(x: Value) -> tuple[Value, Value]:
    """As much of an exponent as cannot overflow, and the root of the factor that is left.

    A small cosine or sine can bring back into range a modulus that is not.
    """
    limit = _LARGEST_EXPONENT[x.dtype]
    return at_most(x, limit), exponential.exp(at_least(x - limit, 0) * 0.5)


def exp(z: Complex) -> Complex:
    most, rest = _in_range(z.real)
    turned = polar(exponential.exp(most), z.imag)
    real, imag = turned.real * rest * rest, turned.imag * rest * rest
    no_angle = ~is_finite(z.imag)
    vanishes = no_angle & z.real.eq(-math.inf)
    real = select(vanishes, 0, select(no_angle & z.real.eq(math.inf), math.inf, real))
    return Complex(real, select(vanishes | z.imag.eq(0), copysign(imag.like(0), z.imag), imag))


def expm1(z: Complex) -> Complex:
    half = trigonometry.sin(z.imag * 0.5)
    real = fma(exponential.expm1(z.real), trigonometry.cos(z.imag), half * half * -2)
    return Complex(real, exponential.exp(z.real) * trigonometry.sin(z.imag))


def _scaled_modulus(z: Complex) -> tuple[Value, Value]:
    """|z| times the square of a factor, which keeps it a normal number, and that factor."""
    size = abs(z.real) + abs(z.imag)
    factor = select(size > 2.0**100, 0.5, select(size < 2.0**-100, size.like(2.0**32), 1))
    return hypot(z.real * (factor * factor), z.imag * (factor * factor)), factor


def sqrt(z: Complex) -> Complex:
    modulus, factor = _scaled_modulus(z)
    large = real_sqrt((abs(z.real) * (factor * factor) + modulus) * 0.5) / factor
    small = select(large.eq(0), 0, abs(z.imag) / (large + large))
    real, imag = select(z.real < 0, small, large), select(z.real < 0, large, small)
    upright = abs(z.imag).eq(math.inf)
    return Complex(
        select(upright, math.inf, real), copysign(select(upright, math.inf, imag), z.imag)
    )


def log(z: Complex) -> Complex:
    modulus, factor = _scaled_modulus(z)
    shift = select(factor < 1, math.log(4), select(factor > 1, factor.like(-64 * math.log(2)), 0))
    flat = abs(z.real) > abs(z.imag)
    large, small = abs(select(flat, z.real, z.imag)), select(flat, z.imag, z.real)
    # Near the unit circle, the modulus has rounded away what its logarithm needs.
    near = logarithm.log1p(fma(small, small, (large - 1) * (large + 1))) * 0.5
    real = select(
        (large > 0.5) & (modulus < 2) & factor.eq(1), near, logarithm.log(modulus) + shift
    )
    return Complex(real, trigonometry.atan2(z.imag, z.real))


def _hyperbolic(z: Complex, odd: bool) -> Complex:
    """For a finite z off the real axis."""
    most, rest = _in_range(abs(z.real))
    sinh, cosh = copysign(exponential.sinh(most), z.real), exponential.cosh(most)
    real = (sinh if odd else cosh) * trigonometry.cos(z.imag)
    imag = (cosh if odd else sinh) * trigonometry.sin(z.imag)
    return Complex(real * rest * rest, imag * rest * rest)


def sinh(z: Complex) -> Complex:
    plain, size = _hyperbolic(z, odd=True), abs(z.real)
    kept = ~is_finite(z.imag) & (size.eq(0) | size.eq(math.inf))
    return Complex(select(kept, size, plain.real), select(z.imag.eq(0), z.imag, plain.imag))


def cosh(z: Complex) -> Complex:
    plain, no_angle = _hyperbolic(z, odd=False), ~is_finite(z.imag)
    real = select(no_angle & abs(z.real).eq(math.inf), math.inf, plain.real)
    imag = select(no_angle & z.real.eq(0), 0, plain.imag)
    return Complex(real, select(z.imag.eq(0), z.imag * copysign(imag.like(1), z.real), imag))


def tanh(z: Complex) -> Complex:
    size = abs(z.real)
    most = at_most(size, _LARGEST_EXPONENT[size.dtype] // 2)
    sinh, turn = exponential.sinh(most), polar(size.like(1), z.imag)
    divisor = fma(sinh, sinh, turn.real * turn.real)
    real = sinh * exponential.cosh(most) / divisor
    imag = turn.real * turn.imag / divisor * exponential.exp((most - size) * 2)
    real = select(size.eq(math.inf), 1, select(size.eq(0), 0, real))
    flat = z.imag.eq(0) | (size.eq(math.inf) & ~is_finite(z.imag))
    return Complex(copysign(real, z.real), select(flat, copysign(imag.like(0), z.imag), imag))


def swapped(z: Complex) -> Complex:
    return Complex(z.imag, z.real)


def sin(z: Complex) -> Complex:
    return swapped(sinh(swapped(z)))


def cos(z: Complex) -> Complex:
    return cosh(Complex(-z.imag, z.real))


def tan(z: Complex) -> Complex:
    return swapped(tanh(swapped(z)))


def sgn(z: Complex) -> Complex:
    modulus = hypot(z.real, z.imag)
    return Complex(*(select(modulus.eq(0), 0, part / modulus) for part in (z.real, z.imag)))


def power(z: Complex, exponent: Complex) -> Complex:
    return exp(mul_as_in_c(exponent, log(z)))


def log1p(z: Complex) -> Complex:
    """The quotient makes up for what adding 1 rounds away."""
    total = Complex(z.real + 1, z.imag)
    kept, plain = Complex(total.real - 1, z.imag), log(total)
    return choose(equal(total, 1), z, choose(equal(kept, z), plain, mul(plain, div(z, kept))))


def logaddexp(a: Complex, b: Complex) -> Complex:
    larger, smaller = choose(a.real < b.real, b, a), choose(a.real < b.real, a, b)
    usual = plus(log1p(exp(minus(smaller, larger))), larger)
    endless = log(plus(*map(exp, (a, b))))
    endless = choose(a.real < 0, smaller, endless)
    result = choose(a.real.eq(b.real) & ~is_finite(a.real), endless, usual)
    return choose(is_nan(a) | is_nan(b), scaled(a, math.nan), result)


def sinc(z: Complex) -> Complex:
    angle = mul(number(z, math.pi), z)
    return choose(equal(z, 0), number(z, 1), div(sin(angle), angle))


def one_plus_exp_of_negative(z: Complex) -> Complex:
    return plus(number(z, 1), exp(scaled(z, -1)))


def sigmoid(z: Complex) -> Complex:
    return reciprocal(one_plus_exp_of_negative(z))

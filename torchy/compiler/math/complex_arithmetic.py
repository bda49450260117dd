"""Sums, products and quotients of complex values, by eager's formulas."""

import math

from torchy.compiler.complexes import Complex
from torchy.compiler.math.floats import copysign, fma, select
from torchy.compiler.vector import Value

Number = Complex | float  # A Python number, which is a literal if it is baked.


def number(like: Complex, x: Number) -> Complex:
    return x if isinstance(x, Complex) else Complex(like.real.like(x), like.real.like(0))


def choose(condition: Value, a: Complex, b: Complex) -> Complex:
    return Complex(select(condition, a.real, b.real), select(condition, a.imag, b.imag))


def plus(a: Complex, b: Complex) -> Complex:
    return Complex(a.real + b.real, a.imag + b.imag)


def minus(a: Complex, b: Complex) -> Complex:
    return Complex(a.real - b.real, a.imag - b.imag)


def scaled(z: Complex, factor: float) -> Complex:
    return Complex(z.real * factor, z.imag * factor)


def conj(z: Complex) -> Complex:
    return Complex(z.real, -z.imag)


def mul(a: Complex, b: Complex) -> Complex:
    return Complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def mul_as_in_c(a: Complex, b: Complex) -> Complex:
    """Where both parts would be NaN, an infinite factor still gives the product a direction."""

    def direction(z: Complex) -> tuple[Complex, Value]:
        parts = (z.real, z.imag)
        endless = abs(z.real).eq(math.inf) | abs(z.imag).eq(math.inf)
        sizes = (
            select(endless, abs(x).eq(math.inf).to(x.dtype), select(x.is_nan(), 0, x))
            for x in parts
        )
        return Complex(*map(copysign, sizes, parts)), endless

    product, (left, left_endless), (right, right_endless) = mul(a, b), direction(a), direction(b)
    lost = product.real.is_nan() & product.imag.is_nan() & (left_endless | right_endless)
    return choose(lost, scaled(mul(left, right), math.inf), product)


def div(a: Complex, b: Complex) -> Complex:
    """Smith's method: dividing by the larger part first keeps the squares from overflowing."""
    flat = abs(b.real) >= abs(b.imag)
    large, small = select(flat, b.real, b.imag), select(flat, b.imag, b.real)
    ratio = small / large
    scale = 1 / fma(small, ratio, large)
    real = select(flat, fma(a.imag, ratio, a.real), fma(a.real, ratio, a.imag)) * scale
    imag = select(flat, fma(-a.real, ratio, a.imag), fma(a.imag, ratio, -a.real)) * scale
    by_zero = Complex(a.real * math.inf, a.imag * math.inf)
    return choose(b.real.eq(0) & b.imag.eq(0), by_zero, Complex(real, imag))


def reciprocal(z: Complex) -> Complex:
    return div(number(z, 1), z)


def equal(a: Complex, b: Number) -> Value:
    b = number(a, b)
    return a.real.eq(b.real) & a.imag.eq(b.imag)


def is_nan(z: Complex) -> Value:
    return z.real.is_nan() | z.imag.is_nan()

"""Ops on complex values. Infinities and NaNs go where eager's formulas take them."""

import math
from collections.abc import Sequence

from torchy.compiler.complexes import Complex
from torchy.compiler.math import complex_functions, trigonometry
from torchy.compiler.math.floats import fma, select
from torchy.compiler.math.power import hypot
from torchy.compiler.ops.entry import Argument, Formula, Lowering, Pointwise, unconverted
from torchy.compiler.vector import Value


def _promoted(formula: Formula) -> Lowering:
    def lower(compute: str, args: Sequence[Argument]) -> Value:
        return formula(*(Complex.of(x, compute) if isinstance(x, Value) else x for x in args))

    return lower


def _number(like: Complex, real: float) -> Complex:
    return Complex(like.real.like(real), like.real.like(0))


def _choose(condition: Value, a: Complex, b: Complex) -> Complex:
    return Complex(select(condition, a.real, b.real), select(condition, a.imag, b.imag))


def _mul(a: Complex, b: Complex) -> Complex:
    return Complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _add(a: Complex, b: Complex, alpha: int) -> Complex:
    # Eager multiplies even by 1, which turns the other part of an infinity into NaN.
    term = _mul(b, _number(b, alpha))
    return Complex(a.real + term.real, a.imag + term.imag)


def _div(a: Complex, b: Complex) -> Complex:
    """Smith's method: dividing by the larger part first keeps the squares from overflowing."""
    flat = abs(b.real) >= abs(b.imag)
    large, small = select(flat, b.real, b.imag), select(flat, b.imag, b.real)
    ratio = small / large
    scale = 1 / fma(small, ratio, large)
    real = select(flat, fma(a.imag, ratio, a.real), fma(a.real, ratio, a.imag)) * scale
    imag = select(flat, fma(-a.real, ratio, a.imag), fma(a.imag, ratio, -a.real)) * scale
    by_zero = Complex(a.real * math.inf, a.imag * math.inf)
    return _choose(b.real.eq(0) & b.imag.eq(0), by_zero, Complex(real, imag))


def _pow(z: Complex, exponent: int) -> Complex:
    return _mul(z, z) if exponent == 2 else _mul(_mul(z, z), z)


def _equal(a: Complex, b: Complex) -> Value:
    return a.real.eq(b.real) & a.imag.eq(b.imag)


def _where(compute: str, condition: Value, a: Value, b: Value) -> Complex:
    return _choose(condition.to("bool"), Complex.of(a, compute), Complex.of(b, compute))


def _exact(
    formula: Formula, cost: int = 2, compute: str = "result", layout: str = "iterator"
) -> Pointwise:
    return Pointwise(_promoted(formula), cost, dtypes="c", compute=compute, layout=layout)


def _inexact(formula: Formula, cost: int) -> Pointwise:
    return Pointwise(_promoted(formula), cost, exact=False, dtypes="c")


def _sum(formula: Formula) -> Pointwise:
    return Pointwise(_promoted(formula), 6, dtypes="c", baked={"alpha": (1,)})


def _measure(formula: Formula, cost: int, layout: str) -> Pointwise:
    return Pointwise(
        _promoted(formula), cost, exact=False, dtypes="c", compute="common", layout=layout
    )


def _of_reals(formula: Formula, cost: int, exact: bool) -> Pointwise:
    lower = unconverted(lambda _compute, *parts: formula(*parts))
    return Pointwise(lower, cost, exact=exact, dtypes="c", compute="common")


_ADD = _sum(_add)
_SUB = _sum(lambda a, b, alpha: _add(a, b, -alpha))
_RSUB = _sum(lambda a, b, alpha: _add(b, a, -alpha))
# Eager's vector loop rounds both products, and its scalar loop only one.
_MUL = _inexact(_mul, 6)
_DIV = _inexact(_div, 24)
_EQ = _exact(_equal, compute="common")
_NE = _exact(lambda a, b: ~_equal(a, b), compute="common")

# No `neg`: eager's two loops give a zero opposite signs, which pick the side of a branch cut.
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
    "eq.Tensor": _EQ,
    "eq.Scalar": _EQ,
    "ne.Tensor": _NE,
    "ne.Scalar": _NE,
    "_conj_physical": _exact(lambda z: Complex(z.real, -z.imag), layout="preserve"),
    "reciprocal": _inexact(lambda z: _div(_number(z, 1), z), 24),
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
    "pow.Tensor_Scalar": Pointwise(
        _promoted(_pow), 6, exact=False, dtypes="c", baked={"exponent": (2, 3)}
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

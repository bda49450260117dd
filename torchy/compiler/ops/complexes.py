"""Ops on complex values. Infinities and NaNs go where eager's formulas take them."""

import math
import operator
from collections.abc import Callable, Sequence

from torchy.compiler.complexes import Complex
from torchy.compiler.math import complex_functions, complex_inverses, trigonometry
from torchy.compiler.math.floats import copysign, fma, is_finite, select
from torchy.compiler.math.power import hypot
from torchy.compiler.ops.entry import Argument, Formula, Lowering, Pointwise, unconverted
from torchy.compiler.ops.selection import nan_to_num
from torchy.compiler.vector import Value

Number = Complex | float  # A Python number, which is a literal if it is baked.


def _promoted(formula: Formula) -> Lowering:
    def lower(compute: str, args: Sequence[Argument]) -> Value:
        return formula(*(Complex.of(x, compute) if isinstance(x, Value) else x for x in args))

    return lower


def _number(like: Complex, x: Number) -> Complex:
    return x if isinstance(x, Complex) else Complex(like.real.like(x), like.real.like(0))


def _choose(condition: Value, a: Complex, b: Complex) -> Complex:
    return Complex(select(condition, a.real, b.real), select(condition, a.imag, b.imag))


def _mul(a: Complex, b: Complex) -> Complex:
    return Complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _plus(a: Complex, b: Complex) -> Complex:
    return Complex(a.real + b.real, a.imag + b.imag)


def _minus(a: Complex, b: Complex) -> Complex:
    return Complex(a.real - b.real, a.imag - b.imag)


def _scaled(z: Complex, factor: float) -> Complex:
    return Complex(z.real * factor, z.imag * factor)


def _conj(z: Complex) -> Complex:
    return Complex(z.real, -z.imag)


def _add(a: Complex, b: Complex, alpha: Number) -> Complex:
    # Eager multiplies even by 1, which turns the other part of an infinity into NaN.
    return _plus(a, _mul(b, _number(b, alpha)))


def _sub(compute: str, a: Value, b: Value, alpha: Value | float) -> Value:
    # A real factor is negated before it gets its imaginary 0.
    negated = _scaled(alpha, -1) if isinstance(alpha, Complex) else -alpha
    return _promoted(_add)(compute, (a, b, negated))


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


def _reciprocal(z: Complex) -> Complex:
    return _div(_number(z, 1), z)


def _equal(a: Complex, b: Number) -> Value:
    b = _number(a, b)
    return a.real.eq(b.real) & a.imag.eq(b.imag)


def _is_nan(z: Complex) -> Value:
    return z.real.is_nan() | z.imag.is_nan()


def _addcmul(base: Complex, a: Complex, b: Complex, value: Number) -> Complex:
    return _plus(base, _mul(_mul(_number(a, value), a), b))


def _addcdiv(base: Complex, a: Complex, b: Complex, value: Number) -> Complex:
    return _plus(base, _div(_mul(_number(a, value), a), b))


def _lerp(start: Complex, end: Complex, weight: Complex) -> Complex:
    near_start = weight.real * weight.real + weight.imag * weight.imag < 0.25
    share = Complex(select(near_start, weight.real, weight.real - 1), weight.imag)
    return _plus(_choose(near_start, start, end), _mul(share, _minus(end, start)))


def _mul_as_in_c(a: Complex, b: Complex) -> Complex:
    """Where both parts would be NaN, an infinite factor still gives the product a direction."""

    def direction(z: Complex) -> tuple[Complex, Value]:
        parts = (z.real, z.imag)
        endless = abs(z.real).eq(math.inf) | abs(z.imag).eq(math.inf)
        sizes = (
            select(endless, abs(x).eq(math.inf).to(x.dtype), select(x.is_nan(), 0, x))
            for x in parts
        )
        return Complex(*map(copysign, sizes, parts)), endless

    product, (left, left_endless), (right, right_endless) = _mul(a, b), direction(a), direction(b)
    lost = product.real.is_nan() & product.imag.is_nan() & (left_endless | right_endless)
    return _choose(lost, _scaled(_mul(left, right), math.inf), product)


def _pow(z: Complex, exponent: Complex) -> Complex:
    return complex_functions.exp(_mul_as_in_c(exponent, complex_functions.log(z)))


_FIXED_POWERS: dict[float, Callable[[Complex], Complex]] = {
    0: lambda z: _number(z, 1),
    1: lambda z: z,
    2: lambda z: _mul(z, z),
    3: lambda z: _mul(_mul(z, z), z),
    -1: _reciprocal,
    -2: lambda z: _reciprocal(_mul(z, z)),
    0.5: complex_functions.sqrt,
    -0.5: lambda z: _reciprocal(complex_functions.sqrt(z)),
}


def _pow_number(z: Complex, exponent: Number) -> Complex:
    if not isinstance(exponent, Complex) and exponent in _FIXED_POWERS:
        return _FIXED_POWERS[exponent](z)
    return _pow(z, _number(z, exponent))


def _pow_of_number(base: Complex, z: Complex) -> Complex:
    return _choose(_equal(base, 1), base, _pow(base, z))


def _log1p(z: Complex) -> Complex:
    """The quotient makes up for what adding 1 rounds away."""
    total = Complex(z.real + 1, z.imag)
    kept, log = Complex(total.real - 1, z.imag), complex_functions.log(total)
    return _choose(_equal(total, 1), z, _choose(_equal(kept, z), log, _mul(log, _div(z, kept))))


def _logaddexp(a: Complex, b: Complex) -> Complex:
    larger, smaller = _choose(a.real < b.real, b, a), _choose(a.real < b.real, a, b)
    usual = _plus(_log1p(complex_functions.exp(_minus(smaller, larger))), larger)
    endless = complex_functions.log(_plus(*map(complex_functions.exp, (a, b))))
    endless = _choose(a.real < 0, smaller, endless)
    result = _choose(a.real.eq(b.real) & ~is_finite(a.real), endless, usual)
    return _choose(_is_nan(a) | _is_nan(b), _scaled(a, math.nan), result)


def _sinc(z: Complex) -> Complex:
    angle = _mul(_number(z, math.pi), z)
    return _choose(_equal(z, 0), _number(z, 1), _div(complex_functions.sin(angle), angle))


def _one_plus_exp_of_negative(z: Complex) -> Complex:
    return _plus(_number(z, 1), complex_functions.exp(_scaled(z, -1)))


def _sigmoid(z: Complex) -> Complex:
    return _reciprocal(_one_plus_exp_of_negative(z))


def _one_minus(z: Complex) -> Complex:
    return _minus(_number(z, 1), z)


def _silu_backward(grad: Complex, z: Complex) -> Complex:
    gate = _sigmoid(z)
    return _mul(_mul(grad, gate), _plus(_number(z, 1), _mul(z, _one_minus(gate))))


def _nan_to_num(z: Complex, *numbers: float | None) -> Complex:
    return Complex(nan_to_num(z.real, *numbers), nan_to_num(z.imag, *numbers))


def _where(compute: str, condition: Value, a: Value, b: Value) -> Complex:
    return _choose(condition.to("bool"), Complex.of(a, compute), Complex.of(b, compute))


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
    return _exact(lambda a, b: combine(~_equal(a, 0), ~_equal(b, 0)), 6, compute="common")


def _logarithm(base: int) -> Pointwise:
    return _inexact(lambda z: _scaled(complex_functions.log(z), 1 / math.log(base)), 117)


def _of_reals(formula: Formula, cost: int, exact: bool) -> Pointwise:
    lower = unconverted(lambda _compute, *parts: formula(*parts))
    return Pointwise(lower, cost, exact=exact, dtypes="c", compute="common")


_ADD = _sum(_promoted(_add))
_SUB = _sum(unconverted(_sub))
_RSUB = _sum(unconverted(lambda compute, a, b, alpha: _sub(compute, b, a, alpha)))
# Eager's vector loop rounds both products, and its scalar loop only one.
_MUL = _inexact(_mul, 6)
_DIV = _inexact(_div, 24)
_DIV_MODE = _inexact(lambda a, b, _no_rounding: _div(a, b), 24)
_LERP = _inexact(_lerp, 18)
_EQ = _exact(_equal, compute="common")
_NE = _exact(lambda a, b: ~_equal(a, b), compute="common")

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
    # As in eager's vector loop. The runtime leaves to ATen what its scalar loop would get.
    "neg": _inexact(lambda z: _minus(_number(z, 0), z), 2),
    "logical_and": _logical(operator.and_),
    "logical_or": _logical(operator.or_),
    "logical_xor": _logical(operator.xor),
    "logical_not": _exact(lambda z: _equal(z, 0), compute="common"),
    "isnan": _exact(_is_nan, compute="common"),
    "nan_to_num": _exact(_nan_to_num, 12, layout="preserve"),
    "eq.Tensor": _EQ,
    "eq.Scalar": _EQ,
    "ne.Tensor": _NE,
    "ne.Scalar": _NE,
    "_conj_physical": _exact(_conj, layout="preserve"),
    "reciprocal": _inexact(_reciprocal, 24),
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
    "exp2": _inexact(lambda z: complex_functions.exp(_scaled(z, math.log(2))), 97),
    "expm1": _inexact(complex_functions.expm1, 120),
    "log2": _logarithm(2),
    "log10": _logarithm(10),
    "log1p": _inexact(_log1p, 155),
    "logaddexp": _inexact(_logaddexp, 560),
    "sinc": _inexact(_sinc, 160),
    "sigmoid": _inexact(_sigmoid, 120),
    "sigmoid_backward": _inexact(lambda grad, y: _mul(grad, _conj(_mul(_one_minus(y), y))), 14),
    "tanh_backward": _inexact(lambda grad, y: _mul(grad, _conj(_one_minus(_mul(y, y)))), 14),
    "silu": _inexact(lambda z: _div(z, _one_plus_exp_of_negative(z)), 120),
    "silu_backward": _inexact(_silu_backward, 140),
    # The cost is that of the usual, baked exponents.
    "pow.Tensor_Scalar": _inexact(_pow_number, 6),
    "pow.Tensor_Tensor": _inexact(_pow, 250),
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

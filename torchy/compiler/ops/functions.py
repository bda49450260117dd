"""Powers and transcendental functions."""

import math
from collections.abc import Callable

from torchy.compiler.math import exponential, gaussian, logarithm, trigonometry
from torchy.compiler.math.floats import fma, select, sqrt
from torchy.compiler.math.power import hypot, integer_power, power
from torchy.compiler.ops.entry import (
    Formula,
    Pointwise,
    approximate,
    math_dtype,
    unconverted,
    widened,
)
from torchy.compiler.vector import Operand, Value


def _fourth_power(x: Value) -> Value:
    square = x * x
    return square * square


def _three_halves(x: Value) -> Value:
    return select(x.eq(-math.inf), math.inf, x * sqrt(x))


def _inverse_three_halves(x: Value) -> Value:
    # Adding 0 makes a zero positive, and inverting first keeps large x from overflowing.
    inverse = 1 / (x + 0)
    return inverse * sqrt(inverse)


_FIXED_POWERS: dict[float, Callable[[Value], Value]] = {
    0: lambda x: x.like(1),
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    4: _fourth_power,
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
    0.5: sqrt,
    -0.5: lambda x: 1 / sqrt(x),
    1.5: _three_halves,
    -1.5: _inverse_three_halves,
}


def _pow(x: Value, y: Value) -> Value:
    return power(x, y) if x.is_float else integer_power(x, y)


def _pow_number(compute: str, x: Value, y: Operand) -> Value:
    x = x.to(compute)
    wide = math_dtype(compute)
    if isinstance(y, Value):
        return _pow(x.to(wide), y.to(compute).to(wide))
    if compute == "float16" and abs(y) == 0.5:
        # Here eager calls pow, which differs from sqrt at -0 and -inf.
        x = select(x.eq(-math.inf), math.inf, x + 0)
    if compute == "bfloat16" and y in (3, -2):
        return _FIXED_POWERS[y](x)
    return _FIXED_POWERS[y](x.to(wide))


def _pow_of_number(base: Operand, y: Value) -> Value:
    return _pow(base, y) if isinstance(base, Value) else y.like(1)


def _times(log: Formula) -> Pointwise:
    def formula(x: Value, y: Value) -> Value:
        return select(x.eq(0) & ~y.is_nan(), 0, x * log(y))

    return _of_operands(formula, 25)


def _log_of_sum(exp: Formula, unit: float) -> Pointwise:
    def formula(a: Value, b: Value) -> Value:
        result = fma(logarithm.log1p(exp(-abs(a - b))), unit, select(a > b, a, b))
        return select(a.eq(b) & abs(a).eq(math.inf), a, result)

    return _of_operands(formula, 45)


def _sinc(x: Value) -> Value:
    angle = x * math.pi
    return select(x.eq(0), 1, trigonometry.sin(angle) / angle)


def _of_operands(formula: Formula, cost: int) -> Pointwise:
    return Pointwise(widened(formula), cost, exact=False, dtypes="hf")


_XLOGY = _times(logarithm.log)
_XLOG1PY = _times(logarithm.log1p)

OPS = {
    # The cost is that of the usual, baked exponents.
    "pow.Tensor_Scalar": Pointwise(
        unconverted(_pow_number),
        4,
        exact=False,
        exact_literals=(0, 1, 2, 3, -0.5, -1, -2),
        dtypes="ihf",
        baked={"exponent": tuple(_FIXED_POWERS)},
        unbaked_cost=70,
    ),
    "pow.Tensor_Tensor": Pointwise(widened(_pow), 70, exact=False, dtypes="ihf"),
    "pow.Scalar": Pointwise(
        widened(_pow_of_number),
        40,
        exact=False,
        dtypes="ihf",
        layout="contiguous",
        baked={"self": (1,)},
    ),
    "exp": approximate(exponential.exp, 12),
    "exp2": approximate(exponential.exp2, 12),
    "expm1": approximate(exponential.expm1, 20),
    "log": approximate(logarithm.log, 16),
    "log2": approximate(logarithm.log2, 45),
    "log10": approximate(logarithm.log10, 45),
    "log1p": approximate(logarithm.log1p, 28),
    "sin": approximate(trigonometry.sin, 28),
    "cos": approximate(trigonometry.cos, 30),
    "tan": approximate(trigonometry.tan, 60),
    "asin": approximate(trigonometry.asin, 22),
    "acos": approximate(trigonometry.acos, 25),
    "atan": approximate(trigonometry.atan, 22),
    "sinh": approximate(exponential.sinh, 26),
    "cosh": approximate(exponential.cosh, 24),
    "tanh": approximate(exponential.tanh, 22),
    "asinh": approximate(logarithm.asinh, 45),
    "acosh": approximate(logarithm.acosh, 42),
    "atanh": approximate(logarithm.atanh, 38),
    "erf": approximate(gaussian.erf, 30),
    "erfc": approximate(gaussian.erfc, 50),
    "sinc": approximate(_sinc, 35),
    "atan2": _of_operands(trigonometry.atan2, 32),
    "hypot": _of_operands(hypot, 25),
    "logaddexp": _log_of_sum(exponential.exp, 1),
    "logaddexp2": _log_of_sum(exponential.exp2, exponential.LOG2_E),
    "xlogy.Tensor": _XLOGY,
    "xlogy.Scalar_Self": _XLOGY,
    "xlogy.Scalar_Other": _XLOGY,
    "special_xlog1py": _XLOG1PY,
    "special_xlog1py.self_scalar": _XLOG1PY,
    "special_xlog1py.other_scalar": _XLOG1PY,
}

"""The floating-point building blocks of the math functions.

AVX-512 has single instructions for some of them. Each gives the bits of the portable form, which
narrow vectors still use, so a result never depends on the vector width.
"""

import math
from collections.abc import Mapping, Sequence

from torchy.compiler.vector import BITS, Operand, Value, register_type

FRACTION_BITS = {"float32": 23, "float64": 52}
EXPONENT_BIAS = {"float32": 127, "float64": 1023}

# Beyond this many terms, Horner's chain of dependent steps is split in two.
_LONGEST_CHAIN = 10
_AVX512_BITS = 512
_AVX512_NAMES = {"float32": ("ps", "i16"), "float64": ("pd", "i8")}
_CURRENT_ROUNDING = "4"
_MANTISSA_AROUND_ONE = "15"  # In [0.75, 1.5), and NaN for a negative number.


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    return condition.builder.select(condition, if_true, if_false)


def fma(factor: Value, other: Operand, addend: Operand) -> Value:
    return factor.builder.intrinsic("fma", factor, other, addend)


def sqrt(x: Value) -> Value:
    return x.builder.intrinsic("sqrt", x)


def floor(x: Value) -> Value:
    return x.builder.intrinsic("floor", x)


def trunc(x: Value) -> Value:
    return x.builder.intrinsic("trunc", x)


def round_even(x: Value) -> Value:
    return x.builder.intrinsic("roundeven", x)


def copysign(magnitude: Value, sign: Value) -> Value:
    return sign.builder.intrinsic("copysign", magnitude, sign)


def sign_bit(x: Value) -> Value:
    return x.bits() < 0


def is_finite(x: Value) -> Value:
    return abs(x) < math.inf


def at_least(x: Value, bound: Operand) -> Value:
    """Keeps a NaN in `x`."""
    return select(x < bound, bound, x)


def at_most(x: Value, bound: Operand) -> Value:
    """Keeps a NaN in `x`."""
    return select(x > bound, bound, x)


def _horner(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total


def polynomial(x: Value, table: Mapping[str, Sequence[float]]) -> Value:
    coefficients = table[x.dtype]
    if len(coefficients) <= _LONGEST_CHAIN:
        return _horner(x, coefficients)
    square = x * x
    rest = fma(_horner(square, coefficients[2::2]), x, _horner(square, coefficients[1::2]))
    return fma(rest, x, coefficients[0])


def odd_polynomial(x: Value, table: Mapping[str, Sequence[float]]) -> Value:
    """x + x**3 * P(x**2). The sign of a zero may be lost."""
    square = x * x
    return fma(polynomial(square, table) * square, x, x)


def sum_error(larger: Value, smaller: Value, total: Value) -> Value:
    """What rounding took from `total = larger + smaller`."""
    return (larger - total) + smaller


def rounding_shift(x: Value) -> float:
    """Adding this rounds a small number to an integer, which the sum's low bits then hold."""
    return 1.5 * (1 << FRACTION_BITS[x.dtype])


def power_of_two(shifted: Value) -> Value:
    """2**n, from `n + rounding_shift`, for the exponent n of a normal number."""
    dtype = shifted.dtype
    return ((shifted.bits() + EXPONENT_BIAS[dtype]) << FRACTION_BITS[dtype]).as_float()


def scale(x: Value, exponent: Value) -> Value:
    """x * 2**exponent, rounded once, for x near 1 and a whole exponent below twice the bias."""
    if _fills_avx512(x):
        return _avx512("scalef", [x, exponent])
    shift = rounding_shift(x)
    half = fma(exponent, 0.5, shift)
    rest = (exponent - (half - shift)) + shift
    return x * power_of_two(half) * power_of_two(rest)


def split_exponent(x: Value) -> tuple[Value, Value]:
    """(m, e) with x = m * 2**e and m in [0.75, 1.5).

    Where log(x) is not finite, e equals it and m is 1 or NaN.
    """
    if _fills_avx512(x):
        mantissa = _avx512("getmant", [x], _MANTISSA_AROUND_ONE)
        return mantissa, _avx512("getexp", [x]) - _avx512("getexp", [mantissa])
    width = FRACTION_BITS[x.dtype]
    bias = EXPONENT_BIAS[x.dtype]
    denormal = x < 2.0 ** (1 - bias)
    bits = select(denormal, x * 2.0**width, x).bits()
    biased = (bits + (1 << width - 1)).binary("lshr", width)
    mantissa = (bits - ((biased - bias) << width)).as_float()
    shifted = (biased | (bias + width) << width).as_float()
    exponent = shifted - select(denormal, x.like(2.0**width + bias + width), 2.0**width + bias)
    ordinary = (x > 0) & (x < math.inf)
    special = select(x.eq(0), -math.inf, select(x < 0, math.nan, x))
    return select(ordinary, mantissa, 1), select(ordinary, exponent, special)


def _fills_avx512(x: Value) -> bool:
    return "avx512f" in x.builder.features and x.lanes * BITS[x.dtype] >= _AVX512_BITS


def _shuffle(first: Value, second: Value, start: int, lanes: int) -> Value:
    mask = ", ".join(f"i32 {lane}" for lane in range(start, start + lanes))
    text = f"shufflevector {first.typed}, {second.typed}, <{lanes} x i32> <{mask}>"
    return Value(first.builder, first.builder.assign(text), first.dtype, lanes)


def _avx512(name: str, operands: Sequence[Value], *immediates: str) -> Value:
    first = operands[0]
    builder, dtype, lanes = first.builder, first.dtype, first.lanes
    if lanes * BITS[dtype] > _AVX512_BITS:
        half = lanes // 2
        low = _avx512(name, [_shuffle(x, x, 0, half) for x in operands], *immediates)
        high = _avx512(name, [_shuffle(x, x, half, half) for x in operands], *immediates)
        return _shuffle(low, high, 0, lanes)
    suffix, mask = _AVX512_NAMES[dtype]
    vector = register_type(dtype, lanes)
    arguments = [(vector, x.ref) for x in operands]
    arguments += [("i32", immediate) for immediate in immediates]
    arguments += [(vector, "zeroinitializer"), (mask, "-1"), ("i32", _CURRENT_ROUNDING)]
    callee = f"{vector} @llvm.x86.avx512.mask.{name}.{suffix}.512"
    builder.declarations.add(f"declare {callee}({', '.join(kind for kind, _ in arguments)})")
    passed = ", ".join(f"{kind} {ref}" for kind, ref in arguments)
    return Value(builder, builder.assign(f"call {callee}({passed})"), dtype, lanes)

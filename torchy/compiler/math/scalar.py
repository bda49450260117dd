"""Work that needs a loop or a table, done out of line and one lane at a time."""

from collections.abc import Sequence
from functools import cache

from torchy.compiler.vector import Value, mask_as_integer

_PATCH = """define internal {vector} @{name}({vector} %fast, i64 %mask, {parameters}) nounwind {{
  %none = icmp eq i64 %mask, 0
  br i1 %none, label %common, label %rare, !prof !{{!"branch_weights", i32 1000, i32 1}}
common:
  ret {vector} %fast
rare:
  %patched = tail call {vector} @{name}.lanes({vector} %fast, i64 %mask, {parameters})
  ret {vector} %patched
}}
define internal {vector} @{name}.lanes({vector} %fast, i64 %mask, {parameters}) nounwind {{
entry:
  br label %loop
loop:
  %left = phi i64 [%mask, %entry], [%rest, %loop]
  %before = phi {vector} [%fast, %entry], [%after, %loop]
  %lane = call i64 @llvm.cttz.i64(i64 %left, i1 true)
  {body}
  %after = insertelement {vector} %before, {element} %result, i64 %lane
  %below = sub i64 %left, 1
  %rest = and i64 %left, %below
  %more = icmp ne i64 %rest, 0
  br i1 %more, label %loop, label %done
done:
  ret {vector} %after
}}"""

# Each step takes away a multiple of b * 2**k, which is exact while the quotient has under 53 bits.
_FMOD = """define internal double @torchy.fmod(double %a, double %b) nounwind {
entry:
  br label %grow
grow:
  %step = phi double [%b, %entry], [%larger, %grow]
  %larger = fmul double %step, 0x4300000000000000
  %fits = fcmp ole double %larger, %a
  br i1 %fits, label %grow, label %reduce
reduce:
  %left = phi double [%a, %grow], [%rest, %reduce]
  %divisor = phi double [%step, %grow], [%smaller, %reduce]
  %ratio = fdiv double %left, %divisor
  %count = fptosi double %ratio to i64
  %whole = sitofp i64 %count to double
  %minus = fneg double %whole
  %signed = call double @llvm.fma.f64(double %minus, double %divisor, double %left)
  %overshot = fcmp olt double %signed, 0.0
  %repaid = fadd double %signed, %divisor
  %rest = select i1 %overshot, double %repaid, double %signed
  %smaller = fmul double %divisor, 0x3CE0000000000000
  %more = fcmp ogt double %divisor, %b
  br i1 %more, label %reduce, label %done
done:
  ret double %rest
}"""

_POWER = """define internal i64 @torchy.power(i64 %base, i64 %exponent) nounwind {
entry:
  br label %loop
loop:
  %product = phi i64 [1, %entry], [%next, %loop]
  %square = phi i64 [%base, %entry], [%squared, %loop]
  %bits = phi i64 [%exponent, %entry], [%higher, %loop]
  %odd = trunc i64 %bits to i1
  %factor = select i1 %odd, i64 %square, i64 1
  %next = mul i64 %product, %factor
  %squared = mul i64 %square, %square
  %higher = lshr i64 %bits, 1
  %more = icmp ne i64 %higher, 0
  br i1 %more, label %loop, label %done
done:
  ret i64 %next
}"""

_QUOTIENT = """define internal i64 @torchy.quotient(i64 %a, i64 %b) nounwind {
  %quotient = sdiv i64 %a, %b
  ret i64 %quotient
}"""

# Payne and Hanek's reduction. x is an integer times 2**(8 * k), so only 192 bits of 1 / (2 * pi),
# from a whole byte on, bear on its fraction of a turn. 1075 is the exponent field of 2**52.
_FOLD_ANGLE = """@torchy.turns = internal constant i1280 {turns}
define internal double @torchy.fold_angle(double %x, double %quarters) nounwind {{
  %bits = bitcast double %x to i64
  %field = lshr i64 %bits, 52
  %exponent = sub i64 %field, 1075
  %fraction = and i64 %bits, 4503599627370495
  %mantissa = or i64 %fraction, 4503599627370496
  %spare = and i64 %exponent, 7
  %integer = shl i64 %mantissa, %spare
  %bytes = ashr i64 %exponent, 3
  %offset = sub i64 {first_byte}, %bytes
  %address = getelementptr i8, ptr @torchy.turns, i64 %offset
  %window = load i192, ptr %address, align 1
  %wide = zext i64 %integer to i192
  %product = mul i192 %wide, %window
  %top = lshr i192 %product, 64
  %turn = trunc i192 %top to i128
  %count = fptosi double %quarters to i64
  %count.wide = zext i64 %count to i128
  %phase = shl i128 %count.wide, 126
  %angle = add i128 %turn, %phase
  %negative = icmp slt i128 %angle, 0
  %doubled = shl i128 %angle, 1
  %mirrored = sub i128 0, %doubled
  %falling = icmp slt i128 %doubled, 0
  %folded = select i1 %falling, i128 %mirrored, i128 %doubled
  %high.wide = lshr i128 %folded, 75
  %high.bits = trunc i128 %high.wide to i64
  %low.wide = lshr i128 %folded, 12
  %low.word = trunc i128 %low.wide to i64
  %low.bits = and i64 %low.word, 9223372036854775807
  %high = sitofp i64 %high.bits to double
  %low = sitofp i64 %low.bits to double
  %small = fmul double %low, 0x38C921FB54442D18 ; pi * 2**-116
  %middle = call double @llvm.fma.f64(double %high, double 0x3951A62633145C07, double %small)
  %radians = call double @llvm.fma.f64(double %high, double 0x3CB921FB54442D18, double %middle)
  %opposite = fneg double %radians
  %result = select i1 %negative, double %opposite, double %radians
  ret double %result
}}"""
_TURN_BITS = 1168  # The 192-bit window, after the 976 bits that the largest double skips.

_INTRINSICS = (
    "declare i64 @llvm.cttz.i64(i64, i1)",
    "declare double @llvm.fma.f64(double, double, double)",
)


def _arccot(n: int, one: int) -> int:
    terms = range(1, one.bit_length() // 2, 2)
    return sum((1 if k % 4 == 1 else -1) * (one // n**k // k) for k in terms)


@cache
def _fold_angle_text() -> str:
    one = 1 << _TURN_BITS + 64
    pi = 16 * _arccot(5, one) - 4 * _arccot(239, one)
    turns = (one << _TURN_BITS) // (2 * pi)
    return _FOLD_ANGLE.format(turns=turns, first_byte=(_TURN_BITS - 192) // 8)


def _patch(function: str, text: str, rare: Value, fast: Value, operands: Sequence[Value]) -> Value:
    """`fast`, with the scalar function of the operands in the lanes where `rare` holds."""
    builder = fast.builder
    fast, *operands = builder.unify(fast, *operands, lanes=rare.lanes)
    rare = builder.broadcast(rare, fast.lanes)
    element = {"float32": "float", "float64": "double", "int64": "i64"}[fast.dtype]
    scalar = "double" if fast.is_float else "i64"
    widen, narrow = ("fpext", "fptrunc") if element == "float" else ("bitcast", "bitcast")
    positions = range(len(operands))
    body = []
    for k in positions:
        body.append(f"%lane{k} = extractelement {fast.type} %operand{k}, i64 %lane")
        body.append(f"%wide{k} = {widen} {element} %lane{k} to {scalar}")
    arguments = ", ".join(f"{scalar} %wide{k}" for k in positions)
    body.append(f"%wide = call {scalar} @torchy.{function}({arguments})")
    body.append(f"%result = {narrow} {scalar} %wide to {element}")
    name = f"torchy.{function}.{fast.lanes}.{element}"
    parameters = ", ".join(f"{fast.type} %operand{k}" for k in positions)
    patch = _PATCH.format(
        name=name, vector=fast.type, element=element, parameters=parameters, body="\n  ".join(body)
    )
    builder.declarations.update((text, patch, *_INTRINSICS))

    mask = builder.assign(mask_as_integer(rare))
    if rare.lanes < 64:
        mask = builder.assign(f"zext i{rare.lanes} {mask} to i64")
    passed = ", ".join(operand.typed for operand in operands)
    ref = builder.assign(f"call {fast.type} @{name}({fast.typed}, i64 {mask}, {passed})")
    return Value(builder, ref, fast.dtype, fast.lanes)


def patch_fmod(rare: Value, fast: Value, a: Value, b: Value) -> Value:
    """Where `rare` holds, fmod(a, b). There, both are finite and positive."""
    return _patch("fmod", _FMOD, rare, fast, [a, b])


def patch_quotient(rare: Value, fast: Value, a: Value, b: Value) -> Value:
    """Where `rare` holds, the truncated int64 quotient. There, b is neither 0 nor -1."""
    return _patch("quotient", _QUOTIENT, rare, fast, [a, b])


def patch_power(rare: Value, fast: Value, base: Value, exponent: Value) -> Value:
    """Where `rare` holds, the wrapped int64 power, with the exponent read as unsigned."""
    return _patch("power", _POWER, rare, fast, [base, exponent])


def patch_angle(rare: Value, fast: Value, x: Value, quarters: int) -> Value:
    """Where `rare` holds, the angle within pi / 2 of 0 with the sine of x + quarters * pi / 2.

    There, x is finite and at least 1.
    """
    return _patch("fold_angle", _fold_angle_text(), rare, fast, [x, x.like(quarters)])

"""Typed vector values that write LLVM IR as text.

Every value is an LLVM vector; one lane holds a loop-invariant value and broadcasts on use. A bool
is an i1 in registers and an i8 in memory. A half type is an already rounded float in registers and
an i16 in memory. Nothing here traps or yields poison, whatever the lanes hold.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence

Number = bool | int | float

HALF_TYPES = frozenset({"float16", "bfloat16"})
FLOAT_TYPES = HALF_TYPES | {"float32", "float64"}
BITS = {
    "bool": 8,
    "uint8": 8,
    "int8": 8,
    "int16": 16,
    "int32": 32,
    "int64": 64,
    "float16": 16,
    "bfloat16": 16,
    "float32": 32,
    "float64": 64,
}
_MEMORY = {dtype: f"i{bits}" for dtype, bits in BITS.items()}
_MEMORY |= {"float32": "float", "float64": "double"}
_REGISTER = _MEMORY | {"bool": "i1", "float16": "float", "bfloat16": "float"}
_SUFFIX = {"float": "f32", "double": "f64"}
PARTS = {"complex64": "float32", "complex128": "float64"}
_BOOL_ARITHMETIC = {"add": "or", "sub": "xor", "mul": "and"}


def part_type(dtype: str) -> str:
    """That of a complex number's parts, or else the dtype itself."""
    return PARTS.get(dtype, dtype)


def memory_type(dtype: str, lanes: int) -> str:
    return f"<{lanes} x {_MEMORY[dtype]}>"


def register_type(dtype: str, lanes: int) -> str:
    return f"<{lanes} x {_REGISTER[dtype]}>"


def _round_number(number: float, dtype: str) -> float:
    if dtype == "float64" or not math.isfinite(number):
        return number
    try:
        packed = struct.pack("<f", number)
        if dtype == "bfloat16":
            bits = int.from_bytes(packed, "little")
            packed = ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).to_bytes(4, "little")
        rounded: float = struct.unpack("<f", packed)[0]
        if dtype == "float16":
            rounded = struct.unpack("<e", struct.pack("<e", rounded))[0]
    except OverflowError:
        return math.copysign(math.inf, number)
    return rounded


def _element(number: Number, dtype: str) -> str:
    if dtype in FLOAT_TYPES:
        return "0x" + struct.pack(">d", _round_number(float(number), dtype)).hex()
    if dtype == "bool":
        return "true" if number else "false"
    half_range = 1 << BITS[dtype] - 1
    return str((int(number) + half_range) % (2 * half_range) - half_range)


class Value:
    """An SSA value. The other operand of an operator is a number or a value of the same dtype.

    `weak` marks a Python scalar; `number` is set for constants. `==` is identity: compare lanes
    with `eq` and `ne`. Shift counts must be below the width.
    """

    __slots__ = ("builder", "dtype", "lanes", "number", "ref", "weak")

    def __init__(
        self,
        builder: Builder,
        ref: str,
        dtype: str,
        lanes: int,
        weak: bool = False,
        number: Number | None = None,
    ) -> None:
        self.builder = builder
        self.ref = ref
        self.dtype = dtype
        self.lanes = lanes
        self.weak = weak
        self.number = number

    @property
    def type(self) -> str:
        return f"<{self.lanes} x {_REGISTER[self.dtype]}>"

    @property
    def typed(self) -> str:
        """The value as an instruction's operand: its type, then its name."""
        return f"<{self.lanes} x {_REGISTER[self.dtype]}> {self.ref}"

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOAT_TYPES

    @property
    def is_signed(self) -> bool:
        return self.dtype not in ("bool", "uint8")

    def broadcast(self, lanes: int) -> Value:
        return self.builder.broadcast(self, lanes)

    def like(self, number: Number) -> Value:
        return self.builder.constant(number, self.dtype, self.lanes)

    def to(self, dtype: str) -> Value:
        return self.builder.cast(self, dtype)

    def convert(self, opcode: str, dtype: str) -> Value:
        """One LLVM conversion instruction, such as `bitcast` or `trunc`."""
        target = register_type(dtype, self.lanes)
        ref = self.builder.assign(f"{opcode} {self.typed} to {target}")
        return Value(self.builder, ref, dtype, self.lanes)

    def bits(self) -> Value:
        """A float's bit pattern, as the signed integer of its register's width."""
        return self.convert("bitcast", "int64" if self.dtype == "float64" else "int32")

    def as_float(self) -> Value:
        return self.convert("bitcast", "float64" if self.dtype == "int64" else "float32")

    def binary(self, opcode: str, other: Operand) -> Value:
        """One LLVM binary instruction, such as `lshr`."""
        left, right = self.builder.unify(self, other)
        ref = self.builder.assign(f"{opcode} {left.typed}, {right.ref}")
        return Value(self.builder, ref, self.dtype, left.lanes)

    def _arithmetic(self, opcode: str, other: Operand) -> Value:
        if self.dtype in HALF_TYPES:
            return self.builder.round_half(self.binary("f" + opcode, other), self.dtype)
        if self.dtype == "bool":
            return self.binary(_BOOL_ARITHMETIC[opcode], other)
        return self.binary("f" + opcode if self.is_float else opcode, other)

    def _compare(self, predicate: str, other: Operand) -> Value:
        left, right = self.builder.unify(self, other)
        if self.is_float:
            opcode = "fcmp une" if predicate == "ne" else f"fcmp o{predicate}"
        elif predicate in ("eq", "ne"):
            opcode = f"icmp {predicate}"
        else:
            opcode = f"icmp {'s' if self.is_signed else 'u'}{predicate}"
        ref = self.builder.assign(f"{opcode} {left.typed}, {right.ref}")
        return Value(self.builder, ref, "bool", left.lanes)

    def __add__(self, other: Operand) -> Value:
        return self._arithmetic("add", other)

    def __radd__(self, other: Number) -> Value:
        return self + other

    def __sub__(self, other: Operand) -> Value:
        return self._arithmetic("sub", other)

    def __rsub__(self, other: Number) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Value:
        return self._arithmetic("mul", other)

    def __rmul__(self, other: Number) -> Value:
        return self * other

    def __truediv__(self, other: Operand) -> Value:
        if not self.is_float:
            raise TypeError(f"true division of {self.dtype} values")
        return self._arithmetic("div", other)

    def __rtruediv__(self, other: Number) -> Value:
        return self.like(other) / self

    def __neg__(self) -> Value:
        if not self.is_float:
            return 0 - self
        ref = self.builder.assign(f"fneg {self.typed}")
        return Value(self.builder, ref, self.dtype, self.lanes)

    def __abs__(self) -> Value:
        if self.is_float:
            return self.builder.intrinsic("fabs", self)
        return self.builder.intrinsic("smax", self, -self) if self.is_signed else self

    def __and__(self, other: Operand) -> Value:
        return self.binary("and", other)

    def __or__(self, other: Operand) -> Value:
        return self.binary("or", other)

    def __xor__(self, other: Operand) -> Value:
        return self.binary("xor", other)

    def __invert__(self) -> Value:
        return self.binary("xor", -1)

    def __lshift__(self, other: Operand) -> Value:
        return self.binary("shl", other)

    def __rshift__(self, other: Operand) -> Value:
        return self.binary("ashr" if self.is_signed else "lshr", other)

    def __lt__(self, other: Operand) -> Value:
        return self._compare("lt", other)

    def __le__(self, other: Operand) -> Value:
        return self._compare("le", other)

    def __gt__(self, other: Operand) -> Value:
        return self._compare("gt", other)

    def __ge__(self, other: Operand) -> Value:
        return self._compare("ge", other)

    def eq(self, other: Operand) -> Value:
        return self._compare("eq", other)

    def ne(self, other: Operand) -> Value:
        return self._compare("ne", other)

    def is_nan(self) -> Value:
        return self.ne(self)

    def __bool__(self) -> bool:
        raise TypeError("a vector has no truth value while its code is being written")


Operand = Value | Number


def mask_as_integer(mask: Value) -> str:
    """The instruction that gives an integer with one bit for each lane of a bool."""
    if mask.lanes == 1:  # With AVX-512, LLVM aborts on the bitcast of such a parameter.
        return f"extractelement {mask.typed}, i64 0"
    return f"bitcast {mask.typed} to i{mask.lanes}"


_SHORTCUT = """define internal {callee}({parameters}) alwaysinline nounwind {{
  %mask = {mask}
  %all = icmp eq i{lanes} %mask, -1
  br i1 %all, label %fast, label %general
fast:
  ret {fast}
general:
  {body}
  ret {result}
}}"""


class Builder:
    """Collects one function's instructions, and the module-level text that they need."""

    def __init__(self, features: frozenset[str]) -> None:
        self.features = features
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        self._names = 0

    def assign(self, rhs: str) -> str:
        self._names += 1
        name = f"%v{self._names}"
        self.lines.append(f"{name} = {rhs}")
        return name

    def constant(self, number: Number, dtype: str, lanes: int) -> Value:
        ref = f"splat ({_REGISTER[dtype]} {_element(number, dtype)})"
        return Value(self, ref, dtype, lanes, number=number)

    def shuffle(self, vector_type: str, first: str, second: str, picks: Sequence[int]) -> str:
        """Lanes of two vectors, numbered through both. A negative pick leaves a lane undefined."""
        lanes = ", ".join(f"i32 {pick}" if pick >= 0 else "i32 poison" for pick in picks)
        operands = f"{vector_type} {first}, {vector_type} {second}"
        return self.assign(f"shufflevector {operands}, <{len(picks)} x i32> <{lanes}>")

    def broadcast(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        if value.lanes != 1:
            raise ValueError(f"cannot broadcast {value.lanes} lanes to {lanes}")
        ref = value.ref
        if value.number is None:
            mask = f"<{lanes} x i32> zeroinitializer"
            ref = self.assign(f"shufflevector {value.typed}, {value.type} poison, {mask}")
        return Value(self, ref, value.dtype, lanes, value.weak, value.number)

    def unify(self, *operands: Operand, lanes: int = 1) -> list[Value]:
        """The operands with one dtype and one width. At least one of them is a value."""
        dtype = ""
        for operand in operands:
            if isinstance(operand, Value):
                if dtype and operand.dtype != dtype:
                    raise TypeError(f"operands of {dtype} and {operand.dtype}")
                dtype = operand.dtype
                lanes = max(lanes, operand.lanes)
        return [
            self.broadcast(operand, lanes)
            if isinstance(operand, Value)
            else self.constant(operand, dtype, lanes)
            for operand in operands
        ]

    def select(self, condition: Value, if_true: Operand, if_false: Operand) -> Value:
        chosen, other = self.unify(if_true, if_false, lanes=condition.lanes)
        condition = self.broadcast(condition, chosen.lanes)
        ref = self.assign(f"select {condition.typed}, {chosen.typed}, {other.typed}")
        return Value(self, ref, chosen.dtype, chosen.lanes)

    def intrinsic(self, name: str, *operands: Operand) -> Value:
        """Call `llvm.<name>`, whose operands and result have one type. Halves are not rounded."""
        values = self.unify(*operands)
        first = values[0]
        element = _REGISTER[first.dtype]
        callee = f"{first.type} @llvm.{name}.v{first.lanes}{_SUFFIX.get(element, element)}"
        self.declarations.add(f"declare {callee}({', '.join([first.type] * len(values))})")
        ref = self.assign(f"call {callee}({', '.join(value.typed for value in values)})")
        return Value(self, ref, first.dtype, first.lanes)

    def shortcut(
        self, name: str, holds: Value, fast: Value, general: Callable[..., Value], *operands: Value
    ) -> Value:
        """`fast` if `holds` in every lane, and otherwise `general(*operands)`, which must agree.

        The branch is in a function, so that the caller's basic block goes on.
        """
        inner = Builder(self.features)
        inner.declarations = self.declarations
        given = [holds, fast, *operands]
        taken = [Value(inner, f"%p{k}", one.dtype, one.lanes) for k, one in enumerate(given)]
        result = general(*taken[2:])
        shapes = ".".join(f"{one.dtype}x{one.lanes}" for one in given)
        callee = f"{fast.type} @torchy.{name}.{shapes}"
        self.declarations.add(
            _SHORTCUT.format(
                callee=callee,
                parameters=", ".join(one.typed for one in taken),
                mask=mask_as_integer(taken[0]),
                lanes=holds.lanes,
                fast=taken[1].typed,
                body="\n  ".join(inner.lines),
                result=result.typed,
            )
        )
        ref = self.assign(f"call {callee}({', '.join(one.typed for one in given)})")
        return Value(self, ref, fast.dtype, fast.lanes)

    def cast(self, value: Value, dtype: str) -> Value:
        """Convert as `Tensor.to` does."""
        source = value.dtype
        if source == dtype:
            return value
        if dtype == "bool":
            return value.ne(0)
        if source == "bool":
            return self.select(value, self.constant(1, dtype, 1), 0)
        if dtype in HALF_TYPES:
            return self.round_half(self.cast(value, "float32"), dtype)
        if source in HALF_TYPES:
            return self.cast(Value(self, value.ref, "float32", value.lanes), dtype)
        widens = BITS[dtype] > BITS[source]
        if value.is_float and dtype in FLOAT_TYPES:
            return value.convert("fpext" if widens else "fptrunc", dtype)
        if value.is_float:
            return _to_integer(value, dtype)
        if dtype in FLOAT_TYPES:
            return value.convert("sitofp" if value.is_signed else "uitofp", dtype)
        if BITS[dtype] == BITS[source]:
            return Value(self, value.ref, dtype, value.lanes)
        if widens:
            return value.convert("sext" if value.is_signed else "zext", dtype)
        return value.convert("trunc", dtype)

    def round_half(self, value: Value, dtype: str) -> Value:
        """Round a float register to the nearest value of a half type."""
        single = Value(self, value.ref, "float32", value.lanes)
        if dtype == "float16":
            half = f"<{value.lanes} x half>"
            narrow = self.assign(f"fptrunc {single.typed} to {half}")
            ref = self.assign(f"fpext {half} {narrow} to {single.type}")
        else:
            bits = single.bits()
            rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000
            ref = self.select(single.is_nan(), 0x7FC00000, rounded).as_float().ref
        return Value(self, ref, dtype, value.lanes)

    def from_memory(self, ref: str, dtype: str, lanes: int) -> Value:
        """The value of `ref`, which has `memory_type(dtype, lanes)`."""
        if dtype == "bool":
            return Value(self, ref, "uint8", lanes).ne(0)
        if dtype == "float16":
            half = self.assign(f"bitcast <{lanes} x i16> {ref} to <{lanes} x half>")
            ref = self.assign(f"fpext <{lanes} x half> {half} to <{lanes} x float>")
        elif dtype == "bfloat16":
            ref = (Value(self, ref, "int16", lanes).convert("zext", "int32") << 16).as_float().ref
        return Value(self, ref, dtype, lanes)

    def to_memory(self, value: Value) -> str:
        """The name of `value` as a `memory_type(value.dtype, value.lanes)`."""
        if value.dtype == "bool":
            return value.convert("zext", "uint8").ref
        if value.dtype == "float16":
            half = self.assign(f"fptrunc {value.typed} to <{value.lanes} x half>")
            return self.assign(f"bitcast <{value.lanes} x half> {half} to <{value.lanes} x i16>")
        if value.dtype == "bfloat16":
            return value.bits().binary("lshr", 16).convert("trunc", "int16").ref
        return value.ref


def _truncate(value: Value, dtype: str) -> Value:
    """Float to integer. Out of range, eager gives whatever the host's instruction does."""
    builder = value.builder
    wide = "int64" if dtype in ("int64", "uint8") else "int32"
    limit = 1 << BITS[wide] - 1
    whole = value.convert("fptosi", wide)
    if "neon" in builder.features:
        whole = builder.select(value >= limit, limit - 1, whole)
        whole = builder.select(value <= -limit, -limit, whole)
        whole = builder.select(value.is_nan(), 0, whole)
    else:
        whole = builder.select(abs(value) < limit, whole, -limit)
    return builder.cast(whole, dtype)


def _to_integer(value: Value, dtype: str) -> Value:
    builder = value.builder
    if dtype != "int64" or value.lanes == 1 or builder.features & {"neon", "avx512dq"}:
        return _truncate(value, dtype)
    # AVX2 converts to int64 one lane at a time.
    fits = abs(value) < 2.0**31
    fast = value.convert("fptosi", "int32").to(dtype)
    return builder.shortcut("to_int64", fits, fast, lambda x: _truncate(x, dtype), value)


def every_second(pairs: Value, first: int) -> Value:
    ref = pairs.builder.shuffle(pairs.type, pairs.ref, "poison", range(first, pairs.lanes, 2))
    return Value(pairs.builder, ref, pairs.dtype, pairs.lanes // 2)

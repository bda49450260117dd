"""Complex values: a register of real parts and one of imaginary parts."""

from __future__ import annotations

from torchy.compiler.vector import PARTS, Value, every_second

_WHOLES = {part: whole for whole, part in PARTS.items()}


class Complex(Value):
    """It has no register of its own, so only its parts take operators."""

    __slots__ = ("imag", "real")

    def __init__(self, real: Value, imag: Value) -> None:
        self.real, self.imag = real.builder.unify(real, imag)
        super().__init__(real.builder, "", _WHOLES[real.dtype], self.real.lanes)

    def broadcast(self, lanes: int) -> Complex:
        return Complex(self.real.broadcast(lanes), self.imag.broadcast(lanes))

    @staticmethod
    def of(value: Value, dtype: str) -> Complex:
        """Convert as `Tensor.to` does."""
        part = PARTS[dtype]
        if isinstance(value, Complex):
            return Complex(value.real.to(part), value.imag.to(part))
        real = value.to(part)
        return Complex(real, real.like(0))


def deinterleave(pairs: Value) -> Complex:
    return Complex(every_second(pairs, 0), every_second(pairs, 1))


def packed(value: Value) -> Value:
    """Real lanes, in the order of memory. LLVM cancels this against the shuffles of a load."""
    if not isinstance(value, Complex):
        return value
    real, lanes = value.real, value.lanes
    picks = [lane + side for lane in range(lanes) for side in (0, lanes)]
    ref = value.builder.shuffle(real.type, real.ref, value.imag.ref, picks)
    return Value(value.builder, ref, real.dtype, 2 * lanes)

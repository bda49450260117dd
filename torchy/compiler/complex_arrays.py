"""Complex values in memory, where their parts are interleaved."""

from __future__ import annotations

from dataclasses import dataclass

from torchy.compiler import registers
from torchy.compiler.arrays import SHORT_STRIDES, Array
from torchy.compiler.complexes import Complex, deinterleave
from torchy.compiler.points import Point, Position
from torchy.compiler.vector import PARTS, Value


@dataclass(frozen=True)
class ComplexArray(Array):
    """Its dtype is that of the parts, which lie along one more axis than the kernel has."""

    @staticmethod
    def of(array: Array) -> Array:
        """The array itself, if its elements are real."""
        if array.dtype not in PARTS:
            return array
        strides = (*(array.builder.multiply(stride, 2) for stride in array.strides), 1)
        parts_axis = len(array.strides) if strides[array.vector] == 2 else None
        return ComplexArray(
            array.builder,
            PARTS[array.dtype],
            array.base,
            strides,
            array.vector,
            parts_axis,
            prefetch_bytes=array.prefetch_bytes,
            streams=array.streams,
        )

    def load(self, point: Point) -> Value:
        builder, dtype, parts = self.builder, self.dtype, _parts(point)
        stride, position = self._along_vector(parts[0])
        if stride in (0, *SHORT_STRIDES) or position.remaining is not None:
            return Complex(*(Array.load(self, part) for part in parts))
        lanes = position.lanes
        both = registers.read_spaced(builder, self.address(parts[0]), dtype, stride, lanes, 2)
        return deinterleave(builder.from_memory(both, dtype, 2 * lanes))

    def store(self, values: dict[Point, Value]) -> None:
        parts: dict[Point, Value] = {}
        for point, value in values.items():
            assert isinstance(value, Complex)
            parts.update(zip(_parts(point), (value.real, value.imag), strict=True))
        Array.store(self, parts)


def _parts(point: Point) -> list[Point]:
    return [(*point, Position(offset=part)) for part in range(2)]

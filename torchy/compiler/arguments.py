"""The words that a kernel is called with."""

from collections.abc import Iterable

from torchy.compiler import registers
from torchy.compiler.arrays import SHORT_STRIDES, Array, offset_terms
from torchy.compiler.complex_arrays import ComplexArray
from torchy.compiler.description import Description
from torchy.compiler.points import Point
from torchy.compiler.scopes import Int, ScopedBuilder
from torchy.compiler.vector import Value

_SCRATCH, _STAGE, _PARTS, _PART_BYTES, _EXTENTS = range(5)


class Arguments:
    def __init__(
        self, builder: ScopedBuilder, description: Description, prefetch_bytes: int
    ) -> None:
        self._builder = builder
        self._prefetch_bytes = prefetch_bytes
        self._description = description

    def scratch(self) -> str:
        return self._word(_SCRATCH, "ptr")

    def stage(self) -> str:
        return self._word(_STAGE)

    def parts(self) -> str:
        return self._word(_PARTS)

    def part_bytes(self) -> str:
        return self._word(_PART_BYTES)

    def _streams(self, slot: int) -> bool:
        """Whether each step reads new elements, as against those of a bias or a weight."""
        description = self._description
        loops = description.unbaked([*description.outer, *description.inner])
        return set(description.buffers[slot].axes).issuperset(loops)

    def extent(self, axis: int) -> Int:
        return self._description.axes[axis].extent or self._word(_EXTENTS + axis)

    def extents(self, axes: list[int]) -> dict[int, Int]:
        return {axis: self.extent(axis) for axis in axes}

    def dense_layout(self, axes: Iterable[int], padding: int) -> tuple[tuple[Int, ...], Int]:
        """Strides over some axes with the vector axis fastest and padded, and the total size."""
        builder, vector = self._builder, self._description.vector
        strides: list[Int] = [0] * len(self._description.axes)
        elements: Int = 1
        for axis in sorted(axes, key=lambda axis: axis != vector):
            extent = self.extent(axis)
            if axis == vector:
                extent = builder.round_down(builder.add(extent, padding - 1), padding)
            strides[axis] = elements
            elements = builder.multiply(elements, extent)
        return tuple(strides), elements

    def array(self, slot: int) -> Array:
        description = self._description
        buffer = description.buffers[slot]
        stride = buffer.strides[description.vector]
        channel_axes = [
            axis
            for axis in buffer.axes
            if buffer.strides[axis] == 1 and description.axes[axis].extent == stride
        ]
        array = Array(
            self._builder,
            buffer.dtype,
            self._word(self._buffer_word(slot), "ptr"),
            self._strides(slot),
            description.vector,
            channel_axes[0] if channel_axes and stride in SHORT_STRIDES else None,
            prefetch_bytes=self._prefetch_bytes if self._streams(slot) else 0,
            streams=self._streams(slot),
        )
        return ComplexArray.of(array)

    def index(self, slot: int, point: Point) -> Value:
        builder, vector = self._builder, self._description.vector
        strides = self._strides(slot)
        first: Int = self._word(self._buffer_word(slot))
        for term in offset_terms(builder, strides, point):
            first = builder.add(first, term)
        if strides[vector] == 0:
            return builder.uniform(first)
        lanes = registers.lane_numbers(builder, "int64", point[vector].lanes)
        return lanes * builder.uniform(strides[vector]) + builder.uniform(first)

    def scalar(self, slot: int) -> Value:
        dtype = self._description.scalars[slot]
        word = self._buffer_word(len(self._description.buffers)) + slot
        if dtype == "float64":
            return Value(self._builder, self._word(word, "<1 x double>"), dtype, 1, weak=True)
        number = self._builder.uniform(self._word(word)).to(dtype)
        return Value(self._builder, number.ref, dtype, 1, weak=True)

    def _buffer_word(self, slot: int) -> int:
        rank = len(self._description.axes)
        return _EXTENTS + rank + slot * (1 + rank)

    def _strides(self, slot: int) -> tuple[Int, ...]:
        first = self._buffer_word(slot) + 1
        return tuple(
            self._word(first + axis) if stride is None else stride
            for axis, stride in enumerate(self._description.buffers[slot].strides)
        )

    def _word(self, number: int, llvm_type: str = "i64") -> str:
        address = registers.advance(self._builder, "%args", "int64", number)
        return self._builder.assign(f"load {llvm_type}, ptr {address}, align 8")

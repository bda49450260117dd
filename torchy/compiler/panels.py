"""Short rows, taken one in each lane: they pass through transposed panels on the stack.

With rows of 20 and 16 lanes, a step's panel is 20 registers, and the j-th holds element j of 16
rows. The kernel's body then needs no gather, and its reductions never cross lanes.
"""

from collections.abc import Iterator, Sequence

from torchy.compiler import registers
from torchy.compiler.arguments import Arguments
from torchy.compiler.arrays import Array
from torchy.compiler.description import Description
from torchy.compiler.points import Point, Position, moved
from torchy.compiler.scopes import Int, ScopedBuilder
from torchy.compiler.vector import memory_type

_LONGEST_ROW = {"inner": 128, "nested": 64}
_PIECE = 4  # Elements of a row that move together. No row is shorter, so none needs a mask.


class Panels:
    def __init__(
        self, builder: ScopedBuilder, description: Description, arguments: Arguments
    ) -> None:
        self._builder = builder
        self._description = description
        self._arguments = arguments
        self._memory: dict[tuple[int, int], str] = {}

    def array(self, number: int, axis: int, points: Sequence[Point]) -> Array:
        """Room for an instruction's value all along `axis`, at the points of one step."""
        builder, vector = self._builder, self._description.vector
        dtype, width = self._description.code[number].dtype, self._width(points)
        if (number, width) not in self._memory:
            elements = width * _LONGEST_ROW[self._description.axes[axis].role]
            nbytes = elements * registers.element_bytes(dtype)
            self._memory[number, width] = builder.stack_memory(nbytes)
        origin = builder.subtract(0, points[0][vector].counter)
        base = registers.advance(builder, self._memory[number, width], dtype, origin)
        strides: list[Int] = [0] * len(points[0])
        strides[axis], strides[vector] = width, 1
        return Array(builder, dtype, base, tuple(strides), vector, padded=True)

    def fill(self, number: int, axis: int, points: Sequence[Point]) -> Array:
        """For a load. It is filled in the outermost loop that it can be."""
        builder, load = self._builder, self._description.code[number]
        home = builder.deepest([points[0][other].counter for other in load.axes if other != axis])
        lanes = points[0][self._description.vector].lanes
        with builder.inside(home):
            for pieces, columns in self._blocks(number, axis, points):
                count = len(columns)
                data = [registers.read(builder, at, load.dtype, count, None) for at in pieces]
                rows = [
                    registers.join(builder, load.dtype, data[at::count], count)
                    for at in range(count)
                ]
                transposed = registers.transpose(builder, load.dtype, lanes, rows)
                for address, column in zip(columns, transposed, strict=True):
                    registers.write(builder, address, load.dtype, lanes, None, column)
        return self.array(number, axis, points)

    def drain(self, number: int, axis: int, points: Sequence[Point]) -> None:
        """For a store, whose values are in its array."""
        builder, dtype = self._builder, self._description.code[number].dtype
        lanes = points[0][self._description.vector].lanes
        for pieces, columns in self._blocks(number, axis, points):
            count = len(columns)
            data = [registers.read(builder, address, dtype, lanes, None) for address in columns]
            rows = registers.transpose(builder, dtype, lanes, data)
            # Backwards, so that the last row overwrites what the lanes beyond it left there.
            for lane in reversed(range(lanes)):
                first = lane - lane % count
                picks = range(first, first + count)
                row = rows[lane % count]
                piece = builder.shuffle(memory_type(dtype, lanes), row, "poison", picks)
                registers.write(builder, pieces[lane], dtype, count, None, piece)

    def _width(self, points: Sequence[Point]) -> int:
        positions = [point[self._description.vector] for point in points]
        return max(position.offset + position.lanes for position in positions)

    def _blocks(
        self, number: int, axis: int, points: Sequence[Point]
    ) -> Iterator[tuple[list[str], list[str]]]:
        """Write the loops, and yield the addresses of each lane's piece and of those columns."""
        builder, vector = self._builder, self._description.vector
        memory = self._arguments.array(self._description.code[number].slot)
        panel, extent = self.array(number, axis, points), self._arguments.extent(axis)
        start, _, lanes, remaining = points[0][vector]
        width, count = self._width(points), min(_PIECE, lanes)
        end = builder.add(start, width if remaining is None else builder.minimum(remaining, width))

        def address(array: Array, row: Int, column: Int) -> str:
            return array.address(
                moved(moved(points[0], vector, Position(row)), axis, Position(column))
            )

        with builder.loop(start, end, lanes) as first, builder.loop(0, extent, count) as counter:
            rows = [builder.add(first, lane) for lane in range(lanes)]
            if remaining is not None:
                rows = [builder.minimum(row, builder.subtract(end, 1)) for row in rows]
            # The last piece overlaps the one before.
            column = builder.minimum(counter, builder.subtract(extent, count))
            # If rows are dense, this runs through those of the next step.
            ahead = address(memory, builder.add(first, width), builder.multiply(counter, lanes))
            for line in range(0, count * lanes * registers.element_bytes(memory.dtype), 64):
                registers.prefetch(builder, ahead, line)
            yield (
                [address(memory, row, column) for row in rows],
                [address(panel, first, builder.add(column, at)) for at in range(count)],
            )

"""Pointwise kernels with transposed inputs: these pass through small panels on the stack.

A panel has a register's lanes of rows, along the tile axis, by a stretch of the vector axis. It is
filled by transposing squares in registers, and the kernel's body then reads it contiguously.
"""

from collections.abc import Iterator

from torchy.compiler import registers
from torchy.compiler.arrays import Array
from torchy.compiler.description import MOST_PANELS
from torchy.compiler.evaluator import Evaluator
from torchy.compiler.points import Point, Position, Stepping, moved, steps
from torchy.compiler.scopes import Int
from torchy.compiler.tuning import LONGEST_STEP
from torchy.compiler.vector import PARTS

_CACHE_LINE = 64
_PANEL_COLUMNS = 2 * LONGEST_STEP


def tiled_steps(
    evaluator: Evaluator, point: Point, tile: int, stepping: Stepping
) -> Iterator[list[Point]]:
    """Write the loops over the tile and vector axes, yielding inside each innermost one."""
    builder, arguments = evaluator.builder, evaluator.arguments
    vector, side = evaluator.description.vector, stepping.lanes
    with builder.loop(0, arguments.extent(tile), side) as top:
        bottom = builder.minimum(builder.add(top, side), arguments.extent(tile))
        with builder.loop(0, arguments.extent(vector), _PANEL_COLUMNS) as left:
            right = builder.minimum(builder.add(left, _PANEL_COLUMNS), arguments.extent(vector))
            rows = Position(top, 0, side, builder.subtract(bottom, top))
            for number in _transposed_loads(evaluator, tile):
                source = arguments.array(evaluator.description.code[number].slot)
                corner = moved(point, tile, rows)
                evaluator.copies[number] = _fill_panel(source, corner, tile, left, right)
            with builder.loop(top, bottom, 1) as row:
                in_row = moved(point, tile, Position(row))
                for positions in steps(builder, left, right, stepping):
                    yield [moved(in_row, vector, position) for position in positions]


def _transposed_loads(evaluator: Evaluator, tile: int) -> list[int]:
    """Any others are gathered, which the order of the loops still keeps within the cache."""
    description = evaluator.description
    looped = set(description.unbaked(description.outer))
    numbers = []
    for number, instruction in enumerate(description.code):
        if instruction.opcode != "load" or not looped.issuperset(instruction.axes):
            continue
        if instruction.dtype in PARTS:
            continue
        strides = description.buffers[instruction.slot].strides
        maskable = evaluator.builder.target.can_mask(registers.element_bytes(instruction.dtype))
        if maskable and strides[tile] == 1 and strides[description.vector] is None:
            numbers.append(number)
    return numbers[:MOST_PANELS]


def _fill_panel(source: Array, corner: Point, tile: int, left: Int, right: Int) -> Array:
    builder, dtype, vector = source.builder, source.dtype, source.vector
    rows = corner[tile]
    side = rows.lanes
    memory = builder.stack_memory(side * _PANEL_COLUMNS * registers.element_bytes(dtype))
    origin = builder.add(builder.multiply(rows.counter, _PANEL_COLUMNS), left)
    strides: list[Int] = [0] * len(corner)
    strides[tile], strides[vector] = _PANEL_COLUMNS, 1
    base = registers.advance(builder, memory, dtype, builder.subtract(0, origin))
    panel = Array(builder, dtype, base, tuple(strides), vector, padded=True)

    mask = registers.existing_lanes(builder, rows)
    last = builder.subtract(right, 1)
    with builder.loop(left, right, side) as column:
        square = []
        for offset in range(side):
            # Past the edge, the last column is read again.
            existing = Position(builder.minimum(builder.add(column, offset), last))
            address = source.address(moved(corner, vector, existing))
            registers.prefetch(builder, address, _CACHE_LINE)  # For the panel below this one.
            square.append(registers.read(builder, address, dtype, side, mask))
        first = panel.address(moved(corner, vector, Position(column)))
        for offset, row in enumerate(registers.transpose(builder, dtype, side, square)):
            address = registers.advance(builder, first, dtype, offset * _PANEL_COLUMNS)
            registers.write(builder, address, dtype, side, None, row)
    return panel

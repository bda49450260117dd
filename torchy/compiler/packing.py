"""Loads that are not contiguous but are repeated for many rows, such as the centres in k-means.

If the data fits, it is copied to the stack once, with the vector axis contiguous. Its size is known
only at run time, so each use has a branch to the plain load, which always goes the same way.
"""

from dataclasses import replace

from torchy.compiler import registers
from torchy.compiler.arguments import Arguments
from torchy.compiler.arrays import Array
from torchy.compiler.description import Description
from torchy.compiler.plan import Plan
from torchy.compiler.points import Point, Stepping, moved, nest, projected, steps, unrolled
from torchy.compiler.scopes import ScopedBuilder
from torchy.compiler.vector import Value

_STACK_BYTES = 128 << 10  # For all the packed loads of a kernel.


class PackedLoad:
    def __init__(
        self,
        builder: ScopedBuilder,
        description: Description,
        arguments: Arguments,
        plan: Plan,
        number: int,
    ) -> None:
        self._builder = builder
        self._description = description
        self._arguments = arguments
        self._lanes = plan.lanes
        load = description.code[number]
        self._source = arguments.array(load.slot)
        self._axes = load.axes
        # The copy is made anew at each step of the loops around the one that repeats it.
        self._enclosing = [
            axis for axis in description.unbaked(load.axes) if axis < plan.packed[number]
        ]
        self._copied = [axis for axis in load.axes if axis not in self._enclosing]
        self._filled: set[Point] = set()

        capacity = _STACK_BYTES // len(plan.packed)
        strides, elements = arguments.dense_layout(self._copied, plan.lanes)
        limit = capacity // registers.element_bytes(load.dtype)
        self._fits = builder.less(elements, limit + 1)
        memory = builder.stack_memory(capacity)
        self._copy = Array(builder, load.dtype, memory, strides, description.vector)

    def load(self, points: list[Point]) -> list[Value]:
        builder = self._builder
        self._fill(points[0])
        with builder.inside(builder.deepest([points[0][axis].counter for axis in self._axes])):
            return builder.either(
                self._fits,
                lambda: self._load_from(self._copy, points),
                lambda: self._load_from(self._source, points),
            )

    def _load_from(self, array: Array, points: list[Point]) -> list[Value]:
        guarded = replace(array, guarded=True)
        return [guarded.load(point) for point in points]

    def _fill(self, point: Point) -> None:
        builder, description = self._builder, self._description
        place = projected(point, self._enclosing)
        if place in self._filled:
            return
        self._filled.add(place)
        vector = description.vector
        looped = [axis for axis in description.unbaked(self._copied) if axis != vector]
        stepping = Stepping(self._lanes, masked=True)
        home = builder.deepest([position.counter for position in place])
        with builder.inside(home), builder.when(self._fits):
            for row in nest(builder, point, self._arguments.extents(looped)):
                for (position,) in steps(builder, 0, self._arguments.extent(vector), stepping):
                    points = unrolled(description, moved(row, vector, position), self._copied)
                    self._copy.store({item: self._source.load(item) for item in points})

"""Writes a kernel's function: the loops over its outer axes, its passes and its stores."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

from torchy.compiler import registers
from torchy.compiler.arguments import Arguments
from torchy.compiler.arrays import Array
from torchy.compiler.complex_arrays import ComplexArray
from torchy.compiler.complexes import packed
from torchy.compiler.description import Description
from torchy.compiler.evaluator import Accumulator, Evaluator, Sweep
from torchy.compiler.machine import ENTRY_POINT
from torchy.compiler.points import ORIGIN, Point, distinct, moved, nest, pairs, steps, unrolled
from torchy.compiler.scatters import COMBINE, scatter_lanes, scatter_row
from torchy.compiler.scopes import ScopedBuilder
from torchy.compiler.targets import Target
from torchy.compiler.tiles import tiled_steps
from torchy.compiler.tuning import SCRATCH_PADDING, Pass, Tuning
from torchy.compiler.vector import PARTS

_FIELDS = 2  # The most that a total has.


def generate(text: str, target: Target) -> str:
    builder = ScopedBuilder(target)
    _Generator(builder, Description(text)).write()
    body = [line if line.endswith(":") else f"  {line}" for line in builder.lines]
    # Without these attributes, LLVM splits 512-bit vectors in two.
    bits = target.register_bytes * 8
    attributes = f'nounwind "min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
    lines = [
        f'target triple = "{target.triple}"',
        f"define void @{ENTRY_POINT}(ptr noalias readonly %args) {attributes} {{",
        *body,
        "  ret void",
        "}",
        *sorted(builder.declarations),
    ]
    return "\n".join(lines) + "\n"


class _Generator:
    def __init__(self, builder: ScopedBuilder, description: Description) -> None:
        self.builder = builder
        self.description = description
        self.tuning = Tuning(description, builder.target)
        self.arguments = Arguments(builder, description, self.tuning.prefetch_bytes)
        self.evaluator = Evaluator(builder, description, self.arguments)
        self._places: dict[int, Array] = {}  # Of what is written to the kernel's own memory.

    def write(self) -> None:
        if self.description.split and self.tuning.passes:
            self._write_split(self.tuning.passes[0])
            return
        for points in self._outer_steps():
            with self._own_memory(points):
                for one_pass in self.tuning.passes:
                    for accumulator in self._make_pass(one_pass, points):
                        self.evaluator.conclude(accumulator)
            self._store(self.tuning.outer_stores, points)

    @contextmanager
    def _own_memory(self, points: list[Point]) -> Iterator[None]:
        """Around the passes of a step: the places of its kept values, and its panels."""
        description, panels = self.description, self.evaluator.panels
        keeps = [number for one_pass in self.tuning.passes for number in one_pass.keeps]
        for number in keeps:
            self.evaluator.copies.pop(number, None)  # Those of the main loop, in its tail.
        if (row := description.tiled_row) is None:
            self._places = self._lay_out_scratch(keeps)
            yield
            return
        stores = [n for n in description.panels_along(row) if description.code[n].opcode == "store"]
        self._places = {number: panels.array(number, row, points) for number in keeps + stores}
        self.evaluator.fill_panels(row, points)
        yield
        for number in stores:
            panels.drain(number, row, points)

    def _outer_steps(self) -> Iterator[list[Point]]:
        """Write the outer loops, yielding the points of a step inside each innermost one."""
        for points in self._unbaked_outer_steps():
            self.evaluator.row_scope = self.builder.scope
            outer = self.description.outer
            yield [item for point in points for item in unrolled(self.description, point, outer)]

    def _unbaked_outer_steps(self) -> Iterator[list[Point]]:
        builder, description = self.builder, self.description
        vector, stepping = description.vector, self.tuning.outer_stepping
        plain = [axis for axis in description.unbaked(description.outer) if axis != vector]
        tile = description.tile if description.tile in plain and not description.inner else None
        paired = plain.pop() if self.tuning.pairs_rows else None
        extents = self.arguments.extents([axis for axis in plain if axis != tile])
        for point in nest(builder, (ORIGIN,) * len(description.axes), extents):
            if paired is not None:
                for rows in pairs(builder, self.arguments.extent(paired)):
                    yield [moved(point, paired, row) for row in rows]
            elif description.row_mode:
                yield [point]
            elif tile is not None:
                yield from tiled_steps(self.evaluator, point, tile, stepping)
            else:
                with self._if_target_is_ours(point):
                    for positions in steps(builder, 0, self.arguments.extent(vector), stepping):
                        yield [moved(point, vector, position) for position in positions]

    def _if_target_is_ours(self, point: Point) -> AbstractContextManager[None]:
        """Skip a step of a scatter that is left to another call."""
        for instruction in self.description.code:
            if (indirection := instruction.indirection) and indirection.targets:
                self.evaluator.compute([indirection.index], [point])
                index = self.evaluator.value(indirection.index, point).to("int64")
                first, end = map(self.arguments.scalar, indirection.targets)
                ours = ((index >= first) & (index < end)).to("int64")
                return self.builder.when(self.builder.less(0, self.builder.only_lane(ours)))
        return nullcontext()

    def _accumulators(self, one_pass: Pass, points: list[Point], lanes: int) -> list[Accumulator]:
        return [
            accumulator
            for number in one_pass.reductions
            for accumulator in self.evaluator.accumulators(number, points, lanes)
        ]

    def _make_pass(self, one_pass: Pass, points: list[Point]) -> list[Accumulator]:
        evaluator, kept = self.evaluator, self._places

        def finish_step(visited: list[Point]) -> None:
            evaluator.compute(one_pass.keeps, visited)
            for number in one_pass.keeps:
                places = distinct(visited, self.description.code[number].axes)
                kept[number].store({point: evaluator.value(number, point) for point in places})
            self._store(one_pass.stores, visited)

        accumulators = self._accumulators(one_pass, points, self.tuning.lanes)
        inner = self.description.inner
        evaluator.sweep(Sweep(inner, points, accumulators, one_pass.stepping, finish_step))
        evaluator.copies.update({number: kept[number] for number in one_pass.keeps})
        if self.description.row_mode:
            for accumulator in accumulators:
                accumulator.total.state = accumulator.reducer.collapse(accumulator.total.state)
        return accumulators

    def _store(self, numbers: Sequence[int], points: list[Point]) -> None:
        """Every load comes before the first store, which may overwrite it."""
        stores = [self.description.code[number] for number in numbers]
        evaluator = self.evaluator
        evaluator.compute([operand for store in stores for operand in store.operands], points)
        for number, store in zip(numbers, stores, strict=True):
            array = self._places.get(number) or self.arguments.array(store.slot)
            if store.indirection is None:
                places = distinct(points, store.axes)
                array.store({point: evaluator.value(store.operands[0], point) for point in places})
                continue
            scatter = scatter_row if store.indirection.targets else scatter_lanes
            for point in points:
                terms = evaluator.value(store.operands[0], point)
                scatter(array, point, evaluator.offsets(store, point), terms, COMBINE[store.name])

    def _lay_out_scratch(self, keeps: list[int]) -> dict[int, Array]:
        builder, description = self.builder, self.description
        within_row = {*description.inner, *description.baked(description.outer)}
        arrays = {}
        address = self.arguments.scratch()
        for number in keeps:
            dtype, axes = description.code[number].dtype, description.code[number].axes
            strides, elements = self.arguments.dense_layout(within_row & {*axes}, SCRATCH_PADDING)
            vector = description.vector
            arrays[number] = Array(builder, dtype, address, strides, vector, padded=True)
            address = registers.advance(builder, address, dtype, elements)
        return arrays

    def _write_split(self, only_pass: Pass) -> None:
        builder, arguments = self.builder, self.arguments
        with builder.when(builder.less(arguments.stage(), 1)):
            for points in self._outer_steps():
                for accumulator in self._make_pass(only_pass, points):
                    arrays = self._saved_total(only_pass, accumulator, arguments.scratch())
                    for array, value in zip(arrays, accumulator.total.state, strict=True):
                        array.store({accumulator.point: accumulator.reducer.unpacked(value)})
        with builder.when(builder.less(0, arguments.stage())):
            for points in self._outer_steps():
                self._combine_parts(only_pass, points)
                self._store(self.tuning.outer_stores, points)

    def _combine_parts(self, only_pass: Pass, points: list[Point]) -> None:
        builder = self.builder
        lanes = 1 if self.description.row_mode else self.tuning.lanes
        accumulators = self._accumulators(only_pass, points, lanes)
        totals = [accumulator.total for accumulator in accumulators]
        with builder.loop(0, self.arguments.parts(), 1, totals) as part:
            shift = builder.multiply(part, self.arguments.part_bytes())
            scratch = registers.advance(builder, self.arguments.scratch(), "uint8", shift)
            for accumulator in accumulators:
                arrays = self._saved_total(only_pass, accumulator, scratch)
                saved = tuple(packed(array.load(accumulator.point)) for array in arrays)
                accumulator.total.state = accumulator.reducer.merge(accumulator.total.state, saved)
        for accumulator in accumulators:
            self.evaluator.conclude(accumulator)

    def _saved_total(self, only_pass: Pass, accumulator: Accumulator, scratch: str) -> list[Array]:
        """Where a part keeps each field of a total."""
        builder, description = self.builder, self.description
        strides, positions = self.arguments.dense_layout(description.outer, SCRATCH_PADDING)
        reductions = only_pass.reductions
        *earlier, own = (
            16 if description.code[number].dtype in PARTS else 8
            for number in reductions[: reductions.index(accumulator.number) + 1]
        )
        arrays = []
        for field, value in enumerate(accumulator.total.state):
            start = builder.multiply(positions, _FIELDS * sum(earlier) + field * own)
            address = registers.advance(builder, scratch, "uint8", start)
            dtype = accumulator.reducer.unpacked(value).dtype
            array = Array(builder, dtype, address, strides, description.vector)
            arrays.append(ComplexArray.of(array))
        return arrays

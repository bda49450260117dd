"""Writes the code of a description's values at given points, and the loops that reduce them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from torchy.compiler import ops, registers
from torchy.compiler.arguments import Arguments
from torchy.compiler.arrays import Array
from torchy.compiler.description import Description, Instruction
from torchy.compiler.panels import Panels
from torchy.compiler.points import (
    SERIAL,
    Point,
    Run,
    Stepping,
    distinct,
    moved,
    nest,
    projected,
    runs,
    unrolled,
)
from torchy.compiler.reductions import SUM_GROUPS, OrderedSum, Reducer, Term, reducer_for
from torchy.compiler.scopes import Int, ScopedBuilder, State, Variable
from torchy.compiler.vector import Value

_UNROLLED_BLOCK = 4  # Terms per partial where there is no loop.


@dataclass(frozen=True)
class Accumulator:
    """One reduction, at one point of the axes that it keeps."""

    number: int
    point: Point
    reducer: Reducer
    lanes: int
    total: Variable


@dataclass(frozen=True)
class Sweep:
    """A traversal of some axes, from each of several points at once."""

    axes: list[int]
    points: list[Point]
    accumulators: list[Accumulator]
    stepping: Stepping = SERIAL
    finish_step: Callable[[list[Point]], None] = lambda points: None

    @property
    def totals(self) -> list[Variable]:
        return [accumulator.total for accumulator in self.accumulators]

    def ordered_sums(
        self, lanes: Callable[[OrderedSum, Accumulator], int], count: int = 1
    ) -> list["Strands"]:
        return [
            Strands(item, reducer, Variable(reducer.empty_partial(lanes(reducer, item)) * count))
            for item in self.accumulators
            if isinstance(reducer := item.reducer, OrderedSum)
        ]


@dataclass(frozen=True)
class Strands:
    """Partials of an ordered sum, which outlive the innermost loop and take turns at its steps."""

    accumulator: Accumulator
    reducer: OrderedSum
    partial: Variable

    def rotate(self, turns: int) -> None:
        self.partial.state = self.partial.state[turns:] + self.partial.state[:turns]


class Evaluator:
    def __init__(
        self, builder: ScopedBuilder, description: Description, arguments: Arguments
    ) -> None:
        self.builder = builder
        self.description = description
        self.arguments = arguments
        self.copies: dict[int, Array] = {}  # Values to be read from the kernel's own memory.
        self.panels = Panels(builder, description, arguments)
        self.row_scope = builder.prologue  # Where the results of row reductions are.
        self._values: dict[tuple[int, Point], Value] = {}
        self._reductions = {
            number for number, item in enumerate(description.code) if item.opcode == "reduce"
        }

    def value(self, number: int, point: Point) -> Value:
        return self._values[self._key(number, point)]

    def offsets(self, instruction: Instruction, point: Point) -> Value:
        """How many elements an indirect access moves on."""
        indirection = instruction.indirection
        assert indirection is not None
        index = self.value(indirection.index, point).to("int64")
        if indirection.stride is None:
            return index
        return index * self.arguments.scalar(indirection.stride)

    def compute(self, roots: Iterable[int], points: Sequence[Point]) -> None:
        """Points advance together, so that independent instructions end up side by side."""
        for number in self.description.cone(roots, self._reductions.union(self.copies)):
            instruction = self.description.code[number]
            needed = [
                point
                for point in distinct(points, instruction.axes)
                if self._key(number, point) not in self._values
            ]
            if not needed:
                continue
            for point, value in zip(needed, self._evaluate_all(number, needed), strict=True):
                self._values[self._key(number, point)] = value

    def fill_panels(self, axis: int, points: Sequence[Point]) -> None:
        for number in self.description.panels_along(axis):
            if self.description.code[number].opcode == "load":
                self.copies[number] = self.panels.fill(number, axis, points)

    def accumulators(self, number: int, points: Sequence[Point], lanes: int) -> list[Accumulator]:
        instruction = self.description.code[number]
        reducer = self._reducer(instruction)
        one_total = (
            instruction.adds_floats and instruction.reduces_row and self.description.row_mode
        )
        return [
            Accumulator(
                number,
                point,
                reducer,
                lanes,
                Variable(reducer.empty_total(1 if one_total else lanes)),
            )
            for point in distinct(points, instruction.axes)
        ]

    def conclude(self, accumulator: Accumulator) -> None:
        result = accumulator.reducer.result(accumulator.total.state)
        self._values[self._key(accumulator.number, accumulator.point)] = result
        if (twin := self.description.index_of.get(accumulator.number)) is not None:
            self._values[self._key(twin, accumulator.point)] = accumulator.total.state[1]

    def sweep(self, sweep: Sweep) -> None:
        looped = self.description.unbaked(sweep.axes)
        if not looped:
            self._sweep_unrolled(sweep)
            return
        outer_extents, extent = (
            self.arguments.extents(looped[:-1]),
            self.arguments.extent(looped[-1]),
        )
        reducers = [item.reducer for item in sweep.accumulators]
        strands = {reducer.strands for reducer in reducers if isinstance(reducer, OrderedSum)}
        sweep_block = self._sweep_in_order
        if strands and self.description.vector not in sweep.axes:
            fit = (
                sum(reducer.width for reducer in reducers) * SUM_GROUPS
                < self.builder.target.registers
            )
            in_turn = strands == {SUM_GROUPS} and fit
            sweep_block = self._sweep_in_turn if in_turn else self._sweep_by_strand
        for place in nest(self.builder, sweep.points[0], outer_extents, sweep.totals):
            with self._blocks(sweep, extent) as (start, stop):
                sweep_block(sweep, place, start, stop)

    @contextmanager
    def _blocks(self, sweep: Sweep, extent: Int) -> Iterator[tuple[Int, Int]]:
        builder = self.builder
        length = min(filter(None, (item.reducer.block for item in sweep.accumulators)), default=0)
        if not length:
            yield 0, extent
            return
        with builder.loop(0, extent, length, sweep.totals) as start:
            yield start, builder.minimum(builder.add(start, length), extent)

    def _sweep_in_order(self, sweep: Sweep, place: Point, start: Int, stop: Int) -> None:
        """The strands of any ordered sum lie side by side, in the lanes of the vector axis."""
        sums = sweep.ordered_sums(lambda reducer, _: reducer.strands)
        for run in runs(self.builder, start, stop, sweep.stepping):
            with run.guard(sweep.totals + [item.partial for item in sums]):
                self._sweep_run(sweep, place, run, run.stepping.step, sums)
        for item in sums:
            total = item.accumulator.total
            total.state = item.reducer.fold_strands(total.state, item.partial.state)

    def _sweep_in_turn(self, sweep: Sweep, place: Point, start: Int, stop: Int) -> None:
        """The lanes hold different sums, and each of the few strands has a register."""
        builder = self.builder
        sums = sweep.ordered_sums(lambda _, accumulator: accumulator.lanes, SUM_GROUPS)
        self._sweep_run(sweep, place, Run(builder, start, stop, SERIAL), 1, sums)
        turns_left = builder.assign(f"sub i64 {start}, {stop}")  # To finish the last round.
        for turns in (1, 2):
            is_due = builder.less(0, builder.assign(f"and i64 {turns_left}, {turns}"))
            with builder.when(is_due, [item.partial for item in sums]):
                for item in sums:
                    item.rotate(turns)
        for item in sums:
            total = item.accumulator.total
            total.state = item.reducer.fold_groups(total.state, item.partial.state)

    def _sweep_by_strand(self, sweep: Sweep, place: Point, start: Int, stop: Int) -> None:
        """The lanes hold different sums, and each strand has its own loop, to save registers."""
        builder = self.builder

        def after(count: int) -> Int:
            return builder.minimum(builder.add(start, count), stop)

        def zeros() -> list[Strands]:
            return sweep.ordered_sums(lambda _, accumulator: accumulator.lanes)

        def add(sums: list[Strands], terms: list[Strands]) -> None:
            for item, term in zip(sums, terms, strict=True):
                item.partial.state = (item.partial.state[0] + term.partial.state[0],)

        blocks = zeros()
        step = blocks[0].reducer.strands
        carried = sweep.totals + [block.partial for block in blocks]
        with builder.loop(start, after(SUM_GROUPS), 1, carried) as first_of_group:
            groups = zeros()
            carried = sweep.totals + [group.partial for group in groups]
            with builder.loop(first_of_group, after(step), SUM_GROUPS, carried) as first:
                strands = zeros()
                self._sweep_run(sweep, place, Run(builder, first, stop, SERIAL), step, strands)
                add(groups, strands)
            add(blocks, groups)
        for block in blocks:
            total = block.accumulator.total
            total.state = block.reducer.fold_groups(total.state, block.partial.state)

    def _key(self, number: int, point: Point) -> tuple[int, Point]:
        return number, projected(point, self.description.code[number].axes)

    def _evaluate_all(self, number: int, points: list[Point]) -> list[Value]:
        if number in self.copies:
            return [self.copies[number].load(point) for point in points]
        if number in self._reductions:
            return self._reduce_nested(number, points)
        return [self._evaluate(self.description.code[number], point) for point in points]

    def _evaluate(self, instruction: Instruction, point: Point) -> Value:
        if instruction.opcode in ("load", "gather"):
            return self._fetch(instruction, point)
        if instruction.opcode == "index":
            return self.arguments.index(instruction.slot, point)
        if instruction.opcode == "scalar":
            return self.arguments.scalar(instruction.slot)
        arguments = [
            self.value(item["value"], point) if isinstance(item, dict) else item
            for item in instruction.arguments
        ]
        return ops.apply(
            self.builder, instruction.name, instruction.dtype, instruction.compute, arguments
        )

    def _fetch(self, instruction: Instruction, point: Point) -> Value:
        """The two of a pair ask for the same loads, which the builder writes once."""
        pair = instruction.pair
        first = instruction if pair is None else self.description.code[pair]
        array, second = self.arguments.array(first.slot), instruction is not first
        if instruction.indirection is None:
            return array.load(point) if pair is None else array.load_from_pair(point, second=second)
        offsets = self.offsets(first, point)
        if pair is None:
            return array.gather(point, offsets)
        return array.gather_from_pair(point, offsets, second=second)

    def _reducer(self, instruction: Instruction) -> Reducer:
        description = self.description
        nested = instruction.nested_axis
        looped = description.unbaked(description.inner if nested is None else [nested])
        dtype, index_stride = instruction.dtype, None
        if len(instruction.operands) == 2:
            value, index = (description.code[operand] for operand in instruction.operands)
            dtype = value.dtype
            if looped:
                index_stride = description.buffers[index.slot].strides[looped[-1]]
        short = nested is not None or not looped or description.short
        return reducer_for(
            self.builder, instruction.name, dtype, short=short, index_stride=index_stride
        )

    def _reduce_nested(self, number: int, points: list[Point]) -> list[Value]:
        builder, vector = self.builder, self.description.vector
        instruction = self.description.code[number]
        assert instruction.nested_axis is not None, "a row reduction is used before its pass"
        home = builder.deepest([points[0][axis].counter for axis in instruction.axes])
        if instruction.level and self.row_scope.depth > home.depth:
            home = self.row_scope
        lanes = points[0][vector].lanes if vector in instruction.axes else 1
        with builder.inside(home):
            self.fill_panels(instruction.nested_axis, points)
            accumulators = self.accumulators(number, points, lanes)
            self.sweep(Sweep([instruction.nested_axis], points, accumulators))
        return [item.reducer.result(item.total.state) for item in accumulators]

    def _compute_terms(self, sweep: Sweep, points: list[Point]) -> None:
        roots: set[int] = set()
        for accumulator in sweep.accumulators:
            operands = self.description.code[accumulator.number].operands
            roots.update(operands[:1] if accumulator.reducer.counts_steps else operands)
        self.compute(roots, points)

    def _term(self, accumulator: Accumulator, point: Point, distance: Value | None) -> Term:
        def widened(operand: int) -> Value:
            return self.value(operand, point).broadcast(accumulator.lanes)

        value, *index = self.description.code[accumulator.number].operands
        if accumulator.reducer.counts_steps:
            return Term(widened(value), distance=distance)
        return Term(widened(value), *map(widened, index))

    def _sweep_unrolled(self, sweep: Sweep) -> None:
        rows = {point: unrolled(self.description, point, sweep.axes) for point in sweep.points}
        points = [point for row in rows.values() for point in row]
        self._compute_terms(sweep, points)
        for accumulator in sweep.accumulators:
            reducer = accumulator.reducer
            partials: list[State] = []
            for count, point in enumerate(rows[accumulator.point]):
                term = self._term(accumulator, point, None)
                if count % _UNROLLED_BLOCK == 0:
                    partials.append(reducer.first_partial(term))
                else:
                    partials[-1] = reducer.update(partials[-1], term)
            accumulator.total.state = reducer.subtotal(partials, [])
        sweep.finish_step(points)

    def _step_points(
        self, sweep: Sweep, point: Point, place: Point, run: Run, counter: Int
    ) -> list[Point]:
        """The points that one step visits from `point`, with the enclosing loops at `place`."""
        *enclosing, innermost = self.description.unbaked(sweep.axes)
        for axis in enclosing:
            point = moved(point, axis, place[axis])
        return [
            visited
            for position in run.positions(counter)
            for visited in unrolled(self.description, moved(point, innermost, position), sweep.axes)
        ]

    def _sweep_run(
        self, sweep: Sweep, place: Point, run: Run, step: int, sums: list[Strands]
    ) -> None:
        """One innermost loop. The other reductions are folded at its end."""
        builder, start = self.builder, run.start
        firsts = {
            point: self._step_points(sweep, point, place, run, start) for point in sweep.points
        }
        others = [item for item in sweep.accumulators if not isinstance(item.reducer, OrderedSum)]
        partials = [
            [Variable(item.reducer.empty_partial(item.lanes)) for _ in firsts[item.point]]
            for item in others
        ]
        carried = [partial for group in partials for partial in group]
        carried += [item.partial for item in sums]
        with builder.loop(start, run.stop, step, carried) as counter:
            rows = {
                point: self._step_points(sweep, point, place, run, counter)
                for point in sweep.points
            }
            points = [point for row in rows.values() for point in row]
            self._compute_terms(sweep, points)
            for accumulator, group in zip(others, partials, strict=True):
                distance = None
                if accumulator.reducer.counts_steps:
                    distance = builder.uniform(builder.subtract(counter, start)).to("int32")
                for partial, point in zip(group, rows[accumulator.point], strict=True):
                    term = self._term(accumulator, point, distance)
                    updated = accumulator.reducer.update(partial.state, term)
                    partial.state = self._only_existing_lanes(sweep, point, updated, partial.state)
            for item in sums:
                for point in rows[item.accumulator.point]:
                    item.partial.state = self._add_term(sweep, item, point) + item.partial.state[1:]
                item.rotate(1)
            sweep.finish_step(points)
        for accumulator, group in zip(others, partials, strict=True):
            self._fold(accumulator, group, firsts[accumulator.point])

    def _add_term(self, sweep: Sweep, strands: Strands, point: Point) -> State:
        term, vector = self._term(strands.accumulator, point, None), self.description.vector
        if vector not in sweep.axes:
            return strands.reducer.update(strands.partial.state, term)
        existing = registers.existing_lanes(self.builder, point[vector], strands.reducer.width)
        return strands.reducer.update_strands(strands.partial.state, term.value, existing)

    def _only_existing_lanes(self, sweep: Sweep, point: Point, new: State, old: State) -> State:
        vector = self.description.vector
        if vector not in sweep.axes:
            return new  # Lanes do not mix, and those that do not exist are never stored.
        mask = registers.existing_lanes(self.builder, point[vector])
        if mask is None:
            return new
        return tuple(self.builder.select(mask, *pair) for pair in zip(new, old, strict=True))

    def _fold(
        self, accumulator: Accumulator, partials: list[Variable], firsts: list[Point]
    ) -> None:
        reducer = accumulator.reducer
        first_indices = []
        if reducer.counts_steps:
            code = self.description.code
            slot = code[code[accumulator.number].operands[1]].slot
            first_indices = [self.arguments.index(slot, point) for point in firsts]
        subtotal = reducer.subtotal([partial.state for partial in partials], first_indices)
        accumulator.total.state = reducer.merge(accumulator.total.state, subtotal)

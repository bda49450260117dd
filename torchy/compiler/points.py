"""Places in a kernel's iteration space, and the runs of steps that cover an axis."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple

from torchy.compiler.description import Description
from torchy.compiler.scopes import Int, ScopedBuilder, Variable


class Position(NamedTuple):
    """`lanes` consecutive places along one axis, from `counter + offset`."""

    counter: Int = 0
    offset: int = 0
    lanes: int = 1
    remaining: Int | None = None  # If set, only so many places exist from `counter`: at least one.


ORIGIN = Position()
Point = tuple[Position, ...]  # One position per axis.


def moved(point: Point, axis: int, position: Position) -> Point:
    return (*point[:axis], position, *point[axis + 1 :])


def projected(point: Point, axes: Iterable[int]) -> Point:
    """What tells this point from others, for a value that depends only on these axes."""
    return tuple(point[axis] for axis in axes)


def distinct(points: Iterable[Point], axes: Sequence[int]) -> list[Point]:
    return list({projected(point, axes): point for point in points}.values())


def unrolled(description: Description, point: Point, axes: Iterable[int]) -> list[Point]:
    """The point at every combination of positions on those of the axes that are baked."""
    choices = [[position] for position in point]
    for axis in description.baked(axes):
        choices[axis] = [Position(offset=k) for k in range(description.axes[axis].extent)]
    return list(itertools.product(*choices))


class Stepping(NamedTuple):
    """How a loop advances along its axis."""

    lanes: int = 1
    copies: int = 1  # Of the body, per step.
    masked: bool = False  # Every step is masked, so that no second loop is needed for the tail.
    tapers: bool = False  # A step of half the copies comes before the tail.

    @property
    def step(self) -> int:
        return self.lanes * self.copies


SERIAL = Stepping()


@dataclass(frozen=True)
class Run:
    """One loop over part of an axis."""

    builder: ScopedBuilder
    start: Int
    stop: Int
    stepping: Stepping
    may_be_empty: bool = False

    def guard(self, variables: Sequence[Variable] = ()) -> AbstractContextManager[None]:
        if not self.may_be_empty:
            return nullcontext()
        return self.builder.when(self.builder.less(self.start, self.stop), variables)

    def positions(self, counter: Int) -> list[Position]:
        """Those of the step that starts at `counter`."""
        lanes = self.stepping.lanes
        remaining = self.builder.subtract(self.stop, counter) if self.stepping.masked else None
        offsets = range(0, self.stepping.step, lanes)
        return [Position(counter, offset, lanes, remaining) for offset in offsets]


def runs(builder: ScopedBuilder, start: Int, stop: Int, stepping: Stepping) -> list[Run]:
    """Cover a range that is not empty and starts at a multiple of the step."""
    if stepping.masked or stepping.step == 1:
        return [Run(builder, start, stop, stepping)]
    half = [Stepping(stepping.lanes, stepping.copies // 2)] * stepping.tapers
    found = []
    for whole in (stepping, *half):
        end = builder.round_down(stop, whole.step)
        found.append(Run(builder, start, end, whole, may_be_empty=True))
        start = end
    tail = Stepping(stepping.lanes, masked=True)
    return [*found, Run(builder, start, stop, tail, may_be_empty=True)]


def steps(
    builder: ScopedBuilder, start: Int, stop: Int, stepping: Stepping
) -> Iterator[list[Position]]:
    """Write the loops over a range. Each item is yielded inside one, for its body to be written."""
    for run in runs(builder, start, stop, stepping):
        with run.guard(), builder.loop(run.start, run.stop, run.stepping.step) as counter:
            yield run.positions(counter)


def pairs(builder: ScopedBuilder, stop: Int) -> Iterator[list[Position]]:
    """Write a loop that takes two places at a step. An odd one out is taken twice."""
    with builder.loop(0, stop, 2) as counter:
        second = builder.minimum(builder.add(counter, 1), builder.subtract(stop, 1))
        yield [Position(counter), Position(second)]


def nest(
    builder: ScopedBuilder,
    point: Point,
    extents: dict[int, Int],
    variables: Sequence[Variable] = (),
) -> Iterator[Point]:
    """Write plain nested loops over some axes, and yield once, inside the innermost."""
    if not extents:
        yield point
        return
    (axis, extent), *rest = extents.items()
    with builder.loop(0, extent, 1, variables) as counter:
        yield from nest(builder, moved(point, axis, Position(counter)), dict(rest), variables)

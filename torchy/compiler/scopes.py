"""Loops and branches, and the placing of each instruction in the outermost one that it can run in.

`assign` takes instructions without side effects. It writes each beside its most deeply nested
operand, and only once. That is all the optimisation that kernels get before code generation.
Loads count as such: the description promises that no load is meant to see a store of its kernel.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from torchy.compiler.targets import Target
from torchy.compiler.vector import Builder, Value

Int = int | str  # An i64: a constant, or the name of a value.
State = tuple[Value, ...]

_NAME = re.compile(r"%\w+")


@dataclass(eq=False)
class Scope:
    """A body. An inner body's text joins it on closing, and so follows all that was hoisted."""

    depth: int
    lines: list[str] = field(default_factory=list)


@dataclass(eq=False)
class Variable:
    """Values that are replaced inside a loop or a branch."""

    state: State


class ScopedBuilder(Builder):
    def __init__(self, target: Target) -> None:
        super().__init__(target.features)
        self.target = target
        self.prologue = Scope(0, self.lines)
        self.scope = self.prologue
        self._homes = {"%args": self.prologue}
        self._known: dict[str, str] = {}
        self._labels = 0

    def assign(self, rhs: str) -> str:
        name = self._known.get(rhs)
        if name is None:
            home = self.deepest(_NAME.findall(rhs))
            name = self._known[rhs] = self._new_name(home)
            home.lines.append(f"{name} = {rhs}")
        return name

    def hint(self, line: str) -> None:
        """As `assign`, for an instruction without a value."""
        if line not in self._known:
            self._known[line] = ""
            self.deepest(_NAME.findall(line)).lines.append(line)

    def effect(self, line: str) -> None:
        self.scope.lines.append(line)

    def stack_memory(self, nbytes: int) -> str:
        name = self._new_name(self.prologue)
        self.lines.insert(0, f"{name} = alloca [{nbytes} x i8], align 64")
        return name

    def deepest(self, operands: Sequence[Int]) -> Scope:
        home = self.prologue
        for operand in operands:
            if isinstance(operand, str) and self._homes[operand].depth > home.depth:
                home = self._homes[operand]
        return home

    def add(self, left: Int, right: Int) -> Int:
        if isinstance(left, int) and isinstance(right, int):
            return left + right
        if left == 0 or right == 0:
            return left or right
        return self.assign(f"add i64 {left}, {right}")

    def subtract(self, left: Int, right: Int) -> Int:
        if isinstance(right, int):
            return self.add(left, -right)
        return self.assign(f"sub i64 {left}, {right}")

    def multiply(self, left: Int, right: Int) -> Int:
        if isinstance(left, int) and isinstance(right, int):
            return left * right
        if left == 0 or right == 0:
            return 0
        if left == 1 or right == 1:
            return right if left == 1 else left
        return self.assign(f"mul i64 {left}, {right}")

    def less(self, left: Int, right: Int) -> str:
        return self.assign(f"icmp slt i64 {left}, {right}")

    def choose(self, condition: str, if_true: Int, if_false: Int) -> str:
        return self.assign(f"select i1 {condition}, i64 {if_true}, i64 {if_false}")

    def minimum(self, left: Int, right: Int) -> str:
        return self.choose(self.less(left, right), left, right)

    def maximum(self, left: Int, right: Int) -> str:
        return self.choose(self.less(left, right), right, left)

    def round_down(self, number: Int, power_of_two: int) -> str:
        return self.assign(f"and i64 {number}, {-power_of_two}")

    def uniform(self, number: Int) -> Value:
        """An i64 as a value of one lane."""
        if isinstance(number, int):
            return self.constant(number, "int64", 1)
        return Value(self, self.assign(f"bitcast i64 {number} to <1 x i64>"), "int64", 1)

    def only_lane(self, value: Value) -> str:
        """An int64 value of one lane, as an i64."""
        return self.assign(f"bitcast {value.typed} to i64")

    @contextmanager
    def inside(self, scope: Scope) -> Iterator[None]:
        """Write to an enclosing scope for a while."""
        previous, self.scope = self.scope, scope
        yield
        self.scope = previous

    @contextmanager
    def loop(
        self, start: Int, stop: Int, step: int, variables: Sequence[Variable] = ()
    ) -> Iterator[str]:
        """`for counter in range(start, stop, step)`, which must not be empty."""
        label, outside, body = self._open()
        counter, following, again = (self._new_name(body) for _ in range(3))
        initial = _values_of(variables)
        carried = self._rename(variables, body)
        with self.inside(body):
            yield counter
        final = _values_of(variables)
        lines = outside.lines
        lines += [f"br label %{label}.enter", f"{label}.enter:", f"br label %{label}", f"{label}:"]
        lines.append(f"{counter} = phi i64 [{start}, %{label}.enter], [{following}, %{label}.end]")
        lines += _phis(label, carried, initial, final)
        lines += [*body.lines, f"br label %{label}.end", f"{label}.end:"]
        lines.append(f"{following} = add nsw i64 {counter}, {step}")
        lines.append(f"{again} = icmp slt i64 {following}, {stop}")
        lines += [f"br i1 {again}, label %{label}, label %{label}.exit", f"{label}.exit:"]
        for result, value in zip(self._rename(variables, outside), final, strict=True):
            lines.append(f"{result.ref} = phi {result.type} [{value.ref}, %{label}.end]")

    @contextmanager
    def when(self, condition: str, variables: Sequence[Variable] = ()) -> Iterator[None]:
        label, outside, body = self._open()
        initial = _values_of(variables)
        with self.inside(body):
            yield
        final = _values_of(variables)
        lines = outside.lines
        lines += [f"br label %{label}.enter", f"{label}.enter:"]
        lines += [f"br i1 {condition}, label %{label}, label %{label}.exit", f"{label}:"]
        lines += [*body.lines, f"br label %{label}.end", f"{label}.end:"]
        lines += [f"br label %{label}.exit", f"{label}.exit:"]
        lines += _phis(label, self._rename(variables, outside), initial, final)

    def _open(self) -> tuple[str, Scope, Scope]:
        self._labels += 1
        return f"body{self._labels}", self.scope, Scope(self.scope.depth + 1)

    def _new_name(self, home: Scope) -> str:
        name = f"%v{len(self._homes)}"
        self._homes[name] = home
        return name

    def _rename(self, variables: Sequence[Variable], home: Scope) -> list[Value]:
        """Give the variables new values, which the caller defines by phis."""
        for variable in variables:
            variable.state = tuple(
                Value(self, self._new_name(home), value.dtype, value.lanes)
                for value in variable.state
            )
        return _values_of(variables)


def _values_of(variables: Sequence[Variable]) -> list[Value]:
    return [value for variable in variables for value in variable.state]


def _phis(label: str, results: list[Value], initial: list[Value], final: list[Value]) -> list[str]:
    return [
        f"{result.ref} = phi {result.type} [{old.ref}, %{label}.enter], [{new.ref}, %{label}.end]"
        for result, old, new in zip(results, initial, final, strict=True)
    ]

"""A kernel's description (docs/kernels.md), parsed, with what each value depends on."""

import json
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from typing import Any

from torchy.compiler.vector import FLOAT_TYPES, PARTS, part_type

MOST_PANELS = 8  # Bounds the stack.


@dataclass(frozen=True)
class Axis:
    role: str
    extent: int  # 0 if it is an argument.


@dataclass(frozen=True)
class Buffer:
    dtype: str
    strides: tuple[int | None, ...]

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, stride in enumerate(self.strides) if stride != 0)


@dataclass(frozen=True)
class Indirection:
    index: int  # A value. The others are scalars.
    stride: int | None
    targets: tuple[int, ...] = ()


@dataclass(frozen=True)
class Instruction:
    opcode: str
    dtype: str
    axes: tuple[int, ...]  # Those along which the value may vary.
    operands: tuple[int, ...] = ()
    level: int = 0  # How many passes over the row must end before the value is known.
    slot: int = -1  # The buffer or the scalar.
    name: str = ""  # The op, or the kind of reduction or scatter.
    compute: str = ""
    arguments: tuple[Any, ...] = ()
    nested_axis: int | None = None
    indirection: Indirection | None = None  # Of a gather, or of a store that scatters.
    pair: int | None = None  # The first of two loads or gathers that fetch neighbours.

    @property
    def reduces_row(self) -> bool:
        return self.opcode == "reduce" and self.nested_axis is None

    @property
    def adds_floats(self) -> bool:
        return (
            self.opcode == "reduce" and self.name == "sum" and part_type(self.dtype) in FLOAT_TYPES
        )


class Description:
    def __init__(self, text: str) -> None:
        fields = json.loads(text)
        self.axes = [Axis(role, extent) for role, extent in fields["axes"]]
        self.vector: int = fields["vector"]
        self.wide: bool = fields["wide"]
        self.tile: int | None = fields["tile"]
        self.split: bool = fields["split"]
        self.short: bool = fields["short"]
        self.paired: bool = fields["paired"]
        self.buffers = [Buffer(dtype, tuple(strides)) for dtype, strides in fields["buffers"]]
        self.scalars: list[str] = fields["scalars"]
        self.outer = [index for index, axis in enumerate(self.axes) if axis.role == "outer"]
        self.inner = [index for index, axis in enumerate(self.axes) if axis.role == "inner"]
        self._check_layout()
        self.code: list[Instruction] = []
        for opcode, *rest in fields["code"]:
            self.code.append(self._instruction(opcode, rest))
        self.index_of = self._pair_searches()
        self.panel_axes = self._find_panels()

    @property
    def row_mode(self) -> bool:
        return self.vector in self.inner

    @property
    def tiled_row(self) -> int | None:
        """The inner axis, if it is the tile."""
        return self.tile if self.tile in self.inner else None

    def panels_along(self, axis: int | None) -> list[int]:
        return [number for number, along in self.panel_axes.items() if along == axis]

    def indexes_lanes(self, instruction: Instruction) -> bool:
        """Whether each lane has an index of its own."""
        indirection = instruction.indirection
        return indirection is not None and self.vector in self.code[indirection.index].axes

    def baked(self, axes: Iterable[int]) -> list[int]:
        return [axis for axis in axes if self.axes[axis].extent]

    def unbaked(self, axes: Iterable[int]) -> list[int]:
        return [axis for axis in axes if not self.axes[axis].extent]

    def cone(self, roots: Iterable[int], leaves: Container[int]) -> list[int]:
        """The roots and what they are computed from, in order, looking no further than leaves."""
        found = set(roots)
        for number in range(max(found, default=-1), -1, -1):
            if number in found and number not in leaves:
                found.update(self.code[number].operands)
        return sorted(found)

    def _pair_searches(self) -> dict[int, int]:
        """For a row's `first_max` or `first_min`, the arg reduction that its search answers too."""
        rows = {
            (item.name, item.operands): number
            for number, item in enumerate(self.code)
            if item.reduces_row
        }
        return {
            number: rows[twin]
            for (name, operands), number in rows.items()
            if name.startswith("first_")
            and (twin := (name.replace("first_", "arg"), operands)) in rows
        }

    def _find_panels(self) -> dict[int, int]:
        """The loads and stores that have a short row for each lane, and the axis of that row."""
        # For each axis that can hold one, those whose loops lie around its own.
        around = {
            item.nested_axis: self.unbaked(item.axes)
            for item in self.code
            if item.nested_axis is not None and not self.axes[item.nested_axis].extent
        }
        if self.tiled_row is not None:
            around[self.tiled_row] = self.unbaked(self.outer)
        found = [
            (number, axis)
            for number, item in enumerate(self.code)
            if item.opcode in ("load", "store") and not item.indirection and item.dtype not in PARTS
            for axis, enclosing in around.items()
            if (strides := self.buffers[item.slot].strides)[axis] == 1
            and strides[self.vector] is None
            and {*item.axes} <= {axis, *enclosing}
        ]
        return dict(found[:MOST_PANELS])

    def _check_layout(self) -> None:
        if [self.vector] not in (self.unbaked(self.inner)[-1:], self.unbaked(self.outer)[-1:]):
            raise ValueError(f"axis {self.vector} is not the last unbaked inner or outer axis")
        if any(len(buffer.strides) != len(self.axes) for buffer in self.buffers):
            raise ValueError("a buffer needs one stride per axis")

    def _instruction(self, opcode: str, fields: list[Any]) -> Instruction:
        if opcode in ("load", "index"):
            buffer = self.buffers[fields[0]]
            dtype = buffer.dtype if opcode == "load" else "int64"
            pair = fields[1] if len(fields) > 1 else None
            return Instruction(opcode, dtype, buffer.axes, slot=fields[0], pair=pair)
        if opcode == "scalar":
            return Instruction(opcode, self.scalars[fields[0]], (), slot=fields[0])
        if opcode == "apply":
            return self._apply(*fields)
        if opcode == "reduce":
            return self._reduce(*fields)
        if opcode == "store":
            return self._store(*fields)
        if opcode == "gather":
            gather = self._indirect(opcode, fields[0], (), Indirection(fields[1], fields[2]))
            return replace(gather, pair=fields[3] if len(fields) > 3 else None)
        if opcode == "scatter":
            slot, kind, value, index, stride, targets = fields
            indirection = Indirection(index, stride, tuple(targets or ()))
            return self._indirect("store", slot, (value,), indirection, kind)
        raise ValueError(f"unknown instruction {opcode!r}")

    def _inherited(self, operands: tuple[int, ...]) -> tuple[set[int], int]:
        """The axes and the level that a value takes from its operands."""
        axes = {axis for operand in operands for axis in self.code[operand].axes}
        return axes, max((self.code[operand].level for operand in operands), default=0)

    def _apply(self, op: str, dtype: str, compute: str, arguments: list[Any]) -> Instruction:
        operands = tuple(item["value"] for item in arguments if isinstance(item, dict))
        axes, level = self._inherited(operands)
        return Instruction(
            "apply",
            dtype,
            tuple(sorted(axes)),
            operands,
            level,
            name=op,
            compute=compute,
            arguments=tuple(arguments),
        )

    def _reduce(
        self, kind: str, dtype: str, value: int, index: int | None, axis: int | None
    ) -> Instruction:
        operands = (value,) if index is None else (value, index)
        axes, level = self._inherited(operands)
        if axis is None:
            # It is computed anew for every row, even where rows are alike.
            axes = axes.difference(self.inner).union(self.unbaked(self.outer))
            level += 1
        else:
            axes.discard(axis)
        return Instruction(
            "reduce", dtype, tuple(sorted(axes)), operands, level, name=kind, nested_axis=axis
        )

    def _indirect(
        self,
        opcode: str,
        slot: int,
        terms: tuple[int, ...],
        indirection: Indirection,
        kind: str = "",
    ) -> Instruction:
        index, targets = indirection.index, indirection.targets
        buffer, operands = self.buffers[slot], (*terms, index)
        if targets and (self.vector in self.code[index].axes or self.vector not in buffer.axes):
            raise ValueError("the lanes of a scatter could collide")
        axes, level = self._inherited(operands)
        return Instruction(
            opcode,
            buffer.dtype,
            tuple(sorted(axes.union(buffer.axes))),
            operands,
            level,
            slot,
            name=kind,
            indirection=indirection,
        )

    def _store(self, slot: int, value: int) -> Instruction:
        buffer, source = self.buffers[slot], self.code[value]
        if source.dtype != buffer.dtype or not set(source.axes) <= set(buffer.axes):
            raise ValueError(f"value {value} does not fit buffer {slot}")
        return Instruction("store", buffer.dtype, buffer.axes, (value,), source.level, slot)

"""Seeded random kernel descriptions, with data and the results that torch computes for them.

Numbers are small and whole, so every order of summation gives the same bits.
"""

import math
import random
from dataclasses import dataclass

import torch
from launcher import ELEMENT_BYTES, GuardedMemory, describe, launch

MODES = ("pointwise", "tile", "row", "column", "panel_column", "split_row", "split_column")
_DTYPES = [*ELEMENT_BYTES, *["float32"] * 6, "float64"]
_BINARY = {
    "add.Tensor": torch.add,
    "mul.Tensor": torch.mul,
    "maximum": torch.maximum,
    "lt.Tensor": torch.lt,
}
_KINDS = ("sum", "sum", "prod", "max", "min", "argmax", "argmin", "first_max", "first_min")
_MOST_ELEMENTS = 40_000


@dataclass
class Known:
    number: int
    dtype: str
    data: torch.Tensor  # With one dimension per axis.
    axes: frozenset
    after_row: bool = False
    used: bool = False


@dataclass
class Memory:
    """The elements from a buffer's lowest address to its highest."""

    dtype: str
    flat: torch.Tensor
    offsets: torch.Tensor
    strides: list
    axes: frozenset
    expected: torch.Tensor


class RandomKernel:
    def __init__(self, seed, mode):
        self.random = random.Random(f"{mode} {seed}")
        self.generator = torch.Generator().manual_seed(seed)
        self.mode = mode
        self.split = mode.startswith("split")
        self.code, self.buffers, self.scalars, self.known = [], [], [], []
        self.operands = []  # A Memory, or an index's base and strides.
        self._choose_axes()
        self._write_code()
        scalar_types = ["float64" if type(x) is float else "int64" for x in self.scalars]
        wide = "column" in mode and self.random.random() < 0.5
        self.description = describe(
            self.axes,
            self.vector,
            self.buffers,
            self.code,
            scalar_types,
            wide,
            self.tile,
            self.split,
            paired="row" in mode
            and not self.split
            and bool(self._unbaked(self.outer))
            and seed % 2 == 0,
        )

    def check(self):
        placed, operands = {}, []
        for operand in self.operands:
            if not isinstance(operand, Memory):
                operands.append(operand)
                continue
            if id(operand) not in placed:
                gap = self.random.choice([0, 0, 0, 1])
                guarded = GuardedMemory(operand.flat.nbytes, self.random.random() < 0.6, gap)
                guarded.write(operand.flat.view(torch.uint8).numpy().tobytes())
                placed[id(operand)] = operand, guarded
            first = int(operand.offsets.flatten()[0]) * ELEMENT_BYTES[operand.dtype]
            operands.append((placed[id(operand)][1].address + first, operand.strides))
        split_axis = self.random.choice(self._unbaked(self.inner)) if self.split else None
        parts = self.random.randint(1, 4)
        launch(self.description, self.extents, operands, self.scalars, split_axis, parts)
        for memory, guarded in placed.values():
            actual = torch.frombuffer(bytearray(guarded.read()), dtype=memory.flat.dtype)
            torch.testing.assert_close(actual, memory.expected, rtol=0, atol=0, equal_nan=True)
            assert guarded.surroundings_are_intact()

    def _unbaked(self, axes):
        return [axis for axis in axes if not self.axes[axis][1]]

    def _some_axes(self, role, fewest, most):
        axes = [[role, 0] for _ in range(self.random.randint(fewest, most))]
        if self.random.random() < 0.35:
            axes.insert(self.random.randint(0, len(axes)), [role, self.random.randint(2, 4)])
        return axes

    def _choose_axes(self):
        rng, row_mode = self.random, "row" in self.mode
        self.axes = self._some_axes("outer", 0 if row_mode else 1 + (self.mode == "tile"), 2)
        self.outer = list(range(len(self.axes)))
        if self.mode == "panel_column":
            self.axes.append(["inner", 0])
        elif self.mode not in ("pointwise", "tile"):
            self.axes += self._some_axes("inner", int(self.mode != "column"), 2) or [["inner", 3]]
        self.inner = list(range(len(self.outer), len(self.axes)))
        for _ in range(rng.choice([0, 0, 0, 1, 1, 2])):
            self.axes.append(["nested", rng.choice([0, 0, 2, 3, 4])])
        self.nested = list(range(len(self.outer) + len(self.inner), len(self.axes)))
        self.vector = self._unbaked(self.inner if row_mode else self.outer)[-1]
        self.tile = self._unbaked(self.outer)[0] if self.mode == "tile" else None
        self.extents = [extent or rng.choice([1, 2, 5, 16, 17, 37]) for _, extent in self.axes]
        self.extents[self.vector] = rng.choice([1, 3, 15, 16, 33, 64, 100, 259, 1100, 2049])
        self.short_axes = self._unbaked(self.nested)
        if self.mode == "panel_column":
            (self.tile,) = self.inner
            self.short_axes.append(self.tile)
        for axis in self.short_axes:
            self.extents[axis] = rng.choice([5, 7, 16, 37, 128 if axis == self.tile else 64])
        while math.prod(self.extents) > _MOST_ELEMENTS:
            axis = rng.choice(self._unbaked(range(len(self.axes))))
            self.extents[axis] = self.extents[axis] // 2 + (3 if axis in self.short_axes else 1)

    def _layout(self, axes):
        """Strides under which no two elements overlap, and the offsets that they give."""
        rng = self.random
        order = sorted(axes, key=lambda axis: rng.random())
        channels = [axis for axis in order if self.axes[axis][1]]
        if self.vector in axes and rng.random() < 0.8:
            leading = [self.vector]
            if (short := [axis for axis in self.short_axes if axis in axes]) and rng.random() < 0.7:
                leading = short[:1]
            elif self.tile in axes and rng.random() < 0.6:
                leading = [self.tile]
            elif channels and rng.random() < 0.5:
                leading = [channels[0], self.vector]
            order = leading + [axis for axis in order if axis not in leading]
        strides = [0] * len(self.axes)
        step = rng.choice([1] * 12 + [2, 3, 4, 7])
        offsets = torch.zeros([1] * len(self.axes), dtype=torch.int64)
        for axis in order:
            strides[axis] = -step if rng.random() < 0.12 else step
            step = step * self.extents[axis] + rng.choice([0, 0, 0, 1])
            shape = [-1 if other == axis else 1 for other in range(len(self.axes))]
            offsets = offsets + torch.arange(self.extents[axis]).view(shape) * strides[axis]
        return strides, offsets

    def _add_buffer(self, dtype, strides, operand):
        baked = [
            stride if stride in range(-1, 5 if axis == self.vector else 2) else None
            for axis, stride in enumerate(strides)
        ]
        self.buffers.append([dtype, baked])
        self.operands.append(operand)
        return len(self.buffers) - 1

    def _memory(self, dtype, axes):
        strides, offsets = self._layout(axes)
        offsets = offsets - offsets.min()
        size = int(offsets.max()) + 1
        low = 0 if dtype in ("bool", "uint8") else -9
        flat = torch.randint(low, 2 if dtype == "bool" else 10, [size], generator=self.generator)
        flat = flat.to(getattr(torch, dtype))
        if flat.is_floating_point() and self.random.random() < 0.25:
            special = self.random.choice([math.nan, math.inf, -math.inf])
            share = self.random.choice([0.003, 0.003, 0.1, 1])
            flat[torch.rand(size, generator=self.generator) < share] = special
        return Memory(dtype, flat, offsets, strides, frozenset(axes), flat.clone())

    def _emit(self, instruction, dtype, data, axes, operands=()):
        for operand in operands:
            operand.used = True
        after_row = any(operand.after_row for operand in operands)
        self.code.append(instruction)
        self.known.append(Known(len(self.code) - 1, dtype, data, frozenset(axes), after_row))
        return self.known[-1]

    def _subset(self, axes):
        return {axis for axis in axes if self.random.random() < 0.8}

    def _load(self, axes):
        dtype = self.random.choice(_DTYPES)
        memory = self._memory(dtype, axes)
        slot = self._add_buffer(dtype, memory.strides, memory)
        return self._emit(["load", slot], dtype, memory.flat[memory.offsets], axes)

    def _index(self, axes):
        strides, offsets = self._layout(axes)
        base = self.random.randint(-5, 5)
        slot = self._add_buffer("int64", strides, (base, strides))
        return self._emit(["index", slot], "int64", base + offsets, axes)

    def _scalar(self, number):
        self.scalars.append(number)
        dtype = "float64" if type(number) is float else "int64"
        data = torch.full([1] * len(self.axes), number, dtype=getattr(torch, dtype))
        return self._emit(["scalar", len(self.scalars) - 1], dtype, data, ())

    def _apply(self, op, function, compute, *operands):
        data = function(*(operand.data.to(getattr(torch, compute)) for operand in operands))
        dtype = str(data.dtype).removeprefix("torch.")
        arguments = [{"value": operand.number} for operand in operands]
        arguments += [1] if op == "add.Tensor" else []
        axes = frozenset().union(*(operand.axes for operand in operands))
        return self._emit(["apply", op, dtype, compute, arguments], dtype, data, axes, operands)

    def _combine(self, left, right):
        op = self.random.choice(list(_BINARY))
        compute = torch.promote_types(left.data.dtype, right.data.dtype)
        if compute in (torch.float16, torch.bfloat16) and left.dtype != right.dtype:
            compute = torch.float32
        return self._apply(op, _BINARY[op], str(compute).removeprefix("torch."), left, right)

    def _bounded(self, value, limit):
        if not value.data.is_floating_point():
            return value
        low, high = self._scalar(float(-limit)), self._scalar(limit)
        return self._apply("clamp", torch.clamp, value.dtype, value, low, high)

    def _reduce(self, value, nested_axis=None):
        kind = self.random.choice(_KINDS)
        dims = self.inner if nested_axis is None else [nested_axis]
        if kind in ("sum", "prod"):
            value = self._bounded(value, 1 if kind == "prod" else 50)
        sizes = [self.extents[a] if a in dims else n for a, n in enumerate(value.data.shape)]
        data, dtype, index = value.data.expand(sizes), value.dtype, None
        if kind in ("sum", "prod"):
            dtype = dtype if data.is_floating_point() or self.random.random() < 0.3 else "int64"
            data = data.double() if data.is_floating_point() else data.long()
            for dim in dims:
                data = getattr(data, kind)(dim, keepdim=True)
            data = data.to(getattr(torch, dtype))
        else:
            best = (data.amax if kind.endswith("max") else data.amin)(dims, keepdim=True)
            if kind.startswith(("arg", "first")):
                index = self._index(dims)
            if kind.startswith("arg"):
                dtype = "int64"
                is_best = (data == best) | data.isnan()
                best = torch.where(is_best, index.data, 1 << 62).amin(dims, keepdim=True)
            data = best
        instruction = ["reduce", kind, dtype, value.number, index and index.number, nested_axis]
        operands = [value] if index is None else [value, index]
        result = self._emit(instruction, dtype, data, value.axes - set(dims), operands)
        result.after_row |= nested_axis is None
        return result

    def _pick(self, before_row=False):
        usable = [
            value
            for value in self.known
            if self.code[value.number][0] != "scalar"
            and not value.axes & set(self.nested)
            and not (before_row and value.after_row)
        ]
        return self.random.choice(usable[-4:] if self.random.random() < 0.6 else usable)

    def _write_code(self):
        rng, shared = self.random, self.outer + self.inner
        self._load(shared)
        actions = ["load", "combine", "combine"] * rng.randint(1, 2) + ["index"] * rng.randint(0, 1)
        actions += self.nested + ["reduce"] * (rng.randint(1, 3) if self.inner else 0)
        rng.shuffle(actions)
        for action in actions:
            if action in ("load", "index"):
                fresh = (self._load if action == "load" else self._index)(self._subset(shared))
                self._combine(self._pick(self.split), fresh)
            elif action == "combine":
                left, right = self._pick(), self._pick()
                mixes = (left.after_row or right.after_row) and (left.axes | right.axes) & {
                    *self.inner
                }
                if not (self.split and mixes):
                    self._combine(left, right)
            elif action == "reduce":
                self._reduce(self._pick(self.split))
            else:
                fresh = self._load(self._subset(shared) | {action})
                self._reduce(self._combine(self._pick(self.split), fresh), action)
        overwritable = [operand for operand in self.operands if isinstance(operand, Memory)]
        for value in [value for value in self.known if not value.used]:
            self._store(value, overwritable)

    def _store(self, value, overwritable):
        axes = value.axes | set(self._unbaked(self.outer)) | self._subset(self.outer)
        if value.axes & set(self.inner):
            axes |= set(self.inner)
        alike = [item for item in overwritable if (item.dtype, item.axes) == (value.dtype, axes)]
        if alike:
            memory = alike[0]
            overwritable[:] = [item for item in overwritable if item is not memory]
        else:
            memory = self._memory(value.dtype, axes)
        memory.expected[memory.offsets] = value.data.expand(memory.offsets.shape)
        self.code.append(
            ["store", self._add_buffer(value.dtype, memory.strides, memory), value.number]
        )

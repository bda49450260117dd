"""The choices that affect only speed: lanes, copies of a body, and values kept between passes."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from torchy.compiler import ops
from torchy.compiler.description import Description, Instruction
from torchy.compiler.points import SERIAL, Stepping
from torchy.compiler.reductions import SUM_GROUPS
from torchy.compiler.registers import PREFETCH_BYTES, element_bytes
from torchy.compiler.targets import Target
from torchy.compiler.vector import FLOAT_TYPES, PARTS, part_type

LONGEST_STEP = 128  # In lanes.
SCRATCH_PADDING = 64  # Scratch has room for the vector axis rounded up to this.

# Costs are in the units of the op table: about one per vector instruction.
_GATHER_COST = 24
_WORTH_KEEPING = 6
_TINY_BODY = 5
_SMALL_BODY = 16
_LARGE_BODY = 96
_COST_OF_A_STREAM = 24
_COST_THAT_STALLS_A_STREAM = 5  # With more for each stream, too few loads are in flight.
_FEW_STREAMS = 7  # More are prefetched half as far ahead: ten lose a tenth otherwise, on a Zen 3.
_FAR_PREFETCH_BYTES = 8192  # For a reduction, whose folds keep its next loads from starting.
_LONG_CHAIN = 48  # The processor cannot look past this many dependent instructions for other work.
_ROW_STEP = 32  # Lanes. A small body with fewer spends too much on its loop.
_WIDE_STEP = 64  # Lanes. Down a column, a narrower step waits for each row's cache lines in turn.
_CODE_BUDGET = 1000  # Bounds the time to compile the copies of a body.
_SERIAL_SHARE = 4  # A body waits on its chain if that is one part in so many, and may be doubled.
_MOST_KEPT = 4
_KEPT_BYTES = 32
_MOST_SEPARATE_LANES = 16


@dataclass
class Pass:
    """One traversal of the row."""

    reductions: list[int] = field(default_factory=list)
    stores: list[int] = field(default_factory=list)
    keeps: list[int] = field(default_factory=list)  # Values left in scratch for later passes.
    stepping: Stepping = SERIAL


class Tuning:
    def __init__(self, description: Description, target: Target) -> None:
        self._description = description
        self._target = target
        code = description.code
        self._row_results = {number for number, item in enumerate(code) if item.reduces_row}
        stores = [number for number, item in enumerate(code) if item.opcode == "store"]
        row_stores = [number for number in stores if set(code[number].axes) & {*description.inner}]
        self.outer_stores = [number for number in stores if number not in row_stores]
        self.lanes = self._choose_lanes()
        self.passes = self._divide_into_passes(row_stores)
        self.outer_stepping = SERIAL
        if description.row_mode or description.tiled_row is not None:
            self._choose_kept_values()
        # Scratch and panels have room for one row.
        keeps = any(item.keeps for item in self.passes)
        self.pairs_rows = description.paired and not keeps and not description.panel_axes
        if description.row_mode:
            self._choose_row_steppings()
        else:
            self.outer_stepping = self._choose_outer_stepping()
        self.prefetch_bytes = self._choose_prefetch_distance()

    def _choose_prefetch_distance(self) -> int:
        """0 unless memory would be idle, as in later passes over a row or behind a long formula."""
        description, code = self._description, self._description.code
        varying = [number for number, item in enumerate(code) if description.vector in item.axes]
        streams = sum(code[number].opcode in ("load", "store") for number in varying)
        in_order = not description.wide and description.tiled_row is None
        if len(self.passes) == 1 and in_order and streams <= 2:
            return _FAR_PREFETCH_BYTES
        if len(self.passes) <= 1 and self._cost(varying) < streams * _COST_THAT_STALLS_A_STREAM:
            return 0
        # Later passes over a row fetch nothing new, so the first must reach into the next row.
        reach = 4 if len(self.passes) > 1 else 1
        return PREFETCH_BYTES * reach * (1 + self.pairs_rows) // (1 + (streams > _FEW_STREAMS))

    def _divide_into_passes(self, row_stores: list[int]) -> list[Pass]:
        code = self._description.code
        needs = [code[number].level for number in self._row_results]
        needs += [code[number].level + 1 for number in row_stores]
        passes = [Pass() for _ in range(max(needs, default=0))]
        for number in sorted(self._row_results.difference(self._description.index_of.values())):
            passes[code[number].level - 1].reductions.append(number)
        if row_stores:
            passes[-1].stores = row_stores
        if self._description.split and len(passes) > 1:
            raise ValueError("a kernel with several passes cannot be split")
        return passes

    def _choose_lanes(self) -> int:
        """Fill a register with the narrowest float, or else with the widest integer."""
        description = self._description
        results = [description.code[number] for number in self._row_results]
        if description.row_mode and any(item.adds_floats for item in results):
            strands = self._target.float_lanes
            # A short sum has few strands, and so many lanes of these would take four registers.
            halves = description.short and any(item.dtype == "complex128" for item in results)
            return max(strands // 2, SUM_GROUPS) if halves else strands
        varying = [item for item in description.code if description.vector in item.axes]
        dtypes = {part_type(item.dtype) for item in varying}
        floats = [max(4, element_bytes(dtype)) for dtype in dtypes & FLOAT_TYPES]
        widest = max(map(element_bytes, dtypes), default=4)
        lanes = self._target.register_bytes // min(floats, default=widest)
        strides = {buffer.strides[description.vector] for buffer in description.buffers}
        maskable = all(self._target.can_mask(element_bytes(dtype)) for dtype in dtypes)
        gathers = any(map(description.indexes_lanes, description.code))
        if None in strides or gathers or not maskable:
            return min(lanes, _MOST_SEPARATE_LANES)  # Code is written for each lane.
        return lanes

    def _body(self, one_pass: Pass, kept: Iterable[int]) -> list[int]:
        """What a pass computes or fetches at each step."""
        code = self._description.code
        roots = [code[number].operands for number in one_pass.reductions + one_pass.stores]
        return self._varying([root for operands in roots for root in operands], kept)

    def _varying(self, roots: Iterable[int], kept: Iterable[int]) -> list[int]:
        description = self._description
        return [
            number
            for number in description.cone(roots, self._row_results.union(kept))
            if description.vector in description.code[number].axes
        ]

    def _is_nested_loop(self, number: int) -> bool:
        axis = self._description.code[number].nested_axis
        return axis is not None and not self._description.axes[axis].extent

    def _repeats(self, instruction: Instruction) -> int:
        description = self._description
        return math.prod(description.axes[axis].extent or 1 for axis in instruction.axes)

    def _unit_cost(self, instruction: Instruction) -> int:
        description = self._description
        if instruction.opcode == "apply":
            entry = ops.entry_for(instruction.name, instruction.dtype, instruction.compute)
            unbaked = len(instruction.operands) == len(instruction.arguments)
            return max(entry.cost, entry.unbaked_cost if unbaked else 0)
        if description.indexes_lanes(instruction):
            return _GATHER_COST
        if any(description.code[number] is instruction for number in description.panel_axes):
            return 1
        if instruction.opcode in ("load", "gather", "store"):
            stride = description.buffers[instruction.slot].strides[description.vector]
            return _GATHER_COST if stride is None else max(1, abs(stride))
        if instruction.nested_axis is not None:
            return description.axes[instruction.nested_axis].extent or _WORTH_KEEPING
        return 2

    def _cost(self, numbers: Iterable[int], kept: Iterable[int] = ()) -> int:
        code, fetched = self._description.code, set(kept)
        return sum(
            (1 if number in fetched else self._unit_cost(code[number]))
            * self._repeats(code[number])
            for number in numbers
        )

    def _choose_kept_values(self) -> None:
        """Where a pass needs a value of an earlier one, keep it if it is dear and there is room."""
        description, code = self._description, self._description.code
        first_pass: dict[int, Pass] = {}
        kept: list[int] = []
        room = _KEPT_BYTES
        for one_pass in self.passes:
            roots = [code[number].operands[0] for number in one_pass.reductions + one_pass.stores]
            reusable = [number for number in first_pass if self._fits_scratch(code[number])]
            wanted = set(self._varying(roots, reusable)).intersection(reusable).difference(kept)
            for number in sorted(wanted, reverse=True):
                outer = description.baked(set(code[number].axes).intersection(description.outer))
                size = element_bytes(code[number].dtype)
                size *= math.prod(description.axes[axis].extent for axis in outer)
                cost = self._cost(self._varying([number], kept), kept)
                is_dear = cost >= _WORTH_KEEPING * self._repeats(code[number])
                if is_dear and size <= room and len(kept) < _MOST_KEPT:
                    first_pass[number].keeps.append(number)
                    kept.append(number)
                    room -= size
            for number in self._body(one_pass, kept):
                first_pass.setdefault(number, one_pass)

    def _fits_scratch(self, instruction: Instruction) -> bool:
        description = self._description
        roles = {description.axes[axis].role for axis in instruction.axes}
        if description.tiled_row is not None and (
            "inner" not in roles or description.baked(instruction.axes)
        ):
            return False
        return "nested" not in roles and instruction.dtype not in PARTS

    def _choose_row_steppings(self) -> None:
        kept: list[int] = []
        for one_pass in self.passes:
            body = self._body(one_pass, kept)
            cost = self._cost(body + one_pass.stores + one_pass.reductions, kept)
            waits = cost <= _SMALL_BODY or any(map(self._is_nested_loop, body))
            copies = 2 if one_pass.reductions and waits else 1
            if self.pairs_rows:
                copies = 1
            elif cost <= _SMALL_BODY and not self._description.short:
                streams = self._description.split and len(one_pass.reductions) == 1
                step = _WIDE_STEP if streams else _ROW_STEP
                # Copies of other reductions have partials of their own, to be merged in each row.
                sums = all(self._description.code[n].adds_floats for n in one_pass.reductions)
                copies = max(copies, min(step // self.lanes, 4 if sums or streams else 2))
            masked = copies == 1 and cost >= _LARGE_BODY and self._masks_are_cheap()
            one_pass.stepping = Stepping(self.lanes, copies, masked)
            kept += one_pass.keeps

    def _choose_outer_stepping(self) -> Stepping:
        description, code = self._description, self._description.code
        varying = [number for number, item in enumerate(code) if description.vector in item.axes]
        if not varying:  # A scatter of constants.
            return Stepping(self.lanes, 1, masked=False)
        cost = self._cost(varying)
        if description.unbaked(description.inner) and description.tiled_row is None:
            copies = min(8, (LONGEST_STEP if description.wide else _ROW_STEP) // self.lanes)
            terms = {n for one_pass in self.passes for n in self._body(one_pass, [])}
            looped = self._cost([*terms, *self._row_results])
            if looped <= _TINY_BODY and cost <= _SMALL_BODY and (description.wide or copies > 2):
                return Stepping(self.lanes, copies, tapers=True)
        chain = self._longest_chain(varying, self._latency)
        copies = self._useful_copies(varying, chain) // max(self._repeats(code[n]) for n in varying)
        is_serial = chain * _SERIAL_SHARE >= cost
        budget = _CODE_BUDGET * (2 if is_serial else 1)
        copies = min(copies, budget // cost, LONGEST_STEP // self.lanes)
        copies = 1 << max(copies, 1).bit_length() - 1
        # A narrow column would hardly use an unmasked loop. A large body does not wait for memory.
        narrow = bool(description.unbaked(description.inner)) and not description.wide
        streams = sum(code[number].opcode in ("load", "store") for number in varying)
        large = cost >= max(_LARGE_BODY, streams * _COST_OF_A_STREAM)
        tiled = description.tiled_row is not None  # Its panels need no masks.
        masked = (large or tiled or (narrow and copies == 1)) and self._masks_are_cheap()
        return Stepping(self.lanes, copies, masked)

    def _useful_copies(self, varying: list[int], chain: int) -> int:
        """How many independent copies of an outer step it takes to hide latency."""
        description = self._description
        most = self._target.registers // 8
        if description.tiled_row is not None:
            return 2
        if description.wide and (cost := self._cost(varying)) < _LARGE_BODY:
            copies = min(_WIDE_STEP // self.lanes, self._target.registers // 2)
            return max(most, copies if cost <= _SMALL_BODY else copies // 2)
        if description.wide or chain >= _LONG_CHAIN:
            return most
        if any(map(self._is_nested_loop, varying)):
            return 2
        if description.unbaked(description.inner):
            return 2 if self._cost(varying) <= _SMALL_BODY else 1
        if self._longest_chain(varying, self._unit_cost) < _LONG_CHAIN // 2:
            return 1
        # A short formula, such as gelu, is little but its chain. Rows may be too narrow for more.
        is_flat = len(description.axes) == 1 and self._target.registers >= 32
        return 8 if is_flat and self._cost(varying) <= 2 * _SMALL_BODY else 2

    def _latency(self, instruction: Instruction) -> int:
        return 8 if self._description.indexes_lanes(instruction) else 1

    def _longest_chain(self, numbers: list[int], length_of: Callable[[Instruction], int]) -> int:
        code = self._description.code
        lengths: dict[int, int] = {}
        for number in numbers:
            before = max((lengths.get(operand, 0) for operand in code[number].operands), default=0)
            lengths[number] = before + length_of(code[number])
        return max(lengths.values())

    def _masks_are_cheap(self) -> bool:
        """Gathers and scatters of small elements take a branch per lane under a mask."""
        description = self._description
        vector, buffers = description.vector, description.buffers
        by_lane = [item.dtype for item in buffers if item.strides[vector] not in range(-1, 5)]
        by_lane += [item.dtype for item in description.code if description.indexes_lanes(item)]
        smallest = min((element_bytes(part_type(dtype)) for dtype in by_lane), default=4)
        return self._target.has_mask_registers and smallest >= 4

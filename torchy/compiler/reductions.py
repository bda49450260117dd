"""The arithmetic of each kind of reduction.

A loop updates *partials*, one per copy of its body, for a block of steps. They are then folded into
the *total*, which may be wider and slower. Totals are merged between lanes and between threads.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torchy.compiler.complexes import deinterleave, packed
from torchy.compiler.scopes import ScopedBuilder, State
from torchy.compiler.vector import BITS, FLOAT_TYPES, HALF_TYPES, PARTS, Number, Value, part_type

SUM_BLOCK = 16  # The terms that eager adds one after another, too.
SUM_GROUPS = 4
_COUNTED_BLOCK = 1 << 24  # Positions within it fit 32 bits.
_NO_INDEX = (1 << 63) - 1


@dataclass(frozen=True)
class Term:
    value: Value
    index: Value | None = None
    distance: Value | None = None  # From the block's first position along the loop's axis.


def tree(combine: Callable[[State, State], State], states: Sequence[State]) -> State:
    if len(states) == 1:
        return states[0]
    half = (len(states) + 1) // 2
    return combine(tree(combine, states[:half]), tree(combine, states[half:]))


class Reducer:
    """By default, partials and totals are alike."""

    block: int | None = None  # The most terms between folds.
    counts_steps = False  # Terms come with a distance instead of an index.
    width = 1  # The lanes of a state for each result.

    def __init__(self, builder: ScopedBuilder, dtype: str) -> None:
        self.builder = builder
        self.dtype = dtype

    def empty_total(self, lanes: int) -> State:
        raise NotImplementedError

    def merge(self, left: State, right: State) -> State:
        raise NotImplementedError

    def empty_partial(self, lanes: int) -> State:
        return self.empty_total(lanes)

    def first_partial(self, term: Term) -> State:
        return self.update(self.empty_partial(term.value.lanes), term)

    def update(self, partial: State, term: Term) -> State:
        return self.merge(partial, (term.value,))

    def subtotal(self, partials: Sequence[State], first_indices: Sequence[Value]) -> State:
        return tree(self.merge, partials)

    def collapse(self, total: State) -> State:
        """Merge the lanes into one."""
        while (lanes := total[0].lanes) > 1:
            low = tuple(self._part(value, range(lanes // 2)) for value in total)
            high = tuple(self._part(value, range(lanes // 2, lanes)) for value in total)
            total = self.merge(low, high)
        return total

    def result(self, total: State) -> Value:
        return total[0].to(self.dtype)

    def unpacked(self, field: Value) -> Value:
        """A field of a total, with a lane for each result."""
        return field

    def _part(self, value: Value, lanes: range) -> Value:
        ref = self.builder.shuffle(value.type, value.ref, "poison", lanes)
        return Value(self.builder, ref, value.dtype, len(lanes))


class Sum(Reducer):
    """Partials are added in their own precision, and folded into a total of dtype `wide`."""

    def __init__(self, builder: ScopedBuilder, dtype: str, wide: str) -> None:
        super().__init__(builder, dtype)
        self.narrow = _register_dtype(dtype)
        self.wide = wide

    def empty_total(self, lanes: int) -> State:
        return (self.builder.constant(0, self.wide, lanes),)

    def empty_partial(self, lanes: int) -> State:
        return (self.builder.constant(0, self.narrow, lanes),)

    def merge(self, left: State, right: State) -> State:
        return (left[0] + right[0],)

    def update(self, partial: State, term: Term) -> State:
        return (partial[0] + term.value.to(self.dtype).to(self.narrow),)

    def subtotal(self, partials: Sequence[State], first_indices: Sequence[Value]) -> State:
        (block_sum,) = tree(lambda left, right: (left[0] + right[0],), partials)
        return (block_sum.to(self.wide),)


class OrderedSum(Sum):
    """A sum of floats, which has the same bits along a vector as down a column.

    The terms of a block are dealt out to `strands` partials. Every fourth strand goes into one
    group, the groups make the block's sum, and that goes into the total. Every level adds from
    first to last. With 16:

        strand 1 = t[1] + t[17] + ... + t[241]
        group 1 = strand 1 + strand 5 + strand 9 + strand 13

    The parts of complex terms are added side by side, as they lie in memory.
    """

    def __init__(self, builder: ScopedBuilder, dtype: str, wide: str, short: bool) -> None:
        super().__init__(builder, dtype, wide)
        self.strands = SUM_GROUPS if short else builder.target.float_lanes
        self.block = None if short else SUM_BLOCK * self.strands
        self.width = 2 if dtype in PARTS else 1

    def empty_total(self, lanes: int) -> State:
        return super().empty_total(lanes * self.width)

    def empty_partial(self, lanes: int) -> State:
        return super().empty_partial(lanes * self.width)

    def update(self, partial: State, term: Term) -> State:
        return (partial[0] + self._converted(term.value),)

    def update_strands(self, strands: State, terms: Value, existing: Value | None) -> State:
        """Add consecutive terms. `existing` has `width` lanes for each."""
        terms = self._converted(terms)
        if existing is not None:
            terms = self.builder.select(existing, terms, 0)
        return (functools.reduce(operator.add, self._pieces(terms, self.strands), strands[0]),)

    def fold_strands(self, total: State, strands: State) -> State:
        groups = functools.reduce(operator.add, self._pieces(strands[0], SUM_GROUPS))
        return self.fold_groups(total, self._pieces(groups, 1))

    def fold_groups(self, total: State, groups: Sequence[Value]) -> State:
        return self.merge(total, self.subtotal([(functools.reduce(operator.add, groups),)], []))

    def collapse(self, total: State) -> State:
        return total  # Its strands were merged block by block.

    def result(self, total: State) -> Value:
        return self.unpacked(total[0].to(part_type(self.dtype)))

    def unpacked(self, field: Value) -> Value:
        return deinterleave(field) if self.width == 2 else field

    def _converted(self, terms: Value) -> Value:
        return packed(terms).to(part_type(self.dtype)).to(self.narrow)

    def _pieces(self, value: Value, terms: int) -> list[Value]:
        lanes = terms * self.width
        if value.lanes == lanes:
            return [value]
        return [self._part(value, range(at, at + lanes)) for at in range(0, value.lanes, lanes)]


class CompensatedSum(OrderedSum):
    """Nothing is wider than float64, so its total carries the rounding errors of the folds."""

    def empty_total(self, lanes: int) -> State:
        return super().empty_total(lanes) * 2

    def merge(self, left: State, right: State) -> State:
        total = left[0] + right[0]
        right_share = total - left[0]
        error = (left[0] - (total - right_share)) + (right[0] - right_share)
        return total, (left[1] + right[1]) + error

    def subtotal(self, partials: Sequence[State], first_indices: Sequence[Value]) -> State:
        (block_sum,) = super().subtotal(partials, first_indices)
        return block_sum, block_sum.like(0)

    def result(self, total: State) -> Value:
        # Once the sum is infinite or NaN, its error means nothing.
        rounded, error = total
        return self.unpacked(self.builder.select(abs(error) < math.inf, rounded + error, rounded))


class Product(Reducer):
    def __init__(self, builder: ScopedBuilder, dtype: str, wide: str) -> None:
        super().__init__(builder, dtype)
        self.wide = wide

    def empty_total(self, lanes: int) -> State:
        return (self.builder.constant(1, self.wide, lanes),)

    def merge(self, left: State, right: State) -> State:
        return (left[0] * right[0],)

    def update(self, partial: State, term: Term) -> State:
        return (partial[0] * term.value.to(self.dtype).to(self.wide),)


class Extreme(Reducer):
    def __init__(self, builder: ScopedBuilder, dtype: str, largest: bool) -> None:
        super().__init__(builder, dtype)
        self.largest = largest

    def empty_total(self, lanes: int) -> State:
        lowest, highest = _limits(self.dtype)
        return (self.builder.constant(lowest if self.largest else highest, self.dtype, lanes),)

    def first_partial(self, term: Term) -> State:
        return (term.value,)

    def beats(self, challenger: Value, best: Value) -> Value:
        return challenger > best if self.largest else challenger < best

    def merge(self, left: State, right: State) -> State:
        best, challenger = left[0], right[0]
        if self.dtype == "bool":
            return (best | challenger if self.largest else best & challenger,)
        # In this form the first select is one instruction on x86, and it keeps a NaN in `best`.
        winner = self.builder.select(self.beats(challenger, best), challenger, best)
        if not winner.is_float:
            return (winner,)
        # +0 counts as above -0, so that the order of the terms does not matter.
        bits, other = winner.bits(), challenger.bits()
        magnitude = (1 << BITS[bits.dtype] - 1) - 1
        bits = bits & (other | magnitude) if self.largest else bits | (other & ~magnitude)
        winner = bits.as_float().to(self.dtype)
        return (self.builder.select(challenger.is_nan(), challenger, winner),)

    def collapse(self, total: State) -> State:
        """Floats are merged as integers in the same order, which takes one instruction a step."""
        (best,) = total
        if not best.is_float:
            return super().collapse(total)
        keys = _flip_negatives(best.bits())
        keys = self.builder.select(best.is_nan(), _limits(keys.dtype)[self.largest], keys)
        (key,) = Extreme(self.builder, keys.dtype, self.largest).collapse((keys,))
        return (_flip_negatives(key).as_float().to(self.dtype),)


class IndexOfExtreme(Reducer):
    """States are the best value and its index. The result is either of them."""

    def __init__(self, extreme: Extreme, yields_value: bool) -> None:
        super().__init__(extreme.builder, "int64")
        self.extreme = extreme
        self.yields_value = yields_value

    def empty_total(self, lanes: int) -> State:
        return (*self.extreme.empty_total(lanes), self.builder.constant(_NO_INDEX, "int64", lanes))

    def first_partial(self, term: Term) -> State:
        assert term.index is not None
        return term.value, term.index

    def update(self, partial: State, term: Term) -> State:
        return self.merge(partial, self.first_partial(term))

    def merge(self, left: State, right: State) -> State:
        earlier = right[1] < left[1]
        wins = self._beats(right[0], left[0]) | (earlier & ~self._beats(left[0], right[0]))
        return self._choose(wins, right, left)

    def collapse(self, total: State) -> State:
        if self.yields_value:
            return super().collapse(total)
        values, indices = total
        (best,) = self.extreme.collapse((values,))
        candidates = self.builder.select(self._beats(best, values), _NO_INDEX, indices)
        return best, *Extreme(self.builder, "int64", largest=False).collapse((candidates,))

    def result(self, total: State) -> Value:
        return total[0] if self.yields_value else total[1]

    def _beats(self, challenger: Value, best: Value) -> Value:
        """Strictly, and a NaN beats every number."""
        if not best.is_float:
            return self.extreme.beats(challenger, best)
        challenger, best = self.builder.unify(challenger, best)
        predicate = "ugt" if self.extreme.largest else "ult"
        ref = self.builder.assign(f"fcmp {predicate} {challenger.typed}, {best.ref}")
        return Value(self.builder, ref, "bool", best.lanes) & best.eq(best)

    def _choose(self, condition: Value, chosen: State, other: State) -> State:
        pairs = zip(chosen, other, strict=True)
        return tuple(self.builder.select(condition, new, old) for new, old in pairs)


class CountedIndexOfExtreme(IndexOfExtreme):
    """For an index that rises along the loop: the first best wins, and a 32-bit distance finds it.

    A lane that never wins keeps distance 0. If it is masked off, its index is past the end of the
    row, and loses every tie to the row's first element.
    """

    block = _COUNTED_BLOCK
    counts_steps = True

    def __init__(self, extreme: Extreme, yields_value: bool, index_stride: int) -> None:
        super().__init__(extreme, yields_value)
        self.index_stride = index_stride

    def empty_partial(self, lanes: int) -> State:
        return (*self.extreme.empty_total(lanes), self.builder.constant(0, "int32", lanes))

    def update(self, partial: State, term: Term) -> State:
        assert term.distance is not None
        wins = self._beats(term.value, partial[0])
        return self._choose(wins, (term.value, term.distance), partial)

    def subtotal(self, partials: Sequence[State], first_indices: Sequence[Value]) -> State:
        totals = [
            (best, first + distance.to("int64") * self.index_stride)
            for (best, distance), first in zip(partials, first_indices, strict=True)
        ]
        return tree(self.merge, totals)


def reducer_for(
    builder: ScopedBuilder, kind: str, dtype: str, *, short: bool, index_stride: int | None
) -> Reducer:
    """`dtype` is the result's, but the value's for the arg kinds.

    A `short` reduction has at most 64 terms. `index_stride` is along the loop's axis, if known.
    """
    if kind in ("max", "min"):
        return Extreme(builder, dtype, largest=kind == "max")
    if kind in ("argmax", "argmin", "first_max", "first_min"):
        extreme = Extreme(builder, dtype, largest=kind.endswith("max"))
        yields_value = kind.startswith("first")
        if index_stride is not None and index_stride > 0:
            return CountedIndexOfExtreme(extreme, yields_value, index_stride)
        return IndexOfExtreme(extreme, yields_value)
    narrow = _register_dtype(dtype)
    wide = "float64" if narrow == "float32" and not short else narrow
    if kind == "prod":
        return Product(builder, dtype, wide)
    if kind != "sum":
        raise ValueError(f"unknown reduction {kind!r}")
    if narrow not in FLOAT_TYPES:
        return Sum(builder, dtype, wide)
    compensated = narrow == "float64" and not short
    return (CompensatedSum if compensated else OrderedSum)(builder, dtype, wide, short)


def _flip_negatives(bits: Value) -> Value:
    """Turns a sign and a magnitude into a signed integer, and back."""
    width = BITS[bits.dtype] - 1
    return bits ^ (bits >> width & (1 << width) - 1)


def _register_dtype(dtype: str) -> str:
    return "float32" if dtype in HALF_TYPES else part_type(dtype)


def _limits(dtype: str) -> tuple[Number, Number]:
    if dtype in FLOAT_TYPES:
        return -math.inf, math.inf
    if dtype in ("bool", "uint8"):
        return 0, 1 if dtype == "bool" else 255
    return -(1 << BITS[dtype] - 1), (1 << BITS[dtype] - 1) - 1

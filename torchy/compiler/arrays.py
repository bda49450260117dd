"""Strided memory, loaded and stored in the way that suits its stride along the vector axis."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from torchy.compiler import registers
from torchy.compiler.points import ORIGIN, Point, Position, moved
from torchy.compiler.scopes import Int, ScopedBuilder
from torchy.compiler.vector import Value, every_second, memory_type

SHORT_STRIDES = range(2, 5)  # These take whole registers and shuffles, not an access per lane.
_LINE_BYTES = 64
_LANES_AHEAD = 32


def offset_terms(builder: ScopedBuilder, strides: Sequence[Int], point: Point) -> list[Int]:
    """Terms of the first lane's offset, ordered so that their partial sums leave the most loops."""
    terms = []
    constant = 0
    for stride, position in zip(strides, point, strict=True):
        for factor in (position.counter, position.offset):
            term = builder.multiply(stride, factor)
            if isinstance(term, int):
                constant += term
            else:
                terms.append(term)
    return [*sorted(terms, key=lambda term: builder.deepest([term]).depth), constant]


@dataclass(frozen=True)
class Array:
    builder: ScopedBuilder
    dtype: str
    base: str
    strides: tuple[Int, ...]
    vector: int
    channel_axis: int | None = None  # A baked axis that fills the gaps of a short stride.
    padded: bool = False  # The lanes beyond the end are ours too, so no access needs a mask.
    prefetch_bytes: int = 0  # How far ahead. With 0, only masked accesses prefetch.
    streams: bool = False  # Each step reads new elements.

    def address(self, point: Point) -> str:
        address = self.base
        for term in offset_terms(self.builder, self.strides, point):
            address = self._advance(address, term)
        return address

    def load(self, point: Point) -> Value:
        stride, position = self._along_vector(point)
        lanes = position.lanes
        if lanes == 1 or stride == 1:
            mask = registers.existing_lanes(self.builder, position)
            data = self._read(self.address(point), lanes, mask, position.offset)
        elif stride == -1:
            address, mask = self._reversed_access(point, position)
            data = self._reverse(self._read(address, lanes, mask), lanes)
        elif isinstance(stride, int) and stride in SHORT_STRIDES:
            data = self._load_short_stride(point, position, stride)
        elif position.remaining is None:
            data = registers.read_spaced(
                self.builder, self.address(point), self.dtype, stride, lanes
            )
        else:
            self._prefetch_lanes(point)
            data = registers.gather(self.builder, self.address(point), self.dtype, stride, position)
        return self.builder.from_memory(data, self.dtype, lanes)

    def load_from_pair(self, point: Point, *, second: bool) -> Value:
        """With a stride of 2, each lane reads its element and the next, and keeps one of them."""
        pairs = replace(self, strides=(*self.strides, 1), channel_axis=len(self.strides))
        return pairs.load((*point, Position(offset=int(second))))

    def shifted(self, elements: Value) -> "Array":
        """By a value of one lane."""
        return replace(self, base=self._advance(self.base, self.builder.only_lane(elements)))

    def gather(self, point: Point, offsets: Value) -> Value:
        if offsets.lanes == 1:
            return self.shifted(offsets).load(point)
        stride, position = self.strides[self.vector], point[self.vector]
        address = self.address(point)
        data = registers.gather(self.builder, address, self.dtype, stride, position, offsets)
        return self.builder.from_memory(data, self.dtype, position.lanes)

    def gather_from_pair(self, point: Point, offsets: Value, *, second: bool) -> Value:
        """Each lane fetches its 32-bit element and the next, and keeps one of them."""
        builder, position = self.builder, point[self.vector]
        address, stride, lanes = self.address(point), self.strides[self.vector], position.lanes
        pairs = registers.gather(builder, address, self.dtype, stride, position, offsets, "int64")
        vector = memory_type(self.dtype, 2 * lanes)
        both = builder.assign(f"bitcast {memory_type('int64', lanes)} {pairs} to {vector}")
        return every_second(builder.from_memory(both, self.dtype, 2 * lanes), int(second))

    def store(self, values: dict[Point, Value]) -> None:
        """Store a step's values, which cover every position of the baked axes."""
        for point, value in values.items():
            if self.channel_axis is None:
                self._store_one(point, value)
            elif point[self.channel_axis] == ORIGIN:
                stride, position = self._along_vector(point)
                channels = [
                    values[moved(point, self.channel_axis, Position(offset=channel))]
                    for channel in range(int(stride))
                ]
                self._store_interleaved(point, position, channels, int(stride))

    def _along_vector(self, point: Point) -> tuple[Int, Position]:
        stride, position = self.strides[self.vector], point[self.vector]
        if stride == 0:
            return 0, ORIGIN
        return stride, position._replace(remaining=None) if self.padded else position

    def _advance(self, address: str, elements: Int) -> str:
        return registers.advance(self.builder, address, self.dtype, elements)

    def _read(self, address: str, lanes: int, mask: Value | None, offset: int = 0) -> str:
        self._prefetch(address, lanes, mask, offset)
        return registers.read(self.builder, address, self.dtype, lanes, mask)

    def _write(
        self, address: str, lanes: int, mask: Value | None, data: str, offset: int = 0
    ) -> None:
        self._prefetch(address, lanes, mask, offset)
        registers.write(self.builder, address, self.dtype, lanes, mask, data)

    def _prefetch(self, address: str, lanes: int, mask: Value | None, offset: int) -> None:
        """AMD's hardware prefetchers do not follow masked accesses, which then stream 4x slower.

        The access is `offset` elements into its step, which asks for each cache line once.
        """
        size = registers.element_bytes(self.dtype)
        if offset * size % _LINE_BYTES or (mask is None and not self.prefetch_bytes):
            return
        distance = self.prefetch_bytes or registers.PREFETCH_BYTES
        start = -distance if self.strides[self.vector] == -1 else distance
        for line in range(start, start + lanes * size, _LINE_BYTES):
            registers.prefetch(self.builder, address, line)

    def _prefetch_lanes(self, point: Point) -> None:
        """For a gather at a stride. A lane's dense neighbours share its prefetch."""
        if not self.streams:
            return
        position = point[self.vector]
        pairs = zip(point, self.strides, strict=True)
        start = tuple(ORIGIN if stride == 1 else place for place, stride in pairs)
        ahead = moved(start, self.vector, position._replace(offset=position.offset + _LANES_AHEAD))
        stride = self.strides[self.vector]
        for place in registers.spaced(
            self.builder, self.address(ahead), self.dtype, stride, position.lanes
        ):
            registers.prefetch(self.builder, place, 0)

    def _shuffle(self, first: str, second: str, picks: Sequence[int]) -> str:
        return self.builder.shuffle(memory_type(self.dtype, len(picks)), first, second, picks)

    def _reverse(self, data: str, lanes: int) -> str:
        return self._shuffle(data, "poison", range(lanes - 1, -1, -1))

    def _reversed_access(self, point: Point, position: Position) -> tuple[str, Value | None]:
        lanes = position.lanes
        address = self._advance(self.address(point), 1 - lanes)
        mask = registers.existing_lanes(self.builder, position)
        if mask is None:
            return address, None
        ref = self.builder.shuffle(mask.type, mask.ref, "poison", range(lanes - 1, -1, -1))
        return address, Value(self.builder, ref, "bool", lanes)

    def _span_mask(self, position: Position, stride: int, gap: int, start: int) -> Value | None:
        """For the register at element `start` of a short stride, less `gap` elements at the end."""
        if position.remaining is None:
            return None
        builder = self.builder
        span = builder.subtract(builder.multiply(position.remaining, stride), gap)
        first = position.offset * stride + start
        return registers.lanes_below(builder, span, first, position.lanes)

    def _pick(self, sources: Sequence[str], picks: Sequence[tuple[int, int] | None]) -> str:
        """A register whose lanes are the (source, lane) pairs in `picks`."""
        lanes = len(picks)
        result = sources[0]
        places = [pick[1] if pick and pick[0] == 0 else -1 for pick in picks]
        for number in range(1, max(len(sources), 2)):
            for lane, pick in enumerate(picks):
                if pick and pick[0] == number:
                    places[lane] = lanes + pick[1]
            other = sources[number] if number < len(sources) else "poison"
            result = self._shuffle(result, other, places)
            places = [lane if place >= 0 else -1 for lane, place in enumerate(places)]
        return result

    def _load_short_stride(self, point: Point, position: Position, stride: int) -> str:
        lanes = position.lanes
        channel, gap = 0, stride - 1
        if self.channel_axis is not None:
            # Every channel asks for the same loads, which the builder writes once.
            channel, gap = point[self.channel_axis].offset, 0
            point = moved(point, self.channel_axis, ORIGIN)
        address = self.address(point)
        starts = [number * lanes for number in range(stride)]
        if position.remaining is None:
            starts[-1] -= gap  # The gap after the last element may not be ours to read.
        sources = [
            self._read(
                self._advance(address, start), lanes, self._span_mask(position, stride, gap, start)
            )
            for start in starts
        ]
        elements = range(channel, lanes * stride, stride)
        return self._pick(sources, [(k // lanes, k - starts[k // lanes]) for k in elements])

    def _to_memory(self, value: Value, lanes: int) -> str:
        return self.builder.to_memory(self.builder.broadcast(value, lanes))

    def _store_one(self, point: Point, value: Value) -> None:
        builder = self.builder
        stride, position = self._along_vector(point)
        lanes = position.lanes
        data = self._to_memory(value, lanes)
        if lanes == 1 or stride == 1:
            mask = registers.existing_lanes(builder, position)
            self._write(self.address(point), lanes, mask, data, position.offset)
        elif stride == -1:
            address, mask = self._reversed_access(point, position)
            self._write(address, lanes, mask, self._reverse(data, lanes))
        elif stride in SHORT_STRIDES and builder.target.has_mask_registers:
            self._store_interleaved(point, position, [value], int(stride))
        elif position.remaining is None:
            registers.write_spaced(builder, self.address(point), self.dtype, stride, lanes, data)
        else:
            registers.scatter(builder, self.address(point), self.dtype, stride, position, data)

    def _store_interleaved(
        self, point: Point, position: Position, channels: list[Value], stride: int
    ) -> None:
        """With fewer channels than the stride, the gaps are left untouched."""
        builder, lanes = self.builder, position.lanes
        sources = [self._to_memory(value, lanes) for value in channels]
        address = self.address(point)
        for start in range(0, lanes * stride, lanes):
            picks = [
                (element % stride, element // stride) if element % stride < len(sources) else None
                for element in range(start, start + lanes)
            ]
            mask = self._span_mask(position, stride, 0, start)
            if None in picks:
                ours = registers.constant_mask(builder, [pick is not None for pick in picks])
                mask = ours if mask is None else mask & ours
            data = self._pick(sources, picks)
            self._write(self._advance(address, start), lanes, mask, data)

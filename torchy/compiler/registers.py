"""Moving one register's worth of lanes to or from memory, all of them or under a mask."""

from torchy.compiler.points import Position
from torchy.compiler.scopes import Int, ScopedBuilder
from torchy.compiler.vector import BITS, Value, memory_type

PREFETCH_BYTES = 1024
_WORD_BITS = 64
_SUFFIXES = {"float32": "f32", "float64": "f64"}


def element_bytes(dtype: str) -> int:
    return BITS[dtype] // 8


def advance(builder: ScopedBuilder, address: str, dtype: str, elements: Int) -> str:
    if elements == 0:
        return address
    return builder.assign(f"getelementptr i{BITS[dtype]}, ptr {address}, i64 {elements}")


def lane_numbers(builder: ScopedBuilder, dtype: str, lanes: int) -> Value:
    numbers = ", ".join(f"i{BITS[dtype]} {lane}" for lane in range(lanes))
    return Value(builder, f"<{numbers}>", dtype, lanes)


def existing_lanes(builder: ScopedBuilder, position: Position, width: int = 1) -> Value | None:
    """The mask of a position, with `width` lanes for each of its own. None if they all exist."""
    if position.remaining is None:
        return None
    count = builder.multiply(position.remaining, width)
    return lanes_below(builder, count, position.offset * width, position.lanes * width)


def lanes_below(builder: ScopedBuilder, count: Int, first: int, lanes: int) -> Value:
    """Which of the `lanes` numbers from `first` are below `count`, which is not negative."""
    if not builder.target.has_mask_registers:
        limit = builder.uniform(builder.minimum(count, first + lanes)).to("int32")
        return lane_numbers(builder, "int32", lanes) < limit - first
    # Integer instructions make the mask, which leaves the vector units to the kernel's own work.
    # Neighbouring registers share one word of it.
    shift = first % _WORD_BITS
    if first > shift:
        count = builder.maximum(builder.subtract(count, first - shift), 0)
    count = builder.minimum(count, _WORD_BITS)
    builder.declarations.add("declare i64 @llvm.x86.bmi.bzhi.64(i64, i64)")
    bits = builder.assign(f"call i64 @llvm.x86.bmi.bzhi.64(i64 -1, i64 {count})")
    if shift:
        bits = builder.assign(f"lshr i64 {bits}, {shift}")
    if lanes < _WORD_BITS:
        bits = builder.assign(f"trunc i64 {bits} to i{lanes}")
    mask = builder.assign(f"bitcast i{lanes} {bits} to <{lanes} x i1>")
    return Value(builder, mask, "bool", lanes)


def constant_mask(builder: ScopedBuilder, flags: list[bool]) -> Value:
    lanes = ", ".join(f"i1 {int(flag)}" for flag in flags)
    return Value(builder, f"<{lanes}>", "bool", len(flags))


def read(builder: ScopedBuilder, address: str, dtype: str, lanes: int, mask: Value | None) -> str:
    """Lanes that are masked off read as zero."""
    vector = memory_type(dtype, lanes)
    if mask is None:
        return builder.assign(f"load {vector}, ptr {address}, align 1")
    callee = f"{vector} @llvm.masked.load.{_suffix(dtype, lanes)}.p0"
    builder.declarations.add(f"declare {callee}(ptr, {mask.type}, {vector})")
    operands = f"ptr align 1 {address}, {mask.typed}, {vector} zeroinitializer"
    return builder.assign(f"call {callee}({operands})")


def write(
    builder: ScopedBuilder, address: str, dtype: str, lanes: int, mask: Value | None, data: str
) -> None:
    vector = memory_type(dtype, lanes)
    if mask is None:
        builder.effect(f"store {vector} {data}, ptr {address}, align 1")
        return
    callee = f"void @llvm.masked.store.{_suffix(dtype, lanes)}.p0"
    builder.declarations.add(f"declare {callee}({vector}, ptr, {mask.type})")
    builder.effect(f"call {callee}({vector} {data}, ptr align 1 {address}, {mask.typed})")


def transpose(builder: ScopedBuilder, dtype: str, lanes: int, rows: list[str]) -> list[str]:
    """Each square, of as many lanes as there are rows.

    It swaps the off-diagonal blocks, then those within each block, down to single elements.
    """
    vector = memory_type(dtype, lanes)
    size = len(rows) // 2
    while size:
        upper = [lanes + lane - size if lane & size else lane for lane in range(lanes)]
        lower = [lanes + lane if lane & size else lane + size for lane in range(lanes)]
        rows = [
            builder.shuffle(
                vector, rows[row & ~size], rows[row | size], lower if row & size else upper
            )
            for row in range(len(rows))
        ]
        size //= 2
    return rows


def prefetch(builder: ScopedBuilder, address: str, distance: int) -> None:
    """A hint about the address `distance` bytes on, which need not exist."""
    ahead = advance(builder, address, "uint8", distance)
    builder.declarations.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
    builder.hint(f"call void @llvm.prefetch.p0(ptr {ahead}, i32 0, i32 3, i32 1)")


def spaced(builder: ScopedBuilder, address: str, dtype: str, stride: Int, lanes: int) -> list[str]:
    addresses = [address]
    while len(addresses) < lanes:
        addresses.append(advance(builder, addresses[-1], dtype, stride))
    return addresses


def join(builder: ScopedBuilder, dtype: str, pieces: list[str], lanes: int) -> str:
    """One register from pieces of so many lanes."""
    while len(pieces) > 1:
        pairs = zip(pieces[::2], pieces[1::2], strict=True)
        pieces = [
            builder.shuffle(memory_type(dtype, lanes), *two, range(2 * lanes)) for two in pairs
        ]
        lanes *= 2
    return pieces[0]


def read_spaced(
    builder: ScopedBuilder, address: str, dtype: str, stride: Int, count: int, width: int = 1
) -> str:
    """Evenly spaced pieces, a load for each. AMD's prefetchers would not follow a gather."""
    places = spaced(builder, address, dtype, stride, count)
    return join(builder, dtype, [read(builder, at, dtype, width, None) for at in places], width)


def write_spaced(
    builder: ScopedBuilder, address: str, dtype: str, stride: Int, lanes: int, data: str
) -> None:
    for lane, place in enumerate(spaced(builder, address, dtype, stride, lanes)):
        element = builder.shuffle(memory_type(dtype, lanes), data, "poison", [lane])
        write(builder, place, dtype, 1, None, element)


def gather(
    builder: ScopedBuilder,
    address: str,
    dtype: str,
    stride: Int,
    position: Position,
    shifts: Value | None = None,
    read_as: str | None = None,
) -> str:
    lanes = position.lanes
    vector = memory_type(read_as or dtype, lanes)
    addresses, mask = _lane_addresses(builder, address, dtype, stride, position, shifts)
    callee = f"{vector} @llvm.masked.gather.{_suffix(read_as or dtype, lanes)}.v{lanes}p0"
    builder.declarations.add(f"declare {callee}(<{lanes} x ptr>, {mask.type}, {vector})")
    operands = f"<{lanes} x ptr> align 1 {addresses}, {mask.typed}, {vector} zeroinitializer"
    return builder.assign(f"call {callee}({operands})")


def scatter(
    builder: ScopedBuilder, address: str, dtype: str, stride: Int, position: Position, data: str
) -> None:
    lanes = position.lanes
    vector = memory_type(dtype, lanes)
    addresses, mask = _lane_addresses(builder, address, dtype, stride, position)
    callee = f"void @llvm.masked.scatter.{_suffix(dtype, lanes)}.v{lanes}p0"
    builder.declarations.add(f"declare {callee}({vector}, <{lanes} x ptr>, {mask.type})")
    operands = f"{vector} {data}, <{lanes} x ptr> align 1 {addresses}, {mask.typed}"
    builder.effect(f"call {callee}({operands})")


def _lane_addresses(
    builder: ScopedBuilder,
    address: str,
    dtype: str,
    stride: Int,
    position: Position,
    shifts: Value | None = None,
) -> tuple[str, Value]:
    lanes = position.lanes
    offsets = lane_numbers(builder, "int64", lanes) * builder.uniform(stride)
    if shifts is not None:
        offsets += shifts
    addresses = builder.assign(f"getelementptr i{BITS[dtype]}, ptr {address}, {offsets.typed}")
    mask = existing_lanes(builder, position)
    return addresses, builder.constant(True, "bool", lanes) if mask is None else mask


def _suffix(dtype: str, lanes: int) -> str:
    return f"v{lanes}{_SUFFIXES.get(dtype, f'i{BITS[dtype]}')}"

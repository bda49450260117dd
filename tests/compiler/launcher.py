"""Calls kernels through ctypes as the runtime does (docs/kernels.md), on guarded memory."""

import ctypes
import json
import math
import mmap
import platform
import struct

import emulator
import pytest
import torch

from torchy.compiler import load_kernel, targets
from torchy.compiler.description import Description

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_char_p)

emulated = False

ELEMENT_BYTES = {
    "bool": 1,
    "uint8": 1,
    "int8": 1,
    "int16": 2,
    "int32": 4,
    "int64": 8,
    "float16": 2,
    "bfloat16": 2,
    "float32": 4,
    "float64": 8,
}


class GuardedMemory:
    """Bytes that touch an inaccessible page at one end. `gap` moves them off it, to misalign."""

    def __init__(self, nbytes, at_end=True, gap=0):
        page = mmap.PAGESIZE
        usable = _round_up(nbytes + gap, page)
        self._map = mmap.mmap(-1, usable + 2 * page)
        self._map.write(b"\xa5" * len(self._map))
        first = ctypes.addressof(ctypes.c_char.from_buffer(self._map))
        for guard in (first, first + page + usable):
            assert _libc.mprotect(guard, page, 0) == 0
        self._start = page + (usable - nbytes - gap if at_end else gap)
        self._stop = self._start + nbytes
        self.address = first + self._start

    def read(self):
        return self._map[self._start : self._stop]

    def write(self, data):
        self._map[self._start : self._stop] = data

    def surroundings_are_intact(self):
        page = mmap.PAGESIZE
        return not (self._map[page : self._start] + self._map[self._stop : -page]).strip(b"\xa5")


def require_target(name, monkeypatch):
    """Compile for this target in the current test, or skip it if the host cannot run that."""
    if name == "neon":
        if platform.machine() != "x86_64":
            return
        if missing := emulator.missing_programs():
            pytest.skip(f"NEON kernels need {', '.join(missing)}")
        monkeypatch.setitem(globals(), "emulated", True)
        return
    monkeypatch.setenv("TORCHY_TARGET", name)
    try:
        targets.runnable()
    except targets.UnsupportedHostError as error:
        pytest.skip(str(error))


def describe(
    axes,
    vector,
    buffers,
    code,
    scalars=(),
    wide=False,
    tile=None,
    split=False,
    short=False,
    paired=False,
):
    return {
        "axes": axes,
        "vector": vector,
        "wide": wide,
        "tile": tile,
        "split": split,
        "short": short,
        "paired": paired,
        "buffers": buffers,
        "scalars": list(scalars),
        "code": code,
    }


def pack(extents, operands, scalars=(), header=(0, 0, 0, 0)):
    """The words of a call. An operand is its base and its strides."""
    words = [*header, *extents]
    for base, strides in operands:
        words += [base, *strides]
    packed = struct.pack(f"{len(words)}q", *words)
    return packed + b"".join(struct.pack("d" if type(x) is float else "q", x) for x in scalars)


def function(description):
    """It takes the packed words and the size of the scratch, which only the emulator needs."""
    if emulated:
        return emulator.function(json.dumps(description))
    kernel = _KERNEL(load_kernel(json.dumps(description)))
    return lambda words, scratch_bytes=0: kernel(words)


def launch(description, extents, operands, scalars=(), split_axis=None, parts=1):
    """Run a kernel with exactly the scratch that it is promised."""
    kernel = function(description)
    padded = list(extents)
    padded[description["vector"]] = _round_up(padded[description["vector"]], 64)

    def positions(role):
        return math.prod(
            n for n, axis in zip(padded, description["axes"], strict=True) if axis[0] == role
        )

    if not description["split"]:
        nbytes = 32 * positions("inner") if _may_keep_values(description) else 0
        scratch = GuardedMemory(nbytes)
        kernel(pack(extents, operands, scalars, (scratch.address, 0, 0, 0)), nbytes)
        return

    totals = [item[2] for item in description["code"] if item[0] == "reduce" and item[5] is None]
    total_bytes = sum(32 if dtype.startswith("complex") else 16 for dtype in totals)
    part_bytes = _round_up(total_bytes * positions("outer"), 64)
    parts = min(parts, extents[split_axis])
    scratch = GuardedMemory(part_bytes * parts)
    for part in range(parts):
        start, stop = (extents[split_axis] * k // parts for k in (part, part + 1))
        narrowed = [*extents[:split_axis], stop - start, *extents[split_axis + 1 :]]
        moved = _moved(description, operands, split_axis, start)
        header = (scratch.address + part * part_bytes, 0, parts, part_bytes)
        kernel(pack(narrowed, moved, scalars, header), part_bytes)
    header = (scratch.address, 1, parts, part_bytes)
    kernel(pack(extents, operands, scalars, header), parts * part_bytes)


def _may_keep_values(description):
    parsed = Description(json.dumps(description))
    return parsed.row_mode and any(
        item.level > 1 or (item.level and set(item.axes) & set(parsed.inner))
        for item in parsed.code
    )


def _moved(description, operands, axis, start):
    indices = {item[1] for item in description["code"] if item[0] == "index"}
    moved = []
    for slot, (base, strides) in enumerate(operands):
        unit = 1 if slot in indices else getattr(torch, description["buffers"][slot][0]).itemsize
        moved.append((base + start * strides[axis] * unit, strides))
    return moved


def _round_up(number, multiple):
    return -(-number // multiple) * multiple

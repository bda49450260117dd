"""Turns reads and writes of windows on flat memory into functional ops on whole tensors."""

import math
from typing import NamedTuple

import torch

from torchy.inspection.builder import Builder, Term, aten
from torchy.inspection.windows import (
    SEQUENCE,
    Cut,
    Window,
    count_rows_filled,
    find_slicing,
    frame_for,
    inverse,
)


class _Write(NamedTuple):
    window: Window
    term: Term
    base: int | None


class Memory:
    """The contents of every value. A partial write is scattered only if the rest is read."""

    def __init__(self, builder: Builder, nbytes: dict[int, int]) -> None:
        self._builder = builder
        self._nbytes = nbytes
        self._writes: dict[int, _Write] = {}
        self._terms: dict[Window, Term] = {}
        # All of a value: flattening the term lists its elements in memory order.
        self._wholes: dict[int, Term] = {}

    def write(self, window: Window, term: Term, base: int | None = None) -> None:
        """Define `window.value` as `term` inside the window, and as `base` outside it."""
        self._terms[window] = term
        self._writes[window.value] = _Write(window, term, base)
        if window.numel and window.covers(self._nbytes[window.value]):
            self._wholes[window.value] = self._to_memory_order(window, term)

    def read(self, window: Window) -> Term:
        if window not in self._terms:
            self._terms[window] = self._read(window)
        return self._terms[window]

    def _read(self, window: Window) -> Term:
        builder = self._builder
        if not window.numel:
            return builder.full(window.sizes, 0, window.dtype)
        if window.value == SEQUENCE:
            return builder.expand(self._sequence(window), window.sizes)
        term = builder.reinterpret(self._whole(window), window.dtype)
        if slicing := find_slicing(window, term.shape):
            term = builder.reshape(term, slicing.frame)
            for cut in slicing.cuts:
                term = builder.cut(term, cut)
        else:
            sizes, strides, offset = _strided_arguments(window)
            flat = builder.flat_copy(term)
            term = builder.derive(aten.as_strided.default, flat, sizes, sizes, strides, offset)
        term = builder.reshape(term, window.memory_sizes)
        term = builder.permute(term, inverse(window.memory_order))
        return builder.expand(builder.flip(term, window.flipped_dims), window.sizes)

    def _sequence(self, window: Window) -> Term:
        builder = self._builder
        total = None
        for dim, (size, stride) in enumerate(zip(window.sizes, window.strides, strict=True)):
            if not stride:
                continue
            start = window.offset if total is None else 0
            node = builder.call(aten.arange.start_step, start, start + size * stride, stride)
            shape = (size,) + (1,) * (len(window.sizes) - dim - 1)
            line = builder.reshape(Term(node, (size,), torch.int64), shape)
            if total is None:
                total = line
            else:
                shape = tuple(torch.broadcast_shapes(total.shape, shape))
                total = builder.derive(aten.add.Tensor, total, shape, line.node)
        return total or builder.full(window.sizes, window.offset, torch.int64)

    def _whole(self, reader: Window) -> Term:
        writes = []
        value: int | None = reader.value
        while value in self._writes and value not in self._wholes:
            writes.append(self._writes[value])
            value = writes[-1].base
        writes.reverse()
        if value in self._wholes:
            whole = self._wholes[value]
        else:
            # Nothing was there before these writes.
            numel = math.ceil(self._nbytes[reader.value] / reader.dtype.itemsize)
            if joined := self._concatenate(writes, reader.dtype, numel):
                self._wholes[reader.value] = joined
                return joined
            first = writes[0].window if writes else reader
            whole = self._builder.full(frame_for(first.runs, numel), 0, reader.dtype)
        for write in writes:
            whole = self._wholes[write.window.value] = self._scatter(whole, write)
        return whole

    def _concatenate(self, writes: list[_Write], dtype: torch.dtype, numel: int) -> Term | None:
        """One cat, if the writes are adjacent slices of one dimension that fill the value."""
        writes = sorted(writes, key=lambda write: write.window.lowest_offset)
        if len(writes) < 2 or any(write.window.dtype != dtype for write in writes):
            return None
        windows = [write.window for write in writes]
        rows = count_rows_filled(windows, numel)
        if rows is None:
            return None
        builder = self._builder
        parts = [self._to_memory_order(write.window, write.term) for write in writes]
        first = parts[0].shape
        for dim in range(len(first)):
            others = {(len(part.shape), part.shape[:dim], part.shape[dim + 1 :]) for part in parts}
            if len(others) == 1 and math.prod(first[:dim]) == rows:
                return builder.cat(parts, dim)
        blocks = [builder.reshape(part, (rows, math.prod(part.shape) // rows)) for part in parts]
        return builder.cat(blocks, 1)

    def _scatter(self, whole: Term, write: _Write) -> Term:
        builder, window = self._builder, write.window
        if not window.numel:
            return whole
        whole = builder.reinterpret(whole, window.dtype)
        part = self._to_memory_order(window, write.term)
        if slicing := find_slicing(window, whole.shape):
            updated = builder.scatter(builder.reshape(whole, slicing.frame), slicing.cuts, part)
        else:
            sizes, strides, offset = _strided_arguments(window)
            flat = builder.flat_copy(whole)
            arguments = builder.reshape(part, tuple(sizes)).node, sizes, strides, offset
            updated = builder.derive(aten.as_strided_scatter.default, flat, flat.shape, *arguments)
        return builder.reshape(updated, whole.shape)

    def _to_memory_order(self, window: Window, term: Term) -> Term:
        for dim, size in enumerate(window.unexpanded_sizes):
            if size != window.sizes[dim]:
                term = self._builder.cut(term, Cut(dim, 0, 1, 1))
        term = self._builder.flip(term, window.flipped_dims)
        return self._builder.permute(term, window.memory_order)


def _strided_arguments(window: Window) -> tuple[list[int], list[int], int]:
    sizes = [run.size for run in window.runs]
    return sizes, [run.stride for run in window.runs], window.lowest_offset

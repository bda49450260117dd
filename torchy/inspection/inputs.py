"""Recovers the shape and dtype of a graph's inputs from the windows that are taken of them."""

from dataclasses import replace

import torch

from torchy import _C
from torchy.inspection.windows import (
    SEQUENCE,
    Run,
    Shape,
    Window,
    find_slicing,
    frame_for,
    windows_in,
)


def external_values(graph: "_C.Graph") -> dict[int, Window]:
    """The values that no op produces, in order of first use, each with a window on all of it."""
    produced = {SEQUENCE}
    uses: dict[int, list[Window]] = {}
    # An in-place op shows the shape of its result, and so that of the value that it overwrites.
    origins: dict[int, int] = {}

    def note(window: Window) -> None:
        origin = origins.get(window.value, window.value)
        if origin not in produced and window.numel:
            uses.setdefault(origin, []).append(replace(window, value=origin))

    for node in graph["nodes"]:
        for window in windows_in(node["args"]):
            note(window)
        for window in windows_in(node["outputs"]):
            if node["base"] is not None:
                origins[window.value] = origins.get(node["base"], node["base"])
                note(window)
            produced.add(window.value)
    for window in windows_in(graph["results"]):
        note(window)
    return {value: _whole(windows, graph["nbytes"][value]) for value, windows in uses.items()}


def _whole(windows: list[Window], nbytes: int) -> Window:
    value, dtype = windows[0].value, windows[0].dtype
    covering = [window for window in windows if window.covers(nbytes)]
    plain = [window for window in covering if window.is_contiguous or _is_channels_last(window)]
    squeezed = {tuple(size for size in window.sizes if size != 1) for window in plain}
    if len(squeezed) == 1 and len(set(plain)) > 1 and all(window.is_contiguous for window in plain):
        return Window.contiguous(value, plain[0].dtype, squeezed.pop())  # x[:, None] - x[None]
    if plain:
        return plain[0]
    if covering:
        # A transposed or expanded window is taken to be a view of a contiguous tensor.
        window = covering[0]
        kept = [dim for dim in window.memory_order if window.strides[dim] or window.sizes[dim] == 1]
        return Window.contiguous(value, window.dtype, tuple(window.sizes[dim] for dim in kept))
    if nbytes % dtype.itemsize:
        return Window.contiguous(value, torch.uint8, (nbytes,))
    return Window.contiguous(value, dtype, _sliced_shape(windows, nbytes // dtype.itemsize))


def _sliced_shape(windows: list[Window], numel: int) -> Shape:
    """The shape of a tensor of which only slices are used."""

    def fit(shape: Shape) -> tuple[int, int]:
        slicings = [find_slicing(window, shape) for window in windows]
        return sum(slicing.frame == shape for slicing in slicings if slicing), len(shape)

    return max(dict.fromkeys(_shape_around(window.runs, numel) for window in windows), key=fit)


def _shape_around(runs: list[Run], numel: int) -> Shape:
    frame = frame_for(runs, numel)
    # Taking every n-th element looks just like taking a column of n. Columns are commoner.
    if runs and runs[-1].stride > 1 and frame[-1] == runs[-1].size * runs[-1].stride:
        return (*frame[:-1], runs[-1].size, runs[-1].stride)
    return frame


def _is_channels_last(window: Window) -> bool:
    rank = len(window.sizes)
    if rank not in (4, 5) or window.flipped_dims or window.unexpanded_sizes != window.sizes:
        return False
    strides = [window.strides[dim] for dim in (0, *range(2, rank), 1) if window.strides[dim]]
    return strides == sorted(strides, reverse=True)

"""Turning results into plain data, and finding the first difference between two of them."""

from dataclasses import dataclass

import numpy as np
import torch

TOLERANCE = {"float64": 1e-10, "complex128": 1e-10, "float16": 2e-3, "bfloat16": 1.6e-2}
FLOAT32_TOLERANCE = 2e-5


@dataclass
class Array:
    """A tensor's or array's values, detached from torch."""

    dtype: str
    values: np.ndarray
    strides: tuple[int, ...] = ()


def observe(value):
    if isinstance(value, torch.Tensor):
        plain = value.detach().resolve_conj().resolve_neg()
        plain = plain.float() if plain.dtype == torch.bfloat16 else plain
        return Array(str(value.dtype).removeprefix("torch."), plain.numpy().copy(), value.stride())
    if isinstance(value, np.ndarray | np.generic):
        return Array(str(value.dtype), np.array(value))
    if isinstance(value, float):
        return Array("float", np.array(value))
    if isinstance(value, dict):
        return [[key, observe(item)] for key, item in value.items()]
    if isinstance(value, tuple | list):
        return [observe(item) for item in value]
    return value


def difference(want, got, *, exact, tolerance=None, where="result"):
    """Describes the first difference between two observations, or returns None."""
    if type(want) is not type(got):
        return f"{where}: {got!r:.200} instead of {want!r:.200}"
    if isinstance(want, Array):
        fault = _array_difference(want, got, exact, tolerance)
        return fault and f"{where}: {fault}"
    if not isinstance(want, list):
        return None if want == got else f"{where}: {got!r:.200} instead of {want!r:.200}"
    if len(want) != len(got):
        return f"{where}: {len(got)} items instead of {len(want)}"
    for index, pair in enumerate(zip(want, got, strict=True)):
        if fault := difference(*pair, exact=exact, tolerance=tolerance, where=f"{where}[{index}]"):
            return fault
    return None


def same_bits(want, got):
    """Elementwise equality that tells the zeros apart, and takes every NaN for the same."""
    if want.dtype.kind == "c":
        return same_bits(want.real, got.real) & same_bits(want.imag, got.imag)
    if want.dtype.kind != "f":
        return want == got
    equal = (want == got) & (np.signbit(want) == np.signbit(got))
    return equal | (np.isnan(want) & np.isnan(got))


def first_failure(want, got, passed):
    if np.all(passed):
        return None
    first = int(np.argmin(passed))
    wrong = passed.size - np.count_nonzero(passed)
    return (
        f"element {first} is {got.flat[first]!r} instead of {want.flat[first]!r}"
        f" ({wrong} of {passed.size} differ)"
    )


def _array_difference(want, got, exact, tolerance):
    wanted_layout = (want.dtype, want.values.shape, want.strides)
    layout = (got.dtype, got.values.shape, got.strides)
    if layout != wanted_layout:
        return f"{layout} instead of {wanted_layout}"
    if exact or want.values.dtype.kind not in "fc":
        return first_failure(want.values, got.values, same_bits(want.values, got.values))
    relative = tolerance or TOLERANCE.get(want.dtype, FLOAT32_TOLERANCE)
    absolute = tolerance or min(relative, FLOAT32_TOLERANCE)
    close = np.isclose(got.values, want.values, rtol=relative, atol=absolute, equal_nan=True)
    return first_failure(want.values, got.values, close)

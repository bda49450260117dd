"""Every entry of the op table against eager: values, layout and where it is dispatched."""

import itertools
import math

import launcher
import pytest
import torch
from pointwise_kernels import assert_all, run, same_bits
from pointwise_samples import (
    CATEGORIES,
    accepted_calls,
    eager,
    eager_scalar_loop,
    operand,
    supported_dtypes,
)

from torchy.compiler.ops import POINTWISE

ALL_DTYPES = [dtype for dtypes in CATEGORIES.values() for dtype in dtypes]
INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
every_op = pytest.mark.parametrize("name", POINTWISE)


def close(name, call, got, want):
    """Loosely: test_math_accuracy.py holds the bounds. Zeros and non-finite values must match."""
    info = torch.finfo(want.dtype)
    tolerance = info.eps * (1 if want.itemsize == 2 else 8)
    # Eager's formulas for these cancel, so their error is relative to the operands.
    if name in ("gelu_backward", "mish_backward", "silu_backward", "elu_backward"):
        floor = 8 * tolerance * call["grad_output"].double().abs() + info.tiny
        near = (got.double() - want.double()).abs() <= floor + tolerance * want.abs()
        return near | (floor.isinf() & got.isinf())
    cancels = name in ("erf", "gelu", "logaddexp", "logaddexp2", "sinc")
    floor = tolerance if cancels else info.tiny
    near = torch.isclose(got.double(), want.double(), rtol=tolerance, atol=floor)
    return near & ((got != 0) | (want != 0))


def agree(name, call, got, want):
    if name in ("fmax", "fmin"):  # C leaves open which of two zeros they return.
        return same_bits(got, want) | (got == want)
    entry, is_wide = POINTWISE[name], want.element_size() >= 4
    if entry.exact or (entry.exact_if_wide and is_wide) or not want.is_floating_point():
        return same_bits(got, want)
    return same_bits(got, want) | close(name, call, got, want)


@every_op
def test_values_equal_eager(name):
    for dtype in supported_dtypes(name):
        for call, want, compute in accepted_calls(name, dtype):
            got = run(name, call, want.dtype, compute)
            good = agree(name, call, got, want)
            # Eager's two loops disagree on these: at an overflowing quotient, and at huge x.
            if name.startswith(("fmod", "remainder", "gelu")):
                good |= agree(name, call, got, eager_scalar_loop(name, call))
            assert_all(good, call, got, want)


@pytest.mark.parametrize("dtype", CATEGORIES["h"] + [torch.float32], ids=str)
@pytest.mark.parametrize("name", ["add.Tensor", "sub.Tensor", "mul.Tensor", "div.Tensor"])
def test_single_numbers_are_rounded_where_eager_rounds_them(name, dtype):
    x = operand(dtype, 0)
    extra = {"alpha": 1} if POINTWISE[name].baked else {}
    for number in (0.3, 70001, torch.tensor(0.3), torch.tensor(1001.3, dtype=torch.float64)):
        for first, second in ((x, number), (number, x)):
            call = {"self": first, "other": second, **extra}
            got, want = run(name, call, dtype), eager(name, call)
            assert_all(same_bits(got, want), call, got, want)


@pytest.mark.parametrize("name", ["add.Tensor", "mul.Tensor", "lt.Tensor", "logical_and"])
def test_mixed_dtypes_promote_as_in_eager(name):
    dtypes = [torch.bool, torch.uint8, torch.int64, torch.float16, torch.bfloat16, torch.float64]
    extra = {"alpha": 1} if POINTWISE[name].baked else {}
    for first, second in itertools.permutations(dtypes, 2):
        call = {"self": operand(first, 0), "other": operand(second, 1), **extra}
        want = eager(name, call)
        got = run(name, call, want.dtype, torch.promote_types(first, second))
        assert_all(same_bits(got, want), call, got, want)


def test_a_divisor_may_wrap_to_minus_one():
    call = {"self": operand(torch.int8, 0), "other": 255}
    for name in ("floor_divide", "remainder.Tensor"):
        got, want = run(name, call, torch.int8), eager(name, call)
        assert_all(same_bits(got, want), call, got, want)


@pytest.mark.parametrize("period", [1, 100, -100, 2**63 - 1, -(2**63)])
def test_whole_vectors_within_a_period_and_beyond(period):
    near = torch.arange(-333, 333)
    call = {"self": torch.cat([near, near + (2**63 - 1)]), "other": period}
    got, want = run("remainder.Tensor", call, torch.int64), eager("remainder.Tensor", call)
    assert_all(same_bits(got, want), call, got, want)


@pytest.mark.parametrize("source", [torch.float32, torch.float64], ids=str)
def test_whole_vectors_that_fit_int32_and_beyond(source):
    steps = torch.arange(-333, 333, dtype=torch.float64)
    x = torch.cat([steps / 7, 2**31 + steps / 2, steps * 64 - 2**31, steps * 2**40]).to(source)
    call = {"self": x.long(), "src": x, "non_blocking": False}
    assert torch.equal(run("copy", call, torch.int64), x.long())


def test_in_place_result_is_rounded_from_the_compute_dtype():
    call = {"self": operand(torch.float16, 0), "other": operand(torch.float64, 1)}
    got = run("mul.Tensor", call, torch.float16, torch.float64)
    want = call["self"].clone().mul_(call["other"])
    assert_all(same_bits(got, want), call, got, want)


@pytest.mark.parametrize("source", ALL_DTYPES, ids=str)
def test_casts_equal_eager(source):
    x = operand(source, 0)
    for dtype in ALL_DTYPES:
        want = x.to(dtype)
        call = {"self": want, "src": x, "non_blocking": False}
        got = run("copy", call, dtype)
        good = same_bits(got, want)
        if launcher.emulated and source.is_floating_point and dtype in INTEGERS:
            # Out of range, Arm saturates, and this eager is x86's.
            good |= ~(x.double().abs() < 2.0 ** (63 if dtype == torch.int64 else 31))
        assert_all(good, call, got, want)


@pytest.mark.parametrize("dtype", CATEGORIES["h"], ids=str)
def test_rounding_to_half_types_at_every_tie(dtype):
    halves = torch.arange(-(2**15), 2**15).short().view(dtype).float()
    ties = halves + (halves.roll(-1) - halves) / 2
    x = torch.cat([ties.nextafter(torch.tensor(end)) for end in (-math.inf, math.inf)] + [ties])
    call = {"self": x, "src": x, "non_blocking": False}
    got, want = run("copy", call, dtype), x.to(dtype)
    assert_all(same_bits(got, want), call, got, want)


def layouts(dtype):
    def ones(*sizes):
        return torch.ones(sizes, dtype=dtype)

    return [
        ones(2, 3, 4),
        ones(4, 3, 2).permute(2, 1, 0),
        ones(3, 4, 4).permute(2, 0, 1)[::2],
        ones(4, 1, 2).permute(2, 1, 0).expand(2, 3, 4),
    ]


def promised_strides(entry, call, names):
    tensors = [call[key] for key in entry.order or names]
    tensors = [torch.ones(64).as_strided(x.shape, x.stride()) for x in tensors]
    if entry.layout == "contiguous":
        return torch.empty(tensors[0].shape).stride()
    if entry.layout == "preserve":
        return torch.empty_like(tensors[0]).stride()
    return [torch.neg, torch.mul, torch.addcmul][len(tensors) - 1](*tensors).stride()


# The runtime uses "copy" only for results whose strides it already knows.
@pytest.mark.parametrize("name", [name for name in POINTWISE if name != "copy"])
def test_layout_is_eagers(name):
    call, _, _ = accepted_calls(name, supported_dtypes(name)[-1], most=5)[0]
    names = [key for key, value in call.items() if isinstance(value, torch.Tensor)]
    for tensors in itertools.product(*(layouts(call[key].dtype) for key in names)):
        call |= dict(zip(names, tensors, strict=True))
        if name == "native_dropout_backward":
            call["mask"] = call["mask"].to(call["grad_output"].dtype)  # As the iterator does.
        assert eager(name, call).stride() == promised_strides(POINTWISE[name], call, names)


def test_every_entry_reaches_below_autograd():
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    decomposed = [
        name
        for name in POINTWISE
        if has_kernel(f"aten::{name}", "CompositeImplicitAutograd")
        and not has_kernel(f"aten::{name}", "CPU")
    ]
    assert decomposed == []

"""Calls of any op in the pointwise table, made from its schema, on awkward values."""

import functools
import itertools
import math

import torch

from torchy.compiler.ops import POINTWISE

CATEGORIES = {
    "b": [torch.bool],
    "i": [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64],
    "h": [torch.float16, torch.bfloat16],
    "f": [torch.float32, torch.float64],
}
# A multiple of eager's widest step, so that its scalar tail loops do not run.
LENGTH = 2048
_FLOATS = [0.0, 1.0, 0.5, 2.0, 3.0, 2.5, 0.1, 6.0, 20.5, 100.0, 1e-3, 1e-20, 1e10, math.inf]
_FLOAT_SCALARS = [0.3, -1.7, 0.0, -0.0, 3, 1e-3, 1001.3, math.inf, math.nan]
_INTEGER_SCALARS = [3, 1, 0, 7, 100, -2, -128]
_LITERALS = {
    "rounding_mode": [None, "trunc", "floor"],
    "approximate": ["none", "tanh"],
    "decimals": [0, 2, -1],
    "eps": [None, 0.1, 0.7, -1.0],
    "nan": [None, 0.1],
    "posinf": [None, 1e6],
    "neginf": [-2.3],
    "scale": [1 / 0.9],
    "non_blocking": [False],
    "is_result": [False, True],
    "self_is_result": [False],
}


def overload(name):
    packet, _, variant = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), variant or "default")


def supported_dtypes(name):
    return [dtype for letter in POINTWISE[name].dtypes for dtype in CATEGORIES[letter]]


def special_values(dtype):
    if dtype == torch.bool:
        return torch.tensor([False, True])
    if dtype.is_floating_point:
        info = torch.finfo(dtype)
        sizes = [*_FLOATS, info.max, info.tiny, info.tiny * info.eps]
        return torch.tensor([*sizes, *(-size for size in sizes), math.nan], dtype=dtype)
    info = torch.iinfo(dtype)
    sizes = [1, 2, 3, 7, 8, info.bits - 1, info.bits, 100, info.max - 1, info.max]
    return torch.tensor([0, info.min, *sizes, *(-size for size in sizes)]).to(dtype)


@functools.cache
def operand(dtype, position):
    """The first two positions hold every pair of special values, then random ones."""
    generator = torch.Generator().manual_seed(position)
    special = special_values(dtype)
    if dtype.is_floating_point:
        values = (torch.randn(LENGTH, generator=generator, dtype=torch.float64) * 3).to(dtype)
    else:
        values = torch.randint(-(2**62), 2**62, (LENGTH,), generator=generator)
        values = values >> torch.randint(63, (LENGTH,), generator=generator)
        values = values > 0 if dtype == torch.bool else values.to(dtype)
    count = len(special)
    steps = torch.arange(count * count)
    shuffled = torch.randint(count, steps.shape, generator=generator)
    values[: len(steps)] = special[[steps // count, steps % count, shuffled][min(position, 2)]]
    return values


def _scalars(entry, name, dtype):
    if dtype == torch.bool:
        return [True, False]
    baked = list(entry.baked.get(name, ()))
    if dtype.is_floating_point:
        return baked + _FLOAT_SCALARS
    numbers = [x for x in baked + _INTEGER_SCALARS if isinstance(x, int)]
    if name == "exponent" or not dtype.is_signed:
        numbers = [x for x in numbers if x >= 0]
    return [x for x in numbers if x not in (0, -1)] if name == entry.divisor else numbers


def _choices(entry, argument, dtype, position):
    kind = str(argument.type)
    if "Tensor" in kind:
        is_mask = argument.name in ("condition", "mask")
        if argument.name == entry.divisor and not dtype.is_floating_point:
            return _scalars(entry, argument.name, dtype)
        choices = [operand(torch.bool if is_mask else dtype, position)]
    elif "number" in kind:
        choices = _scalars(entry, argument.name, dtype)
    else:
        return _LITERALS[argument.name]
    return [*choices, None] if "Optional" in kind else choices


def calls(name, dtype):
    """Arguments by name. Eager rejects some of the combinations."""
    arguments = overload(name)._schema.arguments
    positions = itertools.accumulate("Tensor" in str(x.type) for x in arguments)
    choices = [
        _choices(POINTWISE[name], argument, dtype, position - 1)
        for argument, position in zip(arguments, positions, strict=True)
    ]
    names = [argument.name for argument in arguments]
    return [dict(zip(names, values, strict=True)) for values in itertools.product(*choices)]


def eager(name, call):
    op = overload(name)
    by_name = {x.name: call[x.name] for x in op._schema.arguments if x.kwarg_only}
    args = [value for key, value in call.items() if key not in by_name]
    if name in ("fmod.Tensor", "remainder.Tensor"):
        op = op.overloadpacket  # Python wraps no numbers for these.
    return op(*args, **by_name)


def eager_scalar_loop(name, call):
    """Eager's other implementation, which serves strided tensors and the ends of dense ones."""

    def spread(x):
        is_vector = isinstance(x, torch.Tensor) and x.dim()
        return torch.stack([x, x], 1)[:, 0] if is_vector else x

    return eager(name, {key: spread(value) for key, value in call.items()})


def accepted_calls(name, dtype, most=100):
    """(call, eager's result, compute dtype) for an even spread of the calls that eager accepts."""
    candidates = calls(name, dtype)
    accepted = []
    for call in candidates[:: 1 + len(candidates) // most]:
        try:
            result = eager(name, call)
        except RuntimeError:
            continue
        compute = dtype if POINTWISE[name].compute == "common" else result.dtype
        accepted.append((call, result, compute))
    assert accepted, f"eager accepts no call of {name} in {dtype}"
    return accepted

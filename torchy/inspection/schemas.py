"""What the export and the listing need to know about ATen's ops."""

from collections.abc import Sequence
from typing import Any

import torch

# A dtype argument arrives as its number in c10::ScalarType.
_DTYPES = {
    0: torch.uint8,
    1: torch.int8,
    2: torch.int16,
    3: torch.int32,
    4: torch.int64,
    5: torch.float16,
    6: torch.float32,
    7: torch.float64,
    9: torch.complex64,
    10: torch.complex128,
    11: torch.bool,
    15: torch.bfloat16,
}


def find_op(name: str) -> Any:
    """The overload that a name such as "aten::add.Tensor" stands for."""
    namespace, _, rest = name.partition("::")
    base, _, overload = rest.partition(".")
    # `x * 2` is recorded with a Scalar, but the Tensor overload is what tracers and exporters see.
    if overload == "Scalar" and base in ("add", "sub", "mul", "div"):
        overload = "Tensor"
    return getattr(getattr(getattr(torch.ops, namespace), base), overload or "default")


def base_name(name: str) -> str:
    return name.partition("::")[2].partition(".")[0]


def functional_form(op: Any) -> Any | None:
    """The overload that returns what an in-place op would write, if ATen has one."""
    name = base_name(op._schema.name)
    name = "__" + name.removeprefix("__i") if name.startswith("__i") else name.removesuffix("_")
    packet = getattr(getattr(torch.ops, op.namespace), name, None)
    for overload in packet.overloads() if packet is not None else []:
        candidate = getattr(packet, overload)
        if not candidate._schema.is_mutable and _signature(candidate) == _signature(op):
            return candidate
    return None


def split_arguments(op: Any, values: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
    """Positional and keyword arguments as a person would write them, without the defaults."""
    positional, keywords = [], {}
    needed = 0
    for parameter, value in zip(op._schema.arguments, values, strict=True):
        is_default = parameter.has_default_value() and _same(value, parameter.default_value)
        if "ScalarType" in str(parameter.real_type):
            value = _DTYPES.get(value, value)
        if not parameter.kwarg_only:
            positional.append(value)
            needed = needed if is_default else len(positional)
        elif not is_default:
            keywords[parameter.name] = value
    return positional[:needed], keywords


def _same(value: object, default: object) -> bool:
    return type(value) is type(default) and repr(value) == repr(default)


def _signature(op: Any) -> list[tuple[str, bool]]:
    return [(str(parameter.type), parameter.kwarg_only) for parameter in op._schema.arguments]

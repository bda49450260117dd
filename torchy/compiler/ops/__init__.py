"""What each pointwise op means. To add one, add an entry to the table of its family."""

from collections.abc import Sequence

from torchy.compiler.ops import activations, arithmetic, division, functions, logic, selection
from torchy.compiler.ops.entry import Argument, Pointwise
from torchy.compiler.vector import Builder, Value

__all__ = ["POINTWISE", "Argument", "Pointwise", "apply"]

POINTWISE: dict[str, Pointwise] = {
    **arithmetic.OPS,
    **division.OPS,
    **logic.OPS,
    **selection.OPS,
    **functions.OPS,
    **activations.OPS,
}


def apply(builder: Builder, op: str, dtype: str, compute: str, args: Sequence[Argument]) -> Value:
    """Write `op`, computed in dtype `compute`, with a result of `dtype`."""
    result = POINTWISE[op].lower(compute, args)
    if result.dtype != "bool":
        result = result.to(compute)
    lanes = max(x.lanes for x in args if isinstance(x, Value))
    result = builder.broadcast(result.to(dtype), lanes)
    # A filled tensor is no longer a Python number.
    return Value(builder, result.ref, dtype, lanes, number=result.number)

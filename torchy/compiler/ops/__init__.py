"""What each pointwise op means. To add one, add an entry to the table of its family."""

from collections.abc import Sequence

from torchy.compiler.complexes import Complex
from torchy.compiler.ops import (
    activations,
    arithmetic,
    complexes,
    division,
    functions,
    logic,
    selection,
)
from torchy.compiler.ops.entry import Argument, Pointwise
from torchy.compiler.vector import PARTS, Builder, Value

__all__ = ["COMPLEX", "POINTWISE", "Argument", "Pointwise", "apply", "entry_for"]

POINTWISE: dict[str, Pointwise] = {
    **arithmetic.OPS,
    **division.OPS,
    **logic.OPS,
    **selection.OPS,
    **functions.OPS,
    **activations.OPS,
}
COMPLEX: dict[str, Pointwise] = complexes.OPS


def entry_for(op: str, dtype: str, compute: str) -> Pointwise:
    if dtype in PARTS or compute in PARTS:
        return COMPLEX.get(op) or complexes.PART_OPS[op]
    return POINTWISE[op]


def apply(builder: Builder, op: str, dtype: str, compute: str, args: Sequence[Argument]) -> Value:
    """Write `op`, computed in dtype `compute`, with a result of `dtype`."""
    result = entry_for(op, dtype, compute).lower(compute, args)
    lanes = max(x.lanes for x in args if isinstance(x, Value))
    if isinstance(result, Complex):
        return result.broadcast(lanes)
    if result.dtype != "bool" and compute not in PARTS:
        result = result.to(compute)
    result = builder.broadcast(result.to(dtype), lanes)
    # A filled tensor is no longer a Python number.
    return Value(builder, result.ref, dtype, lanes, number=result.number)

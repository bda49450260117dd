"""What an entry of the op table holds, and the ways in which eager converts an op's operands."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from torchy.compiler.vector import HALF_TYPES, Value

Argument = Value | bool | int | float | str | None
Formula = Callable[..., Value]
# From the compute dtype and the arguments in schema order.
Lowering = Callable[[str, Sequence[Argument]], Value]


@dataclass(frozen=True)
class Pointwise:
    """An op's meaning, and what the runtime needs to know to defer it.

    cost: about how many vector instructions it takes.
    exact: whether it gives eager's bits on floats. On integers every op does.
    exact_if_wide: whether it does so in float32 and float64 all the same.
    exact_literals: baked values with which it does so in those two.
    loops_differ: whether eager's own two loops differ on some floats. A replay would then differ
        from a kernel, so the runtime treats the op as inexact.
    dtypes: the compute dtypes it supports: bool, integer, half types, float32 and float64. An
        entry for complex ones stands apart, and is exact only with its baked values of a Scalar.
    compute: "result" computes in the result's dtype, "common" in the operands' promoted dtype.
    layout: the result's strides: "iterator" (TensorIterator's rule over the tensors in `order`,
        or else in schema order), "preserve" (as `empty_like` of the first) or "contiguous".
    baked: for a Scalar argument, the values that arrive as literals.
    divisor: the argument that, with integers, must be a Python number other than 0 and -1.
    reads_self: false if the first argument is only overwritten. It then arrives as None.
    unbaked_cost: the cost where a Scalar is not one of its baked values, if that is higher.
    vector_loop_only: whether this unary op is left to ATen wherever eager's scalar loop would run.
    """

    lower: Lowering
    cost: int = 1
    exact: bool = True
    exact_if_wide: bool = False
    exact_literals: Sequence[float] = ()
    loops_differ: bool = False
    dtypes: str = "bihf"
    compute: str = "result"
    layout: str = "iterator"
    order: Sequence[str] = ()
    baked: dict[str, Sequence[float]] = field(default_factory=dict)
    divisor: str = ""
    reads_self: bool = True
    unbaked_cost: int = 0
    vector_loop_only: bool = False


def math_dtype(compute: str) -> str:
    return "float32" if compute in HALF_TYPES else compute


def widened(formula: Formula) -> Lowering:
    """Every operand takes the compute dtype. Half types then compute in float32."""

    def lower(compute: str, args: Sequence[Argument]) -> Value:
        wide = math_dtype(compute)
        return formula(*(x.to(compute).to(wide) if isinstance(x, Value) else x for x in args))

    return lower


def opmath(formula: Formula) -> Lowering:
    """As `widened`, but Python numbers are not rounded to a half type first."""

    def lower(compute: str, args: Sequence[Argument]) -> Value:
        wide = math_dtype(compute)
        rounded = (x.to(compute) if isinstance(x, Value) and not x.weak else x for x in args)
        return formula(*(x.to(wide) if isinstance(x, Value) else x for x in rounded))

    return lower


def scaling(formula: Formula) -> Lowering:
    """As `widened`, but a second operand that is a single number keeps float32 precision."""

    def lower(compute: str, args: Sequence[Argument]) -> Value:
        first, second, *rest = args
        assert isinstance(first, Value) and isinstance(second, Value)
        # Only a tensor without dimensions can be a float that does not widen the result.
        if not (second.weak or second.is_float):
            second = second.to(compute)
        wide = math_dtype(compute)
        return formula(first.to(compute).to(wide), second.to(wide), *rest)

    return lower


def stepwise(formula: Formula) -> Lowering:
    """Every operand takes the compute dtype, and half types round after each operator."""

    def lower(compute: str, args: Sequence[Argument]) -> Value:
        return formula(*(x.to(compute) if isinstance(x, Value) else x for x in args))

    return lower


def unconverted(formula: Formula) -> Lowering:
    """The formula gets the compute dtype, then the operands as they are."""
    return lambda compute, args: formula(compute, *args)


def approximate(formula: Formula, cost: int) -> Pointwise:
    """A floating-point function whose last bits may differ from eager's."""
    return Pointwise(opmath(formula), cost, exact=False, dtypes="hf")

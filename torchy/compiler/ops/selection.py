"""Ops whose result is one of their operands: copies, choices and bounds."""

import math
import sys

from torchy.compiler.math.floats import at_least, at_most, select
from torchy.compiler.ops.entry import Pointwise, stepwise, unconverted
from torchy.compiler.vector import Value

_LARGEST = {
    "float16": 65504.0,
    "bfloat16": 3.3895313892515355e38,
    "float32": 3.4028234663852886e38,
    "float64": sys.float_info.max,
}


def _unless_nan(x: Value, result: Value) -> Value:
    return select(x.is_nan(), x, result) if x.is_float else result


def maximum(a: Value, b: Value) -> Value:
    return _unless_nan(a, select(a > b, a, b))


def minimum(a: Value, b: Value) -> Value:
    return _unless_nan(a, select(a < b, a, b))


def _fmax(a: Value, b: Value) -> Value:
    return select(a.is_nan(), b, at_least(a, b))


def _fmin(a: Value, b: Value) -> Value:
    return select(a.is_nan(), b, at_most(a, b))


def clamp(x: Value, low: Value | None, high: Value | None) -> Value:
    """Between Python numbers. Unlike `maximum`, this keeps the sign of a zero in x."""
    if low is not None:
        x = _unless_nan(low, at_least(x, low))
    if high is not None:
        x = _unless_nan(high, at_most(x, high))
    return x


def _clamp_between_tensors(x: Value, low: Value | None, high: Value | None) -> Value:
    if low is not None:
        x = maximum(x, low)
    return x if high is None else minimum(x, high)


def _where(compute: str, condition: Value, a: Value, b: Value) -> Value:
    return select(condition.to("bool"), a.to(compute), b.to(compute))


def _masked_fill(compute: str, x: Value, mask: Value, value: Value) -> Value:
    return _where(compute, mask, value, x)


def nan_to_num(x: Value, nan: float | None, high: float | None, low: float | None) -> Value:
    if not x.is_float:
        return x
    largest = _LARGEST[x.dtype]
    result = select(x.is_nan(), 0 if nan is None else nan, x)
    result = select(x.eq(math.inf), largest if high is None else high, result)
    return select(x.eq(-math.inf), -largest if low is None else low, result)


def _heaviside(x: Value, at_zero: Value) -> Value:
    return select(x.eq(0), at_zero, (x > 0).to(x.dtype))


def _overwrite(_self: None, source: Value, _non_blocking: bool = False) -> Value:
    return source


OPS = {
    "copy": Pointwise(stepwise(_overwrite), layout="preserve", reads_self=False),
    "fill.Scalar": Pointwise(stepwise(_overwrite), 0, layout="preserve", reads_self=False),
    "where.self": Pointwise(unconverted(_where)),
    "masked_fill.Scalar": Pointwise(unconverted(_masked_fill), layout="contiguous"),
    "maximum": Pointwise(stepwise(maximum), 3, loops_differ=True),
    "minimum": Pointwise(stepwise(minimum), 3, loops_differ=True),
    "fmax": Pointwise(stepwise(_fmax), 3, loops_differ=True),
    "fmin": Pointwise(stepwise(_fmin), 3, loops_differ=True),
    "clamp": Pointwise(stepwise(clamp), 3, dtypes="ihf"),
    "clamp_min": Pointwise(stepwise(lambda x, low: clamp(x, low, None)), 2, dtypes="ihf"),
    "clamp_max": Pointwise(stepwise(lambda x, high: clamp(x, None, high)), 2, dtypes="ihf"),
    "clamp.Tensor": Pointwise(stepwise(_clamp_between_tensors), 6, dtypes="ihf", loops_differ=True),
    "clamp_min.Tensor": Pointwise(stepwise(maximum), 3, loops_differ=True),
    "clamp_max.Tensor": Pointwise(stepwise(minimum), 3, loops_differ=True),
    "nan_to_num": Pointwise(stepwise(nan_to_num), 6, layout="preserve"),
    "heaviside": Pointwise(stepwise(_heaviside), 4),
}

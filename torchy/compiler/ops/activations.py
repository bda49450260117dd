"""Activation functions and their backward ops."""

import math

from torchy.compiler.math.exponential import exp, expm1, sigmoid
from torchy.compiler.math.floats import at_least, at_most, fma, select
from torchy.compiler.math.gaussian import normal_cdf
from torchy.compiler.math.logarithm import log, log1p
from torchy.compiler.ops.entry import Pointwise, approximate, opmath, stepwise, widened
from torchy.compiler.ops.selection import clamp
from torchy.compiler.vector import Value

# The tanh form of GELU is x * sigmoid(_GELU_LINEAR * x + _GELU_CUBIC * x**3).
_GELU_LINEAR = 2 * math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715 * _GELU_LINEAR


def _threshold(x: Value, threshold: Value, value: Value) -> Value:
    return select(x <= threshold, value, x)


def _threshold_backward(grad: Value, x: Value, threshold: Value) -> Value:
    return select(x <= threshold, 0, grad)


def _leaky_relu(x: Value, slope: Value) -> Value:
    return select(x > 0, x, x * slope)


def _leaky_relu_backward(grad: Value, x: Value, slope: Value, _is_result: bool) -> Value:
    return select(x > 0, grad, grad * slope)


def _hardtanh_backward(grad: Value, x: Value, low: Value, high: Value) -> Value:
    return select((x > low) & (x < high), grad, 0)


def _ramp(x: Value) -> Value:
    return at_most(at_least(x + 3, 0), 6)


def _hardsigmoid_backward(grad: Value, x: Value) -> Value:
    # Eager's constant is a float32 even for float64 tensors.
    sixth = x.builder.constant(1 / 6, "float32", 1).to(x.dtype)
    return select((x > -3) & (x < 3), grad * sixth, 0)


def _hardswish_backward(grad: Value, x: Value) -> Value:
    return select(x <= -3, 0, select(x >= 3, grad, grad * (x / 3 + 0.5)))


def _hardshrink(x: Value, limit: Value) -> Value:
    return select((x >= -limit) & (x <= limit), 0, x)


def _shrink_backward(grad: Value, x: Value, limit: Value) -> Value:
    return select((x < -limit) | (x > limit), grad, 0)


def _sigmoid_backward(grad: Value, y: Value) -> Value:
    # Eager rounds each step in float16, but only the last in bfloat16.
    if y.dtype == "bfloat16":
        grad, y = grad.to("float32"), y.to("float32")
    return grad * (1 - y) * y


def _elu(x: Value, alpha: Value, scale: Value, input_scale: Value) -> Value:
    return select(x >= 0, x * scale, expm1(x * input_scale) * (alpha * scale))


def _elu_backward(
    grad: Value, alpha: Value, scale: Value, input_scale: Value, is_result: bool, x: Value
) -> Value:
    floor = alpha * scale
    if is_result:
        negative = grad * input_scale * (x + floor)
    else:
        negative = grad * input_scale * floor * exp(x * input_scale)
    return select(x > 0, grad * scale, negative)


def _gelu_denominator(x: Value) -> Value:
    return exp(fma(x * x, -_GELU_CUBIC, -_GELU_LINEAR) * x) + 1


def _gelu(x: Value, form: str) -> Value:
    return x / _gelu_denominator(x) if form == "tanh" else x * normal_cdf(x)


def _gelu_backward(grad: Value, x: Value, form: str) -> Value:
    if form == "tanh":
        gate = 1 / _gelu_denominator(x)
        slope = fma(x * x, 3 * _GELU_CUBIC, _GELU_LINEAR)
        return grad * fma(x * fma(-gate, gate, gate), slope, gate)
    density = exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))
    return grad * fma(x, density, normal_cdf(x))


def _silu_backward(grad: Value, x: Value) -> Value:
    gate = sigmoid(x)
    return grad * gate * fma(x, 1 - gate, 1)


def _mish_gate(x: Value) -> Value:
    """tanh(log(1 + exp(x))), as a ratio of polynomials in exp(x)."""
    grown = exp(at_most(x, 40))
    excess = grown * (grown + 2)
    return excess / (excess + 2)


def _mish_backward(grad: Value, x: Value) -> Value:
    gate = _mish_gate(x)
    return grad * fma(x * sigmoid(x), fma(-gate, gate, 1), gate)


def _softplus(x: Value, beta: Value, threshold: Value) -> Value:
    scaled = x * beta
    return select(scaled > threshold, x, log1p(exp(scaled)) / beta)


def _softplus_backward(grad: Value, x: Value, beta: Value, threshold: Value) -> Value:
    scaled = x * beta
    grown = exp(scaled)
    return select(scaled > threshold, grad, grad * grown / (grown + 1))


def _logit(x: Value, eps: float | None) -> Value:
    if eps is not None and eps >= 0:
        low = x.like(eps)
        x = select(x < low, low, at_most(x, 1 - low))
    return log(x / (1 - x))


def _logit_backward(grad: Value, x: Value, eps: float | None) -> Value:
    slope = grad / (x * (1 - x))
    if eps is None or eps < 0:
        return select((x >= 0) & (x <= 1), slope, math.nan)
    low = x.like(eps)
    return select((x >= low) & (x <= 1 - low), slope, 0)


OPS = {
    "relu": Pointwise(stepwise(lambda x: at_least(x, 0)), dtypes="ihf"),
    "threshold": Pointwise(opmath(_threshold), 2, dtypes="ihf"),
    "threshold_backward": Pointwise(
        opmath(_threshold_backward), 2, dtypes="ihf", order=("self", "grad_output")
    ),
    "leaky_relu": Pointwise(opmath(_leaky_relu), 3, dtypes="hf"),
    # Given a result, this op and elu_backward raise if their first scalar is negative.
    "leaky_relu_backward": Pointwise(
        opmath(_leaky_relu_backward), 3, dtypes="hf", order=("self", "grad_output")
    ),
    "_prelu_kernel": Pointwise(widened(_leaky_relu), 3, dtypes="hf", layout="preserve"),
    "hardtanh": Pointwise(stepwise(clamp), 3, dtypes="hf", layout="preserve"),
    "hardtanh_backward": Pointwise(opmath(_hardtanh_backward), 3, dtypes="hf", loops_differ=True),
    "hardsigmoid": Pointwise(widened(lambda x: _ramp(x) / 6), 7, dtypes="hf"),
    "hardsigmoid_backward": Pointwise(widened(_hardsigmoid_backward), 4, dtypes="hf"),
    "hardswish": Pointwise(widened(lambda x: x * _ramp(x) / 6), 8, dtypes="hf"),
    "hardswish_backward": Pointwise(
        widened(_hardswish_backward), 10, dtypes="hf", loops_differ=True
    ),
    "hardshrink": Pointwise(stepwise(_hardshrink), 3, dtypes="hf"),
    "hardshrink_backward": Pointwise(stepwise(_shrink_backward), 3, dtypes="hf", loops_differ=True),
    "softshrink_backward": Pointwise(stepwise(_shrink_backward), 3, dtypes="hf", loops_differ=True),
    "sigmoid": approximate(sigmoid, 18),
    "sigmoid_backward": Pointwise(stepwise(_sigmoid_backward), 3, dtypes="hf"),
    "tanh_backward": approximate(lambda grad, y: grad * fma(-y, y, 1), 2),
    "elu": approximate(_elu, 24),
    "elu_backward": approximate(_elu_backward, 18),
    "gelu": approximate(_gelu, 24),
    "gelu_backward": approximate(_gelu_backward, 40),
    "silu": approximate(lambda x: x / (exp(-x) + 1), 18),
    "silu_backward": approximate(_silu_backward, 22),
    "mish": approximate(lambda x: x * _mish_gate(x), 22),
    "mish_backward": approximate(_mish_backward, 42),
    "softplus": approximate(_softplus, 46),
    "softplus_backward": approximate(_softplus_backward, 20),
    "logit": Pointwise(widened(_logit), 24, exact=False, dtypes="f"),
    "logit_backward": Pointwise(widened(_logit_backward), 9, dtypes="f"),
}

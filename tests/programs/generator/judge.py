"""Decides whether a lazy run agrees with the eager one, and shrinks a program that does not."""

import math
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import torch
from support.observe import first_failure, same_bits
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

import torchy
from generator.program import MODES, Raised, Reading, Scope
from torchy import _runtime

ULPS = 8
NOISY_RUNS = 6
NOISE_MARGIN = 16
SMOOTH_OPS = (
    *("add", "sub", "mul", "div", "sum", "mean", "cumsum", "var", "prod", "pow", "log", "exp"),
    *("mm", "bmm", "mv", "dot", "matmul", "linear", "conv", "avg_pool", "tanh", "sigmoid", "sin"),
    *("cos", "erf", "sqrt", "rsqrt", "gelu", "silu", "softplus", "softmax", "log_softmax"),
    *("native_", "layer_norm", "rms_norm", "fused_rms_norm", "batch_norm", "linalg_vector_norm"),
    *("std", "upsample_bilinear", "adaptive_avg_pool", "scaled_dot_product", "safe_softmax"),
)


class Noise(TorchDispatchMode):
    """Moves the operands and results of smooth ops by a few ULPs, as another rounding might."""

    def __init__(self, seed):
        super().__init__()
        self.generator = torch.Generator().manual_seed(seed)

    def shake(self, tensor):
        if not tensor.is_floating_point():
            return tensor
        noise = torch.randn(tensor.shape, generator=self.generator, dtype=torch.float64)
        return tensor.clone().copy_(tensor * (1 + noise * torch.finfo(tensor.dtype).eps))

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if histogram := _histogram_of(func, args):
            index, terms = (part.flatten() for part in torch.broadcast_tensors(*histogram))
            order = torch.randperm(len(index), generator=self.generator)
            shuffled = args[0].index_put((index[order],), terms[order], accumulate=True)
            return func(*args).copy_(shuffled)
        if not _is_smooth(func):
            return func(*args, **(kwargs or {}))
        written = int(func._schema.is_mutable)
        args = (*args[:written], *tree_map_only(torch.Tensor, self.shake, args[written:]))
        result = func(*args, **(kwargs or {}))
        if written:
            return result.copy_(self.shake(result))
        return tree_map_only(torch.Tensor, self.shake, result)


def _norm(x, order=2, dim=None, keepdim=False):
    return x.abs().pow(order).sum(dim, keepdim).pow(1 / order)


def _variance(x, dim=None, *, correction=1, keepdim=False):
    squares = (x - x.mean(dim, keepdim=True)).square().sum(dim, keepdim)
    return squares / (x.numel() / max(squares.numel(), 1) - correction)


def _log_softmax(x, dim, _half_to_float):
    return x - x.logsumexp(dim, keepdim=True)


def _softmax_backward(grad, output, dim, _input_dtype):
    return output * (grad - (grad * output).sum(dim, keepdim=True))


def _log_softmax_backward(grad, output, dim, _input_dtype):
    return grad - output.exp() * grad.sum(dim, keepdim=True)


# Eager adds these up one term after another, even in float64. Its sum() adds in cascades.
ACCURATE_FORMS = {
    torch.ops.aten.linalg_vector_norm.default: _norm,
    torch.ops.aten.var.correction: _variance,
    torch.ops.aten._log_softmax.default: _log_softmax,
    torch.ops.aten._softmax.default: lambda *arguments: _log_softmax(*arguments).exp(),
    torch.ops.aten._softmax_backward_data.default: _softmax_backward,
    torch.ops.aten._log_softmax_backward_data.default: _log_softmax_backward,
}


def _histogram_of(op, args):
    """The index and terms of a sum into bins, whose error comes from the order of its terms."""
    if op.__name__ in ("index_add.default", "index_add_.default", "scatter_add_.default"):
        index, terms = args[2:]
    elif op.__name__ in ("index_put.default", "index_put_.default") and any(args[3:]):
        index, terms = args[1][0], args[2]
    else:
        return None
    return (index, terms) if args[0].dim() == 1 and args[0].is_floating_point() else None


def _exact_histogram(total, index, terms):
    exact = total.detach().double().numpy().astype(np.longdouble)
    np.add.at(exact, index.numpy(), terms.detach().double().numpy())
    return torch.from_numpy(exact.astype(np.float64))


class Float64(TorchDispatchMode):
    """Computes each smooth op in float64, and rounds its result once."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if histogram := _histogram_of(func, args):
            exact = _exact_histogram(args[0], *histogram)
            return func(*args).copy_(exact)
        if not _is_smooth(func) or func._schema.is_mutable:
            return func(*args, **(kwargs or {}))
        wide_args, wide_kwargs = tree_map(_widened, (args, kwargs or {}))
        accurate = ACCURATE_FORMS.get(func, func)
        result, wide = func(*args, **(kwargs or {})), accurate(*wide_args, **wide_kwargs)
        for rounded, exact in zip(tree_leaves(result), tree_leaves(wide), strict=True):
            if torch.is_tensor(rounded) and torch.is_tensor(exact):
                rounded.copy_(exact)
        return result


def _is_smooth(op):
    return op.__name__.lstrip("_").startswith(SMOOTH_OPS) and not op.is_view


def _widened(argument):
    if isinstance(argument, torch.dtype) and argument.is_floating_point:
        return torch.float64
    return (
        argument.double()
        if torch.is_tensor(argument) and argument.is_floating_point()
        else argument
    )


def _values_under(mode, program, position):
    """What a statement reads when those that may round run eagerly in this mode."""
    with torchy.disabled():
        scope = Scope(program.setup)
        with MODES[program.mode]():
            for statement in program.statements[: position + 1]:
                with mode if statement.slack else nullcontext():
                    outcome = scope.execute(statement)
                assert isinstance(outcome, Raised) == statement.raises, (statement.source, outcome)
    return outcome.values.astype(np.float64)


def _largest(errors):
    return np.max(errors, initial=0, where=np.isfinite(errors))


def _within_rounding(program, position, want, got):
    """Judges both sides against float64. The further runs are slow, so each is a last resort."""
    bound = ULPS * program.statements[position].slack * np.maximum(np.abs(want), 1)
    passed = (want == got) | (np.isnan(want) & np.isnan(got)) | (np.abs(got - want) <= bound)
    if np.all(passed):
        return passed
    truth = _values_under(Float64(), program, position)
    bound = bound + 2 * _largest(np.abs(want - truth))
    passed |= np.abs(got - truth) <= bound
    if np.all(passed):
        return passed
    noisy = [_values_under(Noise(seed), program, position) for seed in range(NOISY_RUNS)]
    return passed | (np.abs(got - truth) <= bound + NOISE_MARGIN * _largest(np.ptp(noisy, axis=0)))


def _value_fault(program, position, want, got, exact):
    slack = program.statements[position].slack
    if want.tobytes() == got.tobytes():
        return None
    if exact:
        return first_failure(want, got, same_bits(want, got))
    if slack == math.inf:
        return None
    if not slack or want.dtype.kind != "f":
        # Which zero amax returns depends on eager's vector width, so the zeros count as equal.
        return first_failure(want, got, (want == got) | ((want != want) & (got != got)))
    want, got = want.astype(np.float64), got.astype(np.float64)
    return first_failure(want, got, _within_rounding(program, position, want, got))


def find_fault(program, expected, backend, outcomes=None):
    """Describes the first outcome of a lazy run, made now unless given, that is not eager's."""
    for position, (want, got) in enumerate(zip(expected, outcomes or program.run(), strict=True)):
        if not isinstance(want, Reading) or not isinstance(got, Reading):
            fault = None if type(want) is type(got) and want == got else f"{got} instead of {want}"
        elif want.metadata != got.metadata:
            fault = f"{got.metadata} instead of {want.metadata}"
        else:
            with np.errstate(all="ignore"):
                fault = _value_fault(
                    program, position, want.values, got.values, backend == "replay"
                )
        if fault and not _depends_on_rounding(program, want, got, backend):
            return f"{program.statements[position].source}: {fault}"
        if fault:
            return None
    return None


def _depends_on_rounding(program, want, got, backend):
    """An integer divisor that came from rounded values may be zero in one run only."""
    messages = [outcome.message for outcome in (want, got) if isinstance(outcome, Raised)]
    unknown = any(statement.slack == math.inf for statement in program.statements)
    return backend != "replay" and unknown and "ZeroDivisionError" in messages


def _still_fails(program, backend):
    with torchy.disabled():
        expected = program.run()
    pairs = zip(program.statements, expected, strict=True)
    if any(isinstance(outcome, Raised) != statement.raises for statement, outcome in pairs):
        return None
    if any(isinstance(outcome, Raised) and outcome.kind == "NameError" for outcome in expected):
        return None
    _runtime.configure(backend=backend)
    return find_fault(program, expected, backend)


def explain(program, fault, backend):
    """Drops every statement that the fault does not need, and returns runnable Python."""
    while True:
        length = len(program.statements)
        for position in reversed(range(length)):
            kept = program.statements[:position] + program.statements[position + 1 :]
            if smaller_fault := _still_fails(replace(program, statements=kept), backend):
                program, fault = replace(program, statements=kept), smaller_fault
        if len(program.statements) == length:
            return f"# TORCHY_BACKEND={backend}\n# {fault}\n{program}\n"

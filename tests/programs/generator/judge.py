"""Decides whether a lazy run agrees with the eager one, and shrinks a program that does not."""

import math
from contextlib import nullcontext

import numpy as np
import torch
from support.observe import first_failure, same_bits
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import torchy
from generator.program import MODES, Program, Raised, Reading, Scope
from torchy import _runtime

ULPS = 8
NOISY_RUNS = 6
NOISE_MARGIN = 16
SMOOTH_OPS = (
    *("add", "sub", "mul", "div", "sum", "mean", "cumsum", "var", "prod", "pow", "log", "exp"),
    *("mm", "bmm", "mv", "dot", "matmul", "linear", "conv", "avg_pool", "tanh", "sigmoid", "sin"),
    *("cos", "erf", "sqrt", "rsqrt", "gelu", "silu", "softplus", "softmax", "log_softmax"),
    *("native_", "layer_norm", "rms_norm", "fused_rms_norm", "batch_norm", "linalg_vector_norm"),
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
        if not func.__name__.lstrip("_").startswith(SMOOTH_OPS):
            return func(*args, **(kwargs or {}))
        written = int(func._schema.is_mutable)
        args = (*args[:written], *tree_map_only(torch.Tensor, self.shake, args[written:]))
        result = func(*args, **(kwargs or {}))
        if written:
            return result.copy_(self.shake(result))
        return tree_map_only(torch.Tensor, self.shake, result)


def _noisy_run(program, seed):
    scope, noise, outcomes = Scope(), Noise(seed), []
    with torchy.disabled(), MODES[program.mode]():
        for statement in program.statements:
            with noise if statement.slack else nullcontext():
                outcomes.append(scope.execute(statement))
    return outcomes


def _sensitivity(program, position):
    """How far rounding alone can move a reading. It is slow, so it only settles close calls."""
    readings = [_noisy_run(program, seed)[position] for seed in range(NOISY_RUNS)]
    spread = np.ptp([reading.values for reading in readings], axis=0)
    return np.max(spread, initial=0, where=np.isfinite(spread))


def _value_fault(program, position, want, got, exact):
    slack = program.statements[position].slack
    if want.tobytes() == got.tobytes():
        return None
    if exact:
        return first_failure(want, got, same_bits(want, got))
    if slack == math.inf:
        return None
    # Which zero a maximum returns depends on eager's vector width, so the zeros count as equal.
    equal = (want == got) | ((want != want) & (got != got))
    if not slack or want.dtype.kind != "f":
        return first_failure(want, got, equal)
    want, got = want.astype(np.float64), got.astype(np.float64)
    bound = ULPS * slack * np.maximum(np.abs(want), 1)
    if not np.all(equal | (np.abs(got - want) <= bound)):
        bound = bound + NOISE_MARGIN * _sensitivity(program, position)
    return first_failure(want, got, equal | (np.abs(got - want) <= bound))


def find_fault(program, expected, backend):
    """Runs the program lazily, and describes the first outcome that differs from eager's."""
    for position, (want, got) in enumerate(zip(expected, program.run(), strict=True)):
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
            if smaller_fault := _still_fails(Program(program.mode, kept), backend):
                program, fault = Program(program.mode, kept), smaller_fault
        if len(program.statements) == length:
            return f"# TORCHY_BACKEND={backend}\n# {fault}\n{program}\n"

"""Writes, reads, deletions and backward passes."""

import math

import torch

from generator.builder import THREADED_ELEMENTS, Effect
from generator.inputs import companion, scalar
from generator.movement import subscript

WRITES = {
    Effect.EXACT: (
        *("{a}.add_({b})", "{a}.mul_({b})", "{a}.sub_({b})", "{a}.copy_({b})", "{a}.copy_({b})"),
        *("{a}.add_({s})", "{a}.mul_({s})", "{a}.fill_({s})", "{a}.zero_()", "{a}.neg_()"),
        *("{a}.mul_({s}).add_({b})", "torch.add({a}, {b}, out={a})", "{a}.data.fill_({s})"),
    ),
    Effect.KINKED: ("{a}.relu_()", "{a}.clamp_(0, 2)", "{a}.abs_()"),
    Effect.STEPPED: ("{a}.masked_fill_({b} > 0, {s})", "{a}[{a} > 1] = {s}"),
    Effect.ROUNDED: ("{a}.tanh_()", "{a}.addcmul_({b}, {b}, value=2)", "{a}.add_({b}, alpha=3)"),
}


def _target(builder, *, exact=False):
    """Mostly a tensor that eager lets us write, and never one whose writes would race."""
    careless = builder.chance(0.05) and not builder.large

    def writable(tensor):
        base = tensor if tensor._base is None else tensor._base
        return careless or not (0 in tensor.stride() or (base.requires_grad and base.is_leaf))

    return builder.pick(writable, exact=exact)


def _source(builder, target, *, exact=False):
    """An operand for a write to target, and the text that names it."""
    dtype = None if target.tensor.is_floating_point() else target.tensor.dtype
    source = companion(builder, target, exact=exact, dtype=dtype, grow=False)
    if source and source.memory is target.memory and target.memory.elements >= THREADED_ELEMENTS:
        return source, f"{source}.clone()"
    return source, str(source)


def write(builder):
    (effect,) = builder.random.choices(list(WRITES), (8, 1, 1, 1))
    sharp = effect in (Effect.STEPPED, Effect.KINKED)
    template, target = builder.random.choice(WRITES[effect]), _target(builder, exact=sharp)
    if not target:
        return
    source, text = _source(builder, target, exact=sharp) if "{b}" in template else (target, "")
    if source:
        statement = template.format(a=target, b=text, s=scalar(builder, target.tensor))
        builder.write(statement, target, [source], effect)


def write_slice(builder):
    if not (base := _target(builder)):
        return
    window = builder.define(f"{base}[{subscript(builder, base.tensor.shape)}]", [base])
    if not window:
        return
    source, text = _source(builder, window)
    if source:
        operator = builder.random.choice(("=", "=", "+=", "*="))
        builder.write(f"{window}[...] {operator} {text}", window, [source])
    builder.delete(window)


def shift(builder):
    """A stencil: the right-hand side reads what the assignment overwrites."""
    if (target := _target(builder)) and target.tensor.dim():
        lead = builder.random.choice(("", "..., "))
        to, origin = builder.random.sample(("2:", ":-2", "1:-1"), 2)
        source = f"{target}[{lead}{to}] = {target}[{lead}{origin}] + {target}[{lead}{to}]"
        builder.write(source, target)


def export(builder):
    """Gives the memory a second storage, of which the runtime sees only the export."""
    operand = builder.pick(lambda t: not t.requires_grad and t.dtype != torch.bfloat16)
    if operand and not builder.trains:
        form = builder.random.choice(("torch.from_numpy({}.numpy())", "torch.from_dlpack({})"))
        builder.define(form.format(operand), aliases=operand)


def read(builder):
    if variable := builder.pick():
        builder.read(variable)


def force(builder):
    if variable := builder.pick():
        forms = ("{}.data_ptr()", "torchy.flush({})", "torchy.flush()", "{}.sum().item()")
        builder.emit(builder.random.choice(forms).format(variable))


def delete(builder):
    if len(builder.variables) > 1:
        builder.delete(builder.random.choice(builder.variables[:-1]))


def backward(builder):
    if not (output := builder.pick(lambda tensor: tensor.requires_grad)):
        return
    slack = max(builder.gradient_slack, torch.finfo(output.tensor.dtype).eps)
    loss = builder.random.choice(("{0}.sum()", "{0}.mean()", "({0} * {0}).mean()")).format(output)
    builder.emit(f"{loss}.backward(retain_graph={builder.chance(0.7)})", slack)
    builder.gradient_slack = max(slack, output.memory.slack)
    if builder.chance(0.5):
        read_gradients(builder)


def read_gradients(builder):
    for leaf in builder.random.sample(builder.leaves, len(builder.leaves)):
        gradient = leaf.tensor.grad
        finite = gradient is None or bool(gradient.isfinite().all())
        builder.emit(f"read({leaf}.grad)", builder.gradient_slack if finite else math.inf)

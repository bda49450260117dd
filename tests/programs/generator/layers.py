"""Matrix products and convolutions, with the ops that are folded into them."""

import torch

from generator.builder import Effect
from generator.inputs import as_float, companion, fresh

ACTIVATIONS = {
    "{}.relu()": Effect.KINKED,
    "{}.relu_()": Effect.KINKED,
    "F.gelu({})": Effect.ROUNDED,
}
USES_BEFORE_PACKING = 6


def _operand(builder, accept):
    return as_float(builder, builder.pick(lambda tensor: tensor.numel() and accept(tensor)))


def _weights(builder, like, *shapes):
    return [fresh(builder, shape, like.tensor.dtype, scale=0.25) for shape in shapes]


def _call(builder, source, operands):
    """Sometimes repeats a call first, so that its weights are packed when it counts."""
    if not all(operands):
        return None
    if builder.chance(0.3):
        builder.emit(f"for _ in range({USES_BEFORE_PACKING}): torchy.flush({source})")
    return builder.define(source, operands, Effect.ROUNDED)


def _follow(builder, previous, source, operands, effect):
    """Emits the next op of a layer, and mostly lets go of what it consumed."""
    if not all(operands):
        return previous
    result = builder.define(source, [previous, *operands], effect)
    if result and result.memory is previous.memory:
        builder.write("pass", result, effect=effect)
    if result and builder.chance(0.75):
        builder.delete(previous)
    return result or previous


def _epilogue(builder, result):
    if builder.chance(0.4):
        residual = companion(builder, result, grow=False)
        result = _follow(builder, result, f"{result} + {residual}", [residual], Effect.EXACT)
    if builder.chance(0.5):
        template, effect = builder.random.choice(list(ACTIVATIONS.items()))
        result = _follow(builder, result, template.format(result), [], effect)
    return result


def _rewrite_weight(builder, source, operands, weight):
    if builder.chance(0.3) and not weight.tensor.requires_grad:
        builder.write(f"{weight}[0].add_(1)", weight)
        builder.define(source, operands, Effect.ROUNDED)


def product(builder):
    random = builder.random
    left = _operand(builder, lambda tensor: tensor.dim() and tensor.shape[-1] < 2000)
    if not left or builder.chance(0.1):
        left = fresh(builder, (random.choice((1, 5, 40)), 64), torch.float32)
    inner, rows = left.tensor.shape[-1], left.tensor.shape[:-1].numel()
    outer = random.choice((64, 80) if inner >= 64 and rows < 2000 else (1, 3, 8))
    form = random.choice(("F.linear({0}, {1}, {2})", "F.linear({0}, {1})", "{0} @ {1}.mT + {2}"))
    operands = [left, *_weights(builder, left, (outer, inner), (outer,))]
    if left.tensor.dim() > 1 and left.tensor.shape[-2] < 400 and builder.chance(0.2):
        form = "{0} @ {0}.mT"
    source = form.format(*operands)
    if result := _call(builder, source, operands):
        _epilogue(builder, result)
        _rewrite_weight(builder, source, operands, operands[1])


def convolution(builder):
    random = builder.random
    image = _operand(
        builder, lambda t: t.dim() == 4 and min(t.shape[2:]) > 2 and t.dtype == torch.float32
    )
    if not image:
        shape = (2, 24, 40, 40) if builder.large else (random.randint(1, 2), 4, 7, 6)
        image = fresh(builder, shape, torch.float32)
    channels, size = image.tensor.shape[1], random.choice((1, 3))
    groups = random.choice((1, 1, channels))
    filters = channels if groups > 1 else random.choice((channels, 32 if builder.large else 5))
    kernel, bias = _weights(builder, image, (filters, channels // groups, size, size), (filters,))
    source = (
        f"F.conv2d({image}, {kernel}, {random.choice((bias, None))}, {random.choice('112')},"
        f" {random.randint(0, 1)}, groups={groups})"
    )
    if not (result := _call(builder, source, [image, kernel, bias])):
        return
    if builder.chance(0.6):
        mean, gain = _weights(builder, image, (filters,), (filters,))
        statistics = f"{mean}.detach(), torch.full(({filters},), 1.5)"
        statistics = "None, None" if (trains := builder.chance(0.25)) else statistics
        norm = f"F.batch_norm({result}, {statistics}, {gain}, {bias}, {trains}, eps=0.1)"
        result = _follow(builder, result, norm, [mean, gain, bias], Effect.ROUNDED)
    result = _epilogue(builder, result)
    if builder.chance(0.5):
        pool = random.choice(("max_pool2d({}, 3, 2, 1)", "avg_pool2d({}, 2)", "max_pool2d({}, 2)"))
        _follow(builder, result, "F." + pool.format(result), [], Effect.KINKED)
    _rewrite_weight(builder, source, [image, kernel, bias], kernel)

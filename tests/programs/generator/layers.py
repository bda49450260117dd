"""Matrix products and convolutions, with the ops that are folded into them."""

import torch

from generator.builder import MAX_ELEMENTS, Effect
from generator.inputs import as_float, companion, fresh

ACTIVATIONS = {
    "{}.relu()": Effect.KINKED,
    "{}.relu_()": Effect.KINKED,
    "F.relu6({})": Effect.KINKED,
    "{}.clamp(-1, 0.5)": Effect.KINKED,
    "F.gelu({})": Effect.ROUNDED,
}
IMAGE_OPS = {
    Effect.KINKED: (
        *(
            "F.max_pool2d({}, 3, 2, 1)",
            "F.max_pool2d({}, 2)",
            "F.max_pool2d({}, 2, ceil_mode=True)",
        ),
        *("F.max_pool2d({}, 2, dilation=2)", "F.max_pool2d({}, (3, 2), 1, (1, 0))"),
    ),
    Effect.EXACT: (
        *(f"F.interpolate({{}}, scale_factor={factor})" for factor in (2, 2.01, 1.01, 0.7)),
        *("F.interpolate({}, size=(67, 70))", "F.pad({}, (1, 1, 2, 2))", "F.pad({}, (0, 1, 1, 0))"),
        *("F.pad({}, (0, 1, 0, 1))", "F.pad({}, (1, 4, 0, 0))"),
        *("torch.cat([{0}, {0}], 1)", "{}.flip(1, 3)", "{}.flatten(2).mT.contiguous()"),
    ),
    Effect.ROUNDED: (
        *("F.avg_pool2d({}, 2)", "F.avg_pool2d({}, 3, 2, 1, True, False)"),
        *("F.avg_pool2d({}, 2, divisor_override=3)", "F.adaptive_avg_pool2d({}, (3, 5))"),
        *(f"F.interpolate({{}}, scale_factor={f}, mode='bilinear')" for f in (2, 2.01, 1.01, 0.6)),
        *("F.interpolate({}, (9, 66), mode='bilinear', align_corners=True)", "{}.mean((2, 3))"),
        *("F.group_norm({}, 1, eps=0.1)", "F.instance_norm({}, eps=0.1)"),
    ),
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


def _reshaped(builder, result):
    """An epilogue may see the result in another shape, as when it is split into heads."""
    columns = result.tensor.shape[-1] if result.tensor.dim() else 0
    forms = [f"{result}.unflatten(-1, ({k}, -1))" for k in (2, 4) if columns % k == 0 < columns]
    forms += [f"{result}.mT", f"{result}.flatten(-2)"] if result.tensor.dim() > 1 else []
    if not forms or not (view := builder.define(builder.random.choice(forms), [result])):
        return result
    builder.delete(result)
    return view


def _gain(builder, result):
    """A fresh operand that spans the channels, or some of the last dimensions."""
    shape = tuple(result.tensor.shape)
    spans = [shape[-1:], shape[-1:], shape[-2:]]
    spans += [(shape[1], 1, 1)] * 3 if len(shape) == 4 else []
    return fresh(builder, builder.random.choice(spans), result.tensor.dtype)


def _epilogue(builder, result):
    if builder.chance(0.25):
        result = _reshaped(builder, result)
    for operator in ("{} * {}", "{} + {}"):
        if builder.chance(0.35):
            gain = _gain(builder, result)
            result = _follow(builder, result, operator.format(result, gain), [gain], Effect.EXACT)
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
    if not left or builder.chance(0.2):
        rows = random.choice((1, 5, 40, *((520, 1030) if builder.large else ())))
        left = fresh(builder, (rows, 64), torch.float32)
    inner, rows = left.tensor.shape[-1], left.tensor.shape[:-1].numel()
    outer = random.choice((64, 80) if inner >= 64 and rows < 2000 else (1, 3, 8))
    form = random.choice(("F.linear({0}, {1}, {2})", "F.linear({0}, {1})", "{0} @ {1}.mT + {2}"))
    operands = [left, *_weights(builder, left, (outer, inner), (outer,))]
    if left.tensor.dim() > 1 and left.tensor.shape[-2] < 400 and builder.chance(0.2):
        form = "{0} @ {0}.mT"
    elif builder.chance(0.1):
        form = "{0} @ {1}[0]"
    source = form.format(*operands)
    if result := _call(builder, source, operands):
        _epilogue(builder, result)
        _rewrite_weight(builder, source, operands, operands[1])


def _image_op(builder, image):
    """The first call with a shape runs at once, so one is made and dropped."""
    effect = builder.random.choice(list(IMAGE_OPS))
    source = builder.random.choice(IMAGE_OPS[effect]).format(image)
    if image.tensor.dim() != 4 or image.tensor.numel() > MAX_ELEMENTS // 5:
        return image
    blank = f"torch.zeros_like({image}, requires_grad=False)"
    builder.emit(source.replace(image.name, blank))
    return _follow(builder, image, source, [], effect)


def attention(builder):
    random = builder.random
    queries, keys = (random.choice((1, 7, 100 if builder.large else 18)) for _ in range(2))
    heads, features = random.choice((1, 4)), random.choice((8, 20))
    shapes = [(2, 4, queries, features), *[(2, heads, keys, features)] * 2]
    operands = [fresh(builder, shape, torch.float32, scale=0.5) for shape in shapes]
    option = random.choice(("is_causal=False", "is_causal=True", "attn_mask={}", "scale=0.3"))
    if "{}" in option:
        operands.append(fresh(builder, (queries, keys), torch.bool))
    names = ", ".join(map(str, operands[:3]))
    source = (
        f"F.scaled_dot_product_attention({names}, {option.format(operands[-1])}, enable_gqa=True)"
    )
    builder.emit(source)
    _call(builder, source, operands)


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
        # ATen's backward kernel reads these as contiguous, whatever their strides say.
        statistics = f"{mean}.detach().contiguous(), torch.full(({filters},), 1.5)"
        statistics = "None, None" if (trains := builder.chance(0.25)) else statistics
        affine = f"{gain}.contiguous(), {bias}"
        norm = f"F.batch_norm({result}, {statistics}, {affine}, {trains}, eps=0.1)"
        result = _follow(builder, result, norm, [mean, gain, bias], Effect.ROUNDED)
    result = _epilogue(builder, result)
    for _ in range(random.choice((0, 1, 1, 2))):
        result = _image_op(builder, result)
    if result.tensor.dim() == 4 and min(result.tensor.shape) > 0 and builder.chance(0.3):
        (second,) = _weights(builder, result, (8, result.tensor.shape[1], 1, 1))
        _follow(builder, result, f"F.conv2d({result}, {second})", [second], Effect.ROUNDED)
    _rewrite_weight(builder, source, [image, kernel, bias], kernel)

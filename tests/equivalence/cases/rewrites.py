"""A rewritten op computes what the original would, at its edges too."""

import math

import torch
import torch.nn.functional as F
from support.values import rand, whole


def case_product_times_expanded_gain():
    """A gain shared between heads by expand() is repeated, not read as one long vector."""
    x, weight, gains = whole(512, 256), whole(256, 256, seed=1), torch.arange(256.0)
    return (x @ weight).view(512, 4, 64) * gains[:64].expand(4, 64)


def case_nearest_resize_after_convolution():
    """Nearest resizing by a fractional factor picks the same pixels after a convolution."""
    image, weight = whole(2, 8, 70, 70), whole(8, 8, 3, 3, seed=1)
    return [F.interpolate(F.conv2d(image, weight, padding=1), scale_factor=2.01) for _ in range(2)]


def case_layer_norm_of_constant_rows():
    """Layer norm turns a constant row into exact zeros."""
    return F.layer_norm(torch.full((256, 768), 3.3), (768,), eps=1e-12)


def case_max_returns_the_zero_at_its_index():
    """max(dim) returns the element that its index names, also among zeros of both signs."""
    x = torch.zeros(200, 100)
    x[:, 0] = -0.0
    values, indices = x.max(1)
    return values.signbit(), indices


def case_infinite_gain_after_a_biased_product():
    """(2 - 1) * inf is inf: a gain is not distributed over the bias."""
    gain = torch.tensor([math.inf] * 256)
    y = F.linear(torch.ones(512, 256), torch.full((256, 256), 2 / 256), -torch.ones(256)) * gain
    return y[0, :4]


def case_epilogue_operands_in_other_shapes():
    """A gain or shift is per column only if it repeats exactly as the columns do."""
    x, weight, values = whole(512, 256), whole(256, 256, seed=1), torch.arange(1024.0) % 13
    operands = [
        ((512, 4, 64), values[:64].expand(4, 64)),
        ((512, 4, 64), values[:256].view(4, 64)),
        ((512, 256), values[:256].expand(512, 256)),
        ((512, 256), values[7:263]),
        ((512, 256), values[:512:2]),
        ((512, 256), values[:1].expand(256)),
        ((256, 512), values[:512]),
        ((256, 256, 2), values[:2].expand(256, 2)),
    ]
    operands = [(shape, operand) for shape, operand in operands if operand.sum().item() >= 0]
    return [
        combine((x @ weight).view(shape), operand).clone()
        for shape, operand in operands
        for combine in (torch.mul, torch.add)
    ]


def case_gain_and_shift_keep_their_order_after_a_bias():
    """Terms that cancel exactly in the program's order still do."""
    x, weight = torch.ones(512, 256), torch.full((256, 256), 1 / 256)
    bias, gain, shift = (torch.full((256,), value) for value in (-1.0, 1e30, 0.25))
    image, kernel = torch.ones(4, 32, 32, 32), torch.full((256, 32, 1, 1), 1 / 32)
    for tensor in (bias, gain, shift):
        tensor.sum().item()
    product = F.linear(x, weight, bias) * gain + shift
    convolved = F.conv2d(image, kernel, bias) * gain.view(-1, 1, 1) + shift.view(-1, 1, 1)
    return product[0], convolved[0, :, 0, 0]


def case_resizing_and_its_gradient_after_a_convolution():
    """Each mode and factor picks eager's pixels, forwards and backwards, when it is deferred."""
    image, weight = whole(2, 8, 70, 70), whole(8, 8, 3, 3, seed=1).requires_grad_()
    results = []
    for factor in (2, 2.01, 1.005, 0.7, (2.01, 1)):
        for _ in range(2):
            resized = F.interpolate(F.conv2d(image, weight, padding=1), scale_factor=factor)
            loss = F.conv2d(resized, weight.detach().sign()).sum()
        results += [resized, *torch.autograd.grad(loss, weight)]
    return results


def case_resizing_in_float64_after_a_convolution():
    image, weight = whole(64, 16, 6, 6), whole(128, 16, 3, 3, seed=1)
    return [F.interpolate(F.conv2d(image, weight, padding=1).double()[:2], 74) for _ in range(2)]


def case_constant_slices_have_no_spread():
    """The mean of equal values is that value, in every norm and dtype."""
    results = []
    for dtype in (torch.float32, torch.float64, torch.bfloat16):
        x = (rand(256, 1) * 100).to(dtype).expand(256, 771).contiguous()
        results += [F.layer_norm(x, (771,), eps=1e-12), x.std(1), x.t().contiguous().var(0)]
        results += [x.std(1) == 0, torch.var_mean(x, 1)[1] == x[:, 0]]
    huge = torch.full((64, 768), 1e306, dtype=torch.float64)
    return results, huge.var(1)


def case_extremes_name_their_own_zeros():
    """min, max and aminmax along any dimension return the first of the zeros."""
    x = (rand(300, 200) > 0) * 0.0 * rand(300, 200, seed=1)
    found = [reduce(dim).values for reduce in (x.max, x.min, x.half().max) for dim in (0, 1)]
    return [values.signbit() for values in (*found, *x.aminmax(dim=1))]


def case_attention_whose_output_is_changed_before_backward():
    leaves = [rand(2, 4, 48, 32, seed=seed).requires_grad_() for seed in range(3)]
    out = F.scaled_dot_product_attention(*leaves)
    out.data.fill_(-1)
    return torch.autograd.grad(out.sum(), leaves)


def case_attention_gradients_by_chunks_of_keys():
    """As in ring attention, each chunk is given the output and logsumexp of the whole."""
    aten = torch.ops.aten
    grad, query, key, value = (rand(2, 4, 96, 32, seed=seed) for seed in range(4))
    whole = aten._scaled_dot_product_flash_attention_for_cpu(query, key, value)
    backward = aten._scaled_dot_product_flash_attention_for_cpu_backward
    chunks = zip(key.chunk(2, 2), value.chunk(2, 2), strict=True)
    return [backward(grad, query, *chunk, *whole, 0.0, False) for chunk in chunks]


def case_attention_gradients_of_rows_that_a_finite_mask_hides():
    leaves = [rand(2, 4, 48, 32, seed=seed).requires_grad_() for seed in range(3)]
    mask = torch.zeros(48, 48)
    mask[:5] = torch.finfo(mask.dtype).min
    out = F.scaled_dot_product_attention(*leaves, mask)
    return torch.autograd.grad(out, leaves, rand(*out.shape, seed=3))


def case_attention_with_a_scale_that_is_not_positive():
    query, key, value = (rand(2, 4, 48, 32, seed=seed) for seed in range(3))
    return [
        F.scaled_dot_product_attention(query, key, value, is_causal=True, scale=scale)
        for scale in (-0.1, -0.1, 0.0, 0.0)
    ]

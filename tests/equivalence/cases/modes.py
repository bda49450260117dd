"""Global settings and thread modes apply when an op is issued, not when it runs."""

import warnings

import torch
import torch.nn.functional as F
from support.values import N, layout, outcome, rand
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils.flop_counter import FlopCounterMode


def case_denormals_flushed_between_issue_and_read():
    tiny = torch.full((64,), 1e-30).clone()
    kept = tiny * 1e-10
    torch.set_flush_denormal(True)
    try:
        kept_bits = kept.view(torch.int32).tolist()
        flushed = tiny * 1e-10
    finally:
        torch.set_flush_denormal(False)
    return kept_bits, flushed.view(torch.int32).tolist()


def case_deterministic_mode_fills_empty_tensors():
    before = torch.ones(N) * 2
    torch.use_deterministic_algorithms(True)
    try:
        filled = [torch.empty(N), torch.empty_like(before), before.new_empty(3, dtype=torch.int32)]
        exact = (rand(N).exp() * 3).sum().view(torch.int32)
    finally:
        torch.use_deterministic_algorithms(False)
    return filled, exact, before


def case_onednn_switched_between_issue_and_read():
    image, kernel = rand(2, 8, 20, 20) * 2, rand(8, 8, 3, 3, seed=1) * 0.1
    with_onednn = F.conv2d(image, kernel)
    with torch.backends.mkldnn.flags(enabled=False):
        seen = with_onednn.numpy().copy()
        without = F.conv2d(image, kernel)
    return seen, without


def case_matmul_precision_changed_before_reading():
    a, b = rand(96, 96) * 0.3, rand(96, 96, seed=1) * 0.3
    precise = a @ b
    torch.set_float32_matmul_precision("medium")
    try:
        return precise.numpy().copy()
    finally:
        torch.set_float32_matmul_precision("highest")


def case_default_device_changed_before_reading():
    ones = torch.ones(N) * 2 + torch.arange(N)
    with torch.device("meta"):
        seen = ones.tolist()
        meta = torch.ones(3) * 2
    return seen, str(meta.device)


def case_one_expression_under_two_default_dtypes():
    whole, results = torch.arange(N), []
    for dtype in (torch.float32, torch.float64, torch.bfloat16, torch.float32):
        torch.set_default_dtype(dtype)
        try:
            results += [whole / 7, whole * 0.1, whole > 2048.5, torch.where(whole > 5, 0.1, 2)]
        finally:
            torch.set_default_dtype(torch.float32)
    return results


def case_composite_ops_under_inference_mode():
    """Their C++ bodies mix ops with raw pointers, views and in-place writes."""
    with torch.inference_mode():
        x, weight = rand(4, 6, 8) * 0.5, rand(8, 8, seed=1) * 0.5
        index = (torch.arange(24) * 5 % 8).view(4, 6)
        return [
            F.linear(x, weight, weight[0]),
            x.transpose(0, 1) @ weight,
            torch.einsum("bij,jk->bki", x, weight),
            F.layer_norm(x, (8,)),
            F.rms_norm(x, (8,)),
            F.group_norm(x, 2),
            F.scaled_dot_product_attention(x[None], x[None], x[None], is_causal=True),
            F.cross_entropy(x.flatten(0, 1), index.flatten()),
            F.one_hot(index),
            F.embedding(index, weight),
            F.pad(x, (1, 2), mode="circular"),
            F.interpolate(x, scale_factor=2.0, mode="linear"),
            F.cosine_similarity(x, x + 1),
            torch.quantile(x + 1, 0.3, dim=1),
            torch.cov(x[0] * 2),
            torch.cdist(x, x + 1),
            torch.kron(weight, weight[:2] + 1),
            torch.tensor_split(x + 1, index[0, :2] + 1, dim=2),
            torch.repeat_interleave(x[0, 0] + 1, index[0, 1] + 1),
            torch.where(x + 1 > 1),
            torch.isclose(x, x + 1e-9),
            torch.gradient(x * 2, dim=1),
            torch.linalg.matrix_power(weight * 0.5, 3),
        ]


def case_composite_views_under_inference_mode_still_alias():
    with torch.inference_mode():
        x = rand(4, 6) * 2
        aliases = [x.reshape(-1), x.flatten(), x.contiguous(), x.to(torch.float32), x.chunk(2)[1]]
        aliases += [x.narrow(1, 1, 3), x.T, x.type_as(x), F.dropout(x, training=False), x.real]
        copies = [x.t().reshape(-1), x.t().contiguous(), x.double(), x.to(x.dtype, copy=True)]
        x.add_(1)
        for alias in aliases:
            alias.mul_(1.5)
        return [alias is x for alias in aliases], aliases, copies


def case_recurrent_and_attention_modules_without_autograd():
    torch.manual_seed(0)
    layers = [nn.LSTM(8, 8, 2), nn.GRU(8, 8), nn.RNN(8, 8, bidirectional=True)]
    encoder = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    results = []
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            x = rand(5, 3, 8) * 2
            results += [[layer(x + 1) for layer in layers], encoder(x - 1)]
    return results


def case_inference_tensors_and_views_of_normal_ones():
    normal = rand(N) * 2
    with torch.inference_mode():
        view, frozen = normal[1:], normal + 1
        view.add_(1)
    outside = frozen[1:]
    weight = rand(N).requires_grad_()
    errors = [outcome(lambda: frozen._version), outcome(lambda: frozen * weight)]
    errors += [outcome(lambda: outside.mul_(2)), outcome(frozen.requires_grad_)]
    return [t.is_inference() for t in (view, frozen, outside)], errors, normal._version, frozen


def case_reading_inside_other_modes_adds_no_calls():
    calls = []

    class Logged(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            calls.append(getattr(func, "__qualname__", func.__name__))
            return func(*args, **(kwargs or {}))

    x, leaf = rand(16, 16), rand(3)
    product, other = (x * 2) @ x, x + 1
    with FlopCounterMode(display=False) as flops:
        product.tolist()
    with Logged():
        other.tolist()
        leaf.requires_grad = True
        leaf.requires_grad_(False)
        leaf.grad = None
        gradient = leaf.grad
    return flops.get_total_flops(), calls, gradient


def case_first_read_inside_a_transform():
    captured = [rand(5) * 2 + step for step in range(3)]

    def scaled(index):
        return lambda t: (t * captured[index].tolist()[0] + captured[index]).sum()

    x = rand(3, 5, seed=1)
    transforms = (torch.func.vmap, torch.func.grad, torch.func.functionalize)
    results = [transform(scaled(index))(x) for index, transform in enumerate(transforms)]
    return results, captured, [t.requires_grad for t in captured]


def case_one_op_with_arguments_that_change_its_result_type():
    """Inferred metadata may be memoised only on everything that decides it."""
    whole, real = torch.arange(6).view(2, 3), rand(2, 3)
    results = [whole * other for other in (2, 2.0, True, 2j, torch.tensor(2.0).double())]
    results += [real.half() * other for other in (torch.tensor(2.0), torch.tensor([2.0]), 2.0)]
    results += [whole.div(2, rounding_mode=mode) for mode in (None, "floor", "trunc")]
    results += [real.sum(0, keep, dtype=to) for keep in (True, False) for to in (None, torch.half)]
    results += [torch.full((2,), value) for value in (1, 1.0, True)]
    results += [torch.arange(*bounds) for bounds in ((3,), (4,), (3.0,), (0, 1, 0.3), (5, 0, -2))]
    results += [whole.clamp(min=low) for low in (1, 1.5)] + [whole**power for power in (2, 2.0)]
    return [layout(result) for result in results], results


def case_one_op_with_scalars_that_are_checked_by_value():
    small, half = torch.arange(6, dtype=torch.int8) + 1, rand(6).half() + 1
    outcomes = []
    for value in (1, 2, 300, -1, 0, 70000, 1):
        outcomes += [outcome(lambda v=value: small.clone().fill_(v))]
        outcomes += [outcome(lambda v=value: small.clamp(min=v)), outcome(lambda v=value: small**v)]
        outcomes += [outcome(lambda v=value: small // v), outcome(lambda v=value: small % v)]
        outcomes += [outcome(lambda v=value: half.masked_fill(half > 0, v))]
        outcomes += [outcome(lambda v=value: half.add(half, alpha=v))]
        outcomes += [outcome(lambda v=value: F.softshrink(half, v))]
        outcomes += [outcome(lambda v=value: F.smooth_l1_loss(half, half, beta=v))]
        outcomes += [outcome(lambda v=value: torch.arange(0, 5, v))]
    return outcomes


def case_warnings_repeat_with_their_statement():
    x, counts = rand(5, 1) * 2, []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(4):
            x.var(1)
            x.std(0, correction=5)
            torch.mul(x, 2, out=torch.zeros(2))
            x.expand(5, 3).masked_fill_(x > 0, 1)
            counts.append(len(caught))
    return counts, x


def case_thread_count_decides_how_a_sum_rounds():
    original, x = torch.get_num_threads(), rand(400_001).abs()
    totals = []
    try:
        for count in (1, 2, 3, 1):
            torch.set_num_threads(count)
            totals.append((x * 1.1).sum())
    finally:
        torch.set_num_threads(original)
    return totals

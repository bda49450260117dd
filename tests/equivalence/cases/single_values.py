"""A tensor has one value, however often and by whichever route it is computed."""

import torch
import torch.nn.functional as F
from support.values import LARGE, rand

INEXACT = (torch.exp, torch.tanh, torch.sigmoid, torch.erf, F.gelu, lambda t: t.abs().sqrt())


def case_consumed_in_a_kernel_then_stored_alone():
    agreed = []
    for function in INEXACT:
        y = function(rand(LARGE))
        doubled = y * 2
        doubled.data_ptr()
        agreed.append(bool((y.numpy() * 2 == doubled.numpy()).all()))
    return agreed


def case_consumed_by_two_kernels_in_separate_flushes():
    agreed = []
    for function in INEXACT:
        y = function(rand(601, 499))
        peak = y.amax(1, keepdim=True)
        peak.data_ptr()
        agreed.append(bool((y == peak).any(1).all()))
        agreed.append(torch.equal(y.sort(1).values[:, -1:], peak))
    return agreed


def case_consumed_again_after_settings_changed():
    y = rand(LARGE).tanh()
    peak = (y * 1).max().item()
    torch.use_deterministic_algorithms(True)
    try:
        return y.numpy().max().item() == peak, (y * 1).max().item() == peak
    finally:
        torch.use_deterministic_algorithms(False)


def case_reduction_consumed_then_read():
    x = rand(601, 499)
    agreed = []
    for dim in (0, 1, (0, 1)):
        total = (x * 1.1).sum(dim, keepdim=True)
        centred = x - total
        centred.data_ptr()
        agreed.append(bool((x.numpy() - total.numpy() == centred.numpy()).all()))
    return agreed


def case_softmax_consumed_then_read():
    weights = (rand(601, 499) * 3).softmax(1)
    peak = weights.amax(1)
    peak.data_ptr()
    return bool((weights.numpy().max(1) == peak.numpy()).all())


def case_product_consumed_by_an_epilogue_then_read():
    x, weight, bias = rand(96, 128), rand(128, 128, seed=1), rand(128, seed=2)
    agreed = []
    for _ in range(8):
        y = F.linear(x, weight, bias)
        active = y.relu()
        active.data_ptr()
        agreed.append(bool((y.numpy().clip(min=0) == active.numpy()).all()))
    return agreed


def case_gradient_of_a_maximum_finds_its_element():
    found = []
    for reduce in (torch.max, torch.amax, lambda t: t.norm(float("inf")), torch.median):
        x = rand(LARGE).requires_grad_()
        peak = reduce((x * 0.3).exp())
        peak.item()
        peak.backward()
        found.append((x.grad.count_nonzero(), x.grad.isfinite().all()))
    return found


def case_unstored_result_outlives_changes_to_its_inputs():
    x, scale = rand(LARGE) * 1, torch.tensor(3.0)
    y = x * scale + 1
    count = (y > 0).sum().item()
    scale.add_(1)
    x[::2].zero_()
    x.data_ptr()
    again = (y > 0).sum().item()
    x.numpy()[:] = 5
    return count, again, y


def case_unstored_result_is_written_in_part():
    x = rand(601, 499)
    y = x * 2 + 1
    y.amax().item()
    y[3].zero_()
    y.amin().item()
    y.t()[5].add_(1)
    return y


def case_uninitialised_memory_keeps_its_bits():
    x = torch.empty(LARGE, dtype=torch.int32)
    first = x ^ 1
    first.data_ptr()
    (rand(LARGE) * 2).data_ptr()
    return torch.equal(x ^ 1, first)

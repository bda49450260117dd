"""Chains of ops give the values that the same ops give one at a time."""

import torch
import torch.nn.functional as F
from support.values import N, rand

NAN, INF = float("nan"), float("inf")


def _tile(values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype).repeat(N // len(values) + 1)[:N].clone()


def case_nan_propagates_through_min_max_clamp():
    """maximum, minimum, clamp and relu propagate NaN; fmax and fmin drop it."""
    a = _tile([NAN, 1.0, -INF, INF, -2.0, 0.5, NAN]) * 2
    b = _tile([0.0, NAN, 3.0, -INF, INF]) + 1
    pairs = [op(a, b) + 1 for op in (torch.maximum, torch.minimum, torch.fmax, torch.fmin)]
    unary = [a.relu() * 2, a.clamp(-1, 1) + 1, a.clamp(min=b), a.clamp(2, -2), F.hardtanh(a)]
    return pairs, unary, a.sign(), a.nan_to_num(7.0, 8.0, 9.0), ~(a < b), a != a


def case_reductions_with_nan_and_ties():
    """Arg-reductions pick the first NaN or first tie, wherever in the row it lies."""
    x = (torch.arange(7 * N) % 11).float().view(7, N)
    for row, column in enumerate((0, 15, 16, 2050, N - 1)):
        x[row, column] = NAN
    x[1, 3000] = NAN
    x[6] = -INF
    y = x * 2 - 3
    return y.argmax(1), y.argmin(1), y.amax(1), tuple(y.min(1)), y.argmax(0), y.max()


def case_argmax_of_transposed_uses_logical_order():
    """A flat argmax counts positions in logical order, not in memory order."""
    found = []
    for seed in range(10):
        x = rand(61, 73, seed=seed).mul_(4).floor_().clamp_(-6, 6)
        found.append(((x.t() + 1).argmax(), (x.flip(1) * 2).argmin()))
    return found


def case_signed_zero_survives():
    """The sign of zero is kept or dropped as IEEE arithmetic says."""
    x = _tile([0.0, -0.0, 1.0, -1.0, -0.25])
    results = [x + 0.0, x - 0.0, x * 0.0, -x, 0.0 - x, x.abs(), x.ceil(), x.trunc(), x.round()]
    results += [x * -0.0, x + -0.0, x.relu()]
    return [r.signbit() for r in results], 1 / (x * 0.0), torch.atan2(x * 0.0, -x.abs() - 1)


def case_algebraic_identities_do_not_hold():
    """x*0, x-x, x/x, (x+c)-c and log(exp(x)) are computed, not simplified."""
    x = _tile([INF, NAN, 0.0, 1.5, -3.0, 200.0, 3e38])
    return x * 0, x - x, x / x, (x + 1e8) - 1e8, x.exp().log(), x.sqrt() ** 2, x * 4 / 4, x == x


def case_product_is_rounded_before_subtraction():
    """A product is rounded before the next op, so subtracting the same product gives zero."""
    a, b = rand(N) * 1000, rand(N, seed=1) * 1000
    product = torch.from_numpy(a.numpy().copy() * b.numpy().copy()).clone()
    a, b = a.clone(), b.clone()
    return [(a * b - product).count_nonzero().item() for _ in range(12)]


def case_integer_overflow_wraps_at_each_op():
    """Integer intermediates wrap at their own width before the next op reads them."""
    out = []
    for dtype in (torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64):
        info = torch.iinfo(dtype)
        x = _tile([info.max, info.min, info.max - 1, 3, 0, info.max // 2 + 1, 77], dtype)
        out.append((x + 1 > x, x * 2 // 2, (-x).long(), x.abs() >= 0, (x * x).long(), x.sum()))
    return out


def case_division_and_remainder_signs():
    """Floor, truncation, remainder and fmod follow their own sign rules for every dtype."""
    out = []
    for dtype in (torch.int32, torch.int64, torch.float32):
        a = _tile([7, -7, 6, -6, 0, 1, -1], dtype) * 3
        b = _tile([2, -2, 3, -3, 8], dtype)
        trunc = torch.div(a, b, rounding_mode="trunc")
        out.append((a // b, trunc, a % b, a.fmod(b), a // 4, a % -4, 17 % b, a / b))
    return out


def case_float_floor_division_near_integers():
    """Float floor division is exact, and division by a constant is a true division."""
    steps = torch.arange(N, dtype=torch.float32)
    halves = steps * 0.5
    return halves // 0.1, halves.double() // 0.1, (steps * 41 / 41).floor(), halves.round()


def case_promotion_with_scalars_and_zero_dim():
    """Python scalars and 0-dim tensors promote by category; 1-element vectors by width."""
    others = [3, 2.5, True, torch.tensor(3), torch.tensor(2.5, dtype=torch.float64)]
    others += [torch.tensor([3]), torch.tensor([2.5], dtype=torch.float64)]
    out = []
    for dtype in (torch.bool, torch.uint8, torch.int32, torch.float16, torch.float32):
        x = _tile([0, 1, 100, 120, 5]).to(dtype)
        results = [x * other + other for other in others]
        out.append([(str(r.dtype), r) for r in results])
    return out


def case_low_precision_rounds_after_every_op():
    """bfloat16 and float16 intermediates are rounded, and may overflow, between ops."""
    x = rand(N) * 3
    out = []
    for dtype, big in ((torch.bfloat16, 512.0), (torch.float16, 4096.0)):
        low = x.to(dtype)
        out.append(((low + big) - big, low * 30000 / 30000, (low.float() - x) * big))
    return out


def case_large_sums_stay_accurate():
    """Long sums do not drift as a single running accumulator would."""
    x = torch.full((3_000_017,), 0.1)
    ones = torch.ones(70_001, dtype=torch.bfloat16)
    columns = torch.full((400_003, 3), 0.3)
    return (x * 3).sum(), (x + 1).mean(), (ones * 2).sum(), (columns + 1).sum(0), x.cumsum(0)[-1]


def case_variance_and_softmax_at_extremes():
    """Variance survives a large mean or scale, and softmax large or masked logits."""
    x = rand(5, N)
    logits = x * 300
    logits[1] = -INF
    logits[2, ::2] = -INF
    spread = ((x + 1e4).var(1), (x * 1e25).std(1) / 1e25, (x * 1e-25).std(1) * 1e25)
    return spread, logits.softmax(1), logits.logsumexp(1), (x * 200).sigmoid(), (x * 200).tanh()


def case_bool_arithmetic_and_conversion():
    """Bool addition saturates, and any nonzero value including NaN converts to True."""
    a = _tile([0.0, 0.25, NAN, -0.0, -3.0, 1e-30, 256.0]).bool()
    b = _tile([0, 256, 2, 1 << 32, 0], torch.int64).bool()
    return (a + b).int(), (a * b) ^ ~a, (a + a).sum(), (~b).float() * 2, a > b, (a | b).all()


def case_empty_tensors_flow_through_chains():
    """Empty tensors broadcast, reduce to identities and concatenate."""
    x = rand(N)
    empty = x[x > 100] * 2 + 1
    wide = x[:, None] * empty
    product = torch.ones(65, 0) @ torch.ones(0, 67) + 2
    folded = (empty.sum(), empty.prod(), empty.mean(), (empty > 0).all(), wide.sum(1))
    return folded, list(wide.shape), product, torch.cat([empty, x + 1, empty])


def case_conjugate_and_negative_bits():
    """Conjugate and negative views are honoured for both reading and writing."""
    z = torch.complex(rand(N), rand(N, seed=1)) * (1 + 2j)
    conj = z.conj()
    imag = conj.imag
    product, scaled = conj * z + conj, imag * 2 + 1
    imag.add_(3)
    conj.mul_(1j)
    flags = (conj.is_conj(), imag.is_neg(), product.is_conj(), scaled.is_neg())
    return flags, torch.view_as_real(product), scaled, torch.view_as_real(z), z.abs()


def case_python_scalars_change_every_step():
    """A repeated chain uses each step's scalars, including 0, 1, inf and equal pairs."""
    x = rand(N)
    values = [0.5] * 8 + [0.75, 1.0, 0.0, -1.0, 2, 0.5, INF, 1e-3, NAN, 3.0]
    out = []
    for index, value in enumerate(values):
        limit = 0.5 + index // 9
        y = torch.add(x * value, x, alpha=limit).clamp(max=limit)
        out.append(F.leaky_relu(y, 0.1 * limit).numpy().copy())
    return out


def case_very_long_unobserved_chain():
    """Tens of thousands of ops can be issued before anything is read."""
    x = torch.arange(N, dtype=torch.int32)
    for step in range(10_000):
        x = (x + step) & 0xFFFF
    return x


def case_a_tensor_has_one_value():
    """A result that a kernel has already consumed shows the same bits when it is read later."""
    x = rand(600, N).requires_grad_()
    y = (x * 0.3).exp()
    peak = y.amax(1)
    peak.tolist()
    stored = torch.from_numpy(y.detach().numpy().copy())
    peak.sum().backward()
    return (stored == peak[:, None]).any(1), x.grad.isfinite().all(), (x.grad != 0).any(1)


def case_one_chain_with_scalars_of_each_type_and_on_each_side():
    """A kernel that is remembered for one type of scalar must not be given another's bits."""
    x, out = rand(N), []
    for value in (1, 1, 1, 1.0, 1.0, 1.0, 2, 2.5):
        for expression in (torch.sub(x, value), torch.sub(value, x), torch.full((N,), value) * x):
            out.append((expression * 3).numpy().copy())
        out.append((x.clone().fill_(value) + x * value).numpy().copy())
    return out

"""Errors and warnings come from the statement that causes them, and work goes on after."""

import warnings

import torch
import torch.nn.functional as F
from support.values import N, rand


def _outcome(statement):
    """Run a statement, discarding its result unread, and name what it raised."""
    try:
        statement()
    except Exception as error:
        return type(error).__name__
    return "ok"


def case_index_out_of_range_in_unused_result():
    """One bad computed index raises at once, even though the result is never used."""
    x = rand(N) * 2
    index = torch.arange(N) + 1
    outcomes = {
        "index": _outcome(lambda: x[index]),
        "index_select": _outcome(lambda: x.index_select(0, index)),
        "gather": _outcome(lambda: x.gather(0, index)),
        "take": _outcome(lambda: x.take(index)),
        "negative_embedding": _outcome(lambda: F.embedding(index - 2, x[:, None])),
        "negative_index": _outcome(lambda: x[index - 2]),
    }
    return outcomes, x[index - 1] + 1


def case_integer_division_by_computed_zero():
    """Integer division raises on the step whose divisor has a zero, and only on that step."""
    x = torch.arange(N) * 3 + 1
    log = []
    for step in range(14):
        stage = "divisor"
        try:
            divisor = torch.arange(N).flip(0) + abs(step - 11)
            stage = "divide"
            quotient = x // divisor + x % divisor
            stage = "read"
            log.append(quotient.sum().item())
        except RuntimeError as error:
            log.append((stage, str(error)))
    return log, _outcome(lambda: x % 0), _outcome(lambda: x.fmod(0)), _outcome(lambda: x / 0)


def case_cholesky_retried_with_jitter():
    """A failed factorisation raises LinAlgError where a retry loop can catch it."""
    matrix = torch.diag(torch.linspace(-0.5, 3, 65, dtype=torch.float64)) + 0.001
    failures = []
    for jitter in (0.0, 0.01, 0.1, 1.0):
        try:
            factor = torch.linalg.cholesky(matrix + jitter * torch.eye(65))
            break
        except torch.linalg.LinAlgError:
            failures.append(jitter)
    return failures, factor, torch.linalg.cholesky_ex(matrix * 2).info


def case_scalar_does_not_fit_dtype():
    """Scalars that overflow the dtype are rejected by exactly the ops that check them."""
    small, half = (rand(N) * 20).to(torch.int8) + 1, rand(N).half() * 2
    outcomes = {
        "fill": _outcome(lambda: small.fill_(300)),
        "add": _outcome(lambda: small + 300),
        "alpha": _outcome(lambda: torch.add(small, small, alpha=300)),
        "clamp": _outcome(lambda: small.clamp(max=300)),
        "masked_fill": _outcome(lambda: half.masked_fill(half > 0, -1e9)),
        "full": _outcome(lambda: torch.full((N,), 1e39)),
        "huge": _outcome(lambda: small.long() + 2**70),
    }
    return outcomes, small, half


def case_inplace_on_overlapping_memory():
    """Writing to an expanded or partly overlapping tensor raises and changes nothing."""
    x = rand(N) * 2 + 1
    wide = x.expand(3, N)
    outcomes = {
        "expanded": _outcome(lambda: wide.add_(1)),
        "expanded_out": _outcome(lambda: torch.mul(wide, 2, out=wide)),
        "shifted_add": _outcome(lambda: x[1:].add_(x[:-1])),
        "shifted_copy": _outcome(lambda: x[1:].copy_(x[:-1])),
        "whole": _outcome(lambda: x.add_(x)),
        "disjoint": _outcome(lambda: x[:2000].mul_(x[2000:4000])),
    }
    return outcomes, x


def case_shape_errors_keep_type_and_message():
    """Shape and dimension errors carry the usual type and text."""
    x = rand(67, 71) * 2
    log = []
    for statement in (
        lambda: x + x.t(),
        lambda: x @ x,
        lambda: x.softmax(2),
        lambda: x.sum(-3),
        lambda: (x.t() * 2).view(-1),
        lambda: torch.cat([x, x.t()]),
        lambda: (x[0] * 2).add_(x),
        lambda: x.select(0, 67),
        lambda: x[:0].amax(0),
        lambda: bool(x > 0),
    ):
        try:
            statement()
            log.append("ok")
        except Exception as error:
            log.append((type(error).__name__, str(error)))
    return log, x + 1


def case_dtype_errors_are_not_papered_over():
    """Ops that reject a dtype keep rejecting it inside a chain."""
    x = rand(N) * 2
    whole, mask = x.long() + 1, x > 0
    outcomes = {
        "inplace_narrowing": _outcome(lambda: whole.mul_(0.5)),
        "inplace_divide": _outcome(lambda: whole.div_(2)),
        "bool_subtract": _outcome(lambda: mask - mask),
        "bool_negate": _outcome(lambda: -mask),
        "float_bitwise": _outcome(lambda: x & x),
        "integer_mean": _outcome(lambda: whole.mean()),
        "negative_power": _outcome(lambda: whole**-1),
        "mixed_dot": _outcome(lambda: x @ x.double()),
        "float_alpha": _outcome(lambda: torch.add(whole, whole, alpha=0.5)),
        "float_condition": _outcome(lambda: torch.where(x, x, x)),
    }
    return outcomes, whole


def case_losses_check_their_values():
    """Losses and samplers reject bad values produced by earlier ops."""
    logits = rand(N, 5) * 2
    target = torch.arange(N) % 6
    outcomes = {
        "class": _outcome(lambda: F.cross_entropy(logits, target)),
        "probability": _outcome(lambda: F.binary_cross_entropy(logits, logits.sigmoid())),
        "one_hot": _outcome(lambda: F.one_hot(target, 5)),
        "multinomial": _outcome(lambda: torch.multinomial(logits.log(), 2, True)),
        "bincount": _outcome(lambda: torch.bincount(target - 1)),
        "assert": _outcome(lambda: torch._assert_async((logits < 1).all())),
    }
    return outcomes, F.cross_entropy(logits, target, ignore_index=5)


def case_work_continues_after_errors():
    """Writes issued before an error happen exactly once, and later work is unaffected."""
    x, total = rand(N), torch.zeros(N)
    failed = []
    for step in range(12):
        try:
            x.add_(1)
            picked = (x * 2)[torch.arange(N) - (step % 4 == 3) * 2 * N]
            total += picked
        except IndexError:
            failed.append(step)
            x.mul_(0.5)
    return failed, x, total, x._version, total._version


def case_warnings_come_from_the_issuing_statement():
    """Kernel warnings are raised once, while the statement runs, not when values are read."""
    x = rand(N) * 2
    counts = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        out = torch.zeros(3)
        torch.add(x, 1, out=out)
        counts.append(len(caught))
        spread = (x[:, None] + 1).var(1)
        counts.append(len(caught))
        out.tolist(), spread.tolist()
        counts.append(len(caught))
    return counts, [(w.category.__name__, w.filename == __file__) for w in caught], out, spread


def case_warning_promoted_to_error():
    """With warnings as errors the issuing statement raises, and later reads do not."""
    x = rand(N, 1) + 1
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        quiet = (x * 2).std(1)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return _outcome(quiet.tolist), _outcome(lambda: (x * 3).std(1)), _outcome(x.tolist)

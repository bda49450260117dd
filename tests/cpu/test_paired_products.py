"""bfloat16 products through oneDNN's microkernel, on CPUs that multiply the type."""

import random

import pytest
import torch
import torch.nn.functional as F
from support.processes import run_source
from support.runtime import counter, eager_process, needs_routines, start_counting
from support.values import rand, whole

import torchy
from torchy import _C

pytestmark = [
    needs_routines,
    pytest.mark.skipif(
        torch.backends.cpu.get_cpu_capability() != "AVX512"
        or not torch.cpu._is_avx512_bf16_supported(),
        reason="needs AVX-512 BF16",
    ),
]


@pytest.fixture(autouse=True)
def _pairing():
    _C.assume_processor(intel=False, bfloat16=True)
    yield
    _C.assume_host()


def factors(rng, values):
    m = rng.choice([3, 17, 48, 64])
    n = rng.choice([128, 130, 191, 700])
    k = rng.choice([192, 250, 256, 258, 700])
    if rng.random() < 0.5:
        b = values(n, k + 2).bfloat16()[:, 1:-1].t()
    else:
        k += rng.randrange(2)
        b = values(k, n + 3).bfloat16()[:, 1:-2]
    return values(n).bfloat16(), values(m, k + 1).bfloat16()[:, 1:], b


def test_sums_of_whole_numbers_are_exact(auto):
    rng = random.Random(0)
    for _ in range(40):
        bias, a, b = factors(rng, whole)
        want = torch.addmm(bias.double(), a.double(), b.double()).bfloat16().relu()
        # The last calls use a packed weight.
        for _ in range(4):
            assert torch.equal(torch.addmm(bias, a, b).relu(), want), (a.shape, b.stride())
    assert counter("rewrites")["paired_product"] == 160


def test_it_is_about_as_accurate_as_eager_and_repeats(auto):
    rng = random.Random(1)
    for _ in range(12):
        tensors = factors(rng, rand)
        with eager_process():
            exact = torch.addmm(*(tensor.double() for tensor in tensors))
            allowed = 2 * (torch.addmm(*tensors) - exact).norm()
        first = torch.addmm(*tensors)
        assert (first - exact).norm() <= allowed
        for count in (1, 2, 5, 3):
            torch.set_num_threads(count)
            assert torch.equal(torch.addmm(*tensors), first)


def test_padding_does_not_spread_what_is_not_finite(auto):
    x, weight = whole(8, 250).bfloat16(), whole(200, 250).bfloat16()
    x[2, -1], weight[5, -1], weight[-1, 0] = float("inf"), float("nan"), float("inf")
    want = F.linear(x.double(), weight.double()).bfloat16()
    torch.testing.assert_close(F.linear(x, weight), want, rtol=0, atol=0, equal_nan=True)
    assert counter("rewrites")["paired_product"] == 1


def test_a_weight_is_packed_until_it_is_written(auto):
    x, weight = whole(8, 256).bfloat16(), whole(256, 256).bfloat16()
    before = counter("packed_bytes")
    for _ in range(4):
        first = F.linear(x, weight)
        torchy.flush(first)
    assert counter("packed_bytes") - before == weight.nbytes
    weight.neg_()
    assert torch.equal(F.linear(x, weight), -first)


def test_it_is_off_with_onednn(auto):
    x, weight = whole(8, 256).bfloat16(), whole(256, 256).bfloat16()
    pending = F.linear(x, weight)
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        start_counting()
        assert torch.equal(F.linear(x, weight), pending)
        assert "paired_product" not in counter("rewrites")


@pytest.mark.parametrize("instructions", ["AVX2", "AVX512_CORE"])
def test_onednn_may_be_kept_to_older_instructions(instructions):
    source = """
        import torch, torchy
        x = torch.ones(256, 256, dtype=torch.bfloat16)
        assert (x[:8] @ x).unique().tolist() == [256]
    """
    run_source(source, ONEDNN_MAX_CPU_ISA=instructions)

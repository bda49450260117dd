"""Sweeps each math function against a more precise reference, with the manual's bounds."""

import math
import re
from pathlib import Path

import mpmath
import numpy as np
import pytest
import torch
from pointwise_kernels import assert_all, run, same_bits

MANUAL = Path(__file__).parents[2] / "docs/accuracy.md"
ROWS = re.findall(r"^\| `(\w+)` \| ([\d.]+) \| ([\d.]+) \|", MANUAL.read_text(), re.MULTILINE)
BOUNDS = {(row[0], np.float32): float(row[1]) for row in ROWS}
BOUNDS |= {(row[0], np.float64): float(row[2]) for row in ROWS}
WIDER = {np.float32: np.float64, np.float64: np.longdouble}
both_dtypes = pytest.mark.parametrize("dtype", WIDER)


def gaussian(name):
    def reference(x):
        if x.dtype == np.float64:
            return getattr(torch, name)(torch.from_numpy(x)).numpy()
        with mpmath.workdps(25):
            values = [getattr(mpmath, name)(float(number)) for number in x.clip(-40, 40)]
            return np.array([str(value) for value in values], np.longdouble)

    return reference


def sigmoid(x):
    """Like eager's, it is 0 from where exp(-x) overflows."""
    narrow = np.float32 if x.dtype == np.float64 else np.float64
    return np.where(np.isinf(np.exp(-x).astype(narrow)), 0, 1 / (1 + np.exp(-x)))


PLAIN = "sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh hypot"
INVERSE = "asin acos atan atan2 asinh acosh atanh"
REFERENCES = {
    **{name: getattr(np, name) for name in PLAIN.split()},
    **{name: getattr(np, "arc" + name[1:]) for name in INVERSE.split()},
    "erf": gaussian("erf"),
    "erfc": gaussian("erfc"),
    "sigmoid": sigmoid,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "pow": np.power,
}


def sweep(dtype, count, seed=0):
    """Any finite bit pattern, the ranges where functions bend, and multiples of pi / 2."""
    rng = np.random.default_rng(seed)
    share = count // 5
    patterns = np.frombuffer(rng.bytes(share * np.dtype(dtype).itemsize), dtype)
    parts = [
        np.where(np.isfinite(patterns), patterns, 1),
        rng.uniform(-2, 2, share),
        rng.normal(size=share) * 10 ** rng.uniform(-1, 3, share),
        rng.normal(size=share) * 2 ** rng.uniform(-30, 45, share),
        np.round(2 ** rng.uniform(0, 44, share)) * (math.pi / 2),
    ]
    return rng.permutation(np.concatenate(parts).astype(dtype))


def compute(name, *operands):
    tensors = [torch.from_numpy(x) if isinstance(x, np.ndarray) else x for x in operands]
    call = dict(zip(("self", "exponent" if name == "pow" else "other"), tensors, strict=False))
    if name == "pow":
        name = "pow.Tensor_Tensor" if torch.is_tensor(tensors[1]) else "pow.Tensor_Scalar"
    return run(name, call, tensors[0].dtype).numpy()


def worst_ulps(got, reference):
    rounded = reference.astype(got.dtype)
    spacing = np.spacing(np.minimum(abs(rounded), np.finfo(got.dtype).max * 0.75))
    settled = (np.isinf(got) & (got == rounded)) | (np.isnan(got) & np.isnan(rounded))
    return np.where(settled, 0, abs(got - reference) / spacing).max()


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@pytest.fixture
def count(request):
    return 4_000_000 if request.config.getoption("--full") else 40_000


def test_the_manual_lists_these_functions():
    assert {name for name, _ in BOUNDS} == set(REFERENCES)


@both_dtypes
@pytest.mark.parametrize("name", REFERENCES)
def test_error_is_within_the_manuals_bound(name, dtype, count):
    if name.startswith("erf") and dtype is np.float64:
        count //= 40
    operands = [sweep(dtype, count)]
    if name in ("atan2", "hypot"):
        operands.append(sweep(dtype, count, seed=1))
    if name == "pow":
        # Results over the whole range, where the error of the logarithm is magnified most.
        reach = 1.2 * np.log(np.finfo(dtype).max) * np.linspace(-1, 1, count)
        operands = [abs(operands[0]), (reach / np.log(abs(operands[0]))).astype(dtype)]
    reference = REFERENCES[name](*(x.astype(WIDER[dtype]) for x in operands))
    assert worst_ulps(compute(name, *operands), reference) <= BOUNDS[name, dtype]


@both_dtypes
@pytest.mark.parametrize("name", ["cos", "cosh", "exp"])
def test_results_near_one_are_all_but_correctly_rounded(name, dtype, count):
    """Formulas subtract 1 from these, which leaves only the last digits."""
    size = np.geomspace(1e-9, 0.02 if name == "exp" else 0.249, count // 2)
    x = np.concatenate([size, -size]).astype(dtype)
    assert worst_ulps(compute(name, x), REFERENCES[name](x.astype(WIDER[dtype]))) <= 0.6


@both_dtypes
@pytest.mark.parametrize("exponent", [4, 1.5, -1.5])
def test_powers_by_multiplication(exponent, dtype, count):
    x = sweep(dtype, count)
    assert worst_ulps(compute("pow", x, exponent), x.astype(WIDER[dtype]) ** exponent) <= 4


@both_dtypes
@pytest.mark.parametrize("form", ["none", "tanh"])
def test_gelu_error_is_relative_to_its_argument(form, dtype, count):
    x = np.linspace(-9, 9, count // (1 if dtype is np.float32 else 40)).astype(dtype)
    wide = x.astype(WIDER[dtype])
    if form == "tanh":
        gate = (1 + np.tanh(math.sqrt(2 / math.pi) * (wide + 0.044715 * wide**3))) / 2
    else:
        gate = gaussian("erfc")(-wide * math.sqrt(0.5)) / 2
    tensor = torch.from_numpy(x)
    got = run("gelu", {"self": tensor, "approximate": form}, tensor.dtype).numpy()
    assert (abs(got - wide * gate) <= 3 * np.spacing(abs(x))).all()


@both_dtypes
def test_whole_powers_and_their_logarithms_are_exact(dtype):
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    triples = [(b, n, b**n) for b in range(2, 200) for n in range(53) if b**n <= limit]
    base, exponent, power = (np.array(column, dtype) for column in zip(*triples, strict=True))
    assert (compute("pow", base, exponent) == power).all()
    assert (compute("pow", -base, exponent) == power * (-1) ** exponent).all()
    assert (compute("exp2", exponent) == 2**exponent).all()
    assert (compute("log2", power[base == 2]) == exponent[base == 2]).all()
    assert (compute("log10", power[base == 10]) == exponent[base == 10]).all()


@both_dtypes
def test_bounded_functions_reach_their_bounds_and_stay_within(dtype):
    near_peaks = np.linspace(-1e-3, 1e-3, 20_001) + np.arange(-4, 5)[:, None] * (math.pi / 2)
    x = np.concatenate([near_peaks.ravel(), np.linspace(-50, 50, 100_001)]).astype(dtype)
    for name in ("sin", "cos", "tanh", "erf", "sigmoid"):
        assert abs(compute(name, x)).max() == 1, name


@both_dtypes
def test_fmod_is_exact_for_any_quotient(dtype, count):
    a, b = sweep(dtype, count), sweep(dtype, count, seed=1)
    call = {"self": torch.from_numpy(a), "other": torch.from_numpy(b)}
    got, want = run("fmod.Tensor", call, call["self"].dtype), torch.from_numpy(np.fmod(a, b))
    assert_all(same_bits(got, want), call, got, want)

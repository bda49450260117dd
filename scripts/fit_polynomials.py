"""Fit the polynomials of torchy.compiler.math and write its coefficients.py.

Run `python scripts/fit_polynomials.py`. It needs mpmath, which torch brings, and prints each fit's
largest weighted error in units of 2**-24 or 2**-53.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mpmath as mp  # type: ignore[import-untyped]

Real = Any
Function = Callable[[Real], Real]

OUTPUT = Path(__file__).parent.parent / "torchy/compiler/math/coefficients.py"
HEADER = '"""Polynomials, lowest power first. Written by scripts/fit_polynomials.py."""\n'
PRECISION = {"float32": 24, "float64": 53}
GRID_POINTS = 300
EXCHANGES = 30
# These coefficients are rounded one at a time, so that the later ones absorb the rounding error.
LEADING_TERMS = 3


@dataclass(frozen=True)
class Fit:
    """Minimise the largest `weight * |polynomial - target|` on an interval."""

    name: str
    meaning: str
    target: Function
    weight: Function
    shapes: dict[str, tuple[int, float, float]]  # By dtype: terms, start and end of the interval.


def odd_fit(name: str, function: Function, end: float, terms: tuple[int, int]) -> Fit:
    return Fit(
        name.upper(),
        f"{name}(x) = x + x**3 * P(x**2)",
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
        both(terms, 0, end**2),
    )


def both(terms: tuple[int, int], start: float, end: float) -> dict[str, tuple[int, float, float]]:
    return {"float32": (terms[0], start, end), "float64": (terms[1], start, end)}


def scaled_erfc(t: Real) -> Real:
    x = 2 * (1 + t) / (1 - t)
    return mp.erfc(x) * mp.exp(x * x) * (1 + 2 * x)


def atanh_ratio(z: Real) -> Real:
    return 2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z)


FITS = [
    Fit(
        "EXP",
        "exp(x) = 1 + x + x**2 * P(x)",
        lambda x: (mp.expm1(x) - x) / x**2,
        lambda x: x**2 / mp.exp(x),
        both((5, 10), -0.3467, 0.3467),
    ),
    Fit(
        "EXPM1",
        "expm1(x) = x + x**2 * P(x)",
        lambda x: (mp.expm1(x) - x) / x**2,
        lambda x: abs(x**2 / mp.expm1(x)),
        both((5, 10), -0.3467, 0.3467),
    ),
    Fit(
        "EXP2",
        "2**x = 1 + x * P(x)",
        lambda x: (2**x - 1) / x,
        lambda x: abs(x) / 2**x,
        both((6, 11), -0.5, 0.5),
    ),
    Fit(
        "LOG",
        "log(1 + x) = x + x**2 * P(x)",
        lambda x: (mp.log1p(x) - x) / x**2,
        lambda x: abs(x**2 / mp.log1p(x)),
        both((8, 20), -0.25, 0.5),
    ),
    Fit(
        "LOG_PAIR",
        "log((1 + x) / (1 - x)) = 2 * x + 2 / 3 * x**3 + x**5 * P(x**2)",
        lambda z: (atanh_ratio(z) - 2 - 2 * z / 3) / z**2,
        lambda z: z**2 / 2,
        both((2, 7), 0, 0.0401),
    ),
    Fit(
        "POW_LOG2",
        "log2((1 + x) / (1 - x)) = x * P(x**2), for float32 powers",
        lambda z: atanh_ratio(z) / mp.ln2,
        lambda z: mp.ln2 / 2,
        {"float64": (5, 0, 0.0401)},
    ),
    Fit(
        "POW_EXP2",
        "2**x = 1 + x * P(x), for float32 powers",
        lambda x: (2**x - 1) / x,
        lambda x: abs(x) / 2**x,
        {"float64": (6, -0.5, 0.5)},
    ),
    odd_fit("sin", mp.sin, 1.585, (4, 8)),
    Fit(
        "COS",
        "cos(x) = 1 + x**2 * P(x**2), and cosh(x) = 1 - x**2 * P(-x**2)",
        lambda z: (mp.cos(mp.sqrt(z)).real - 1) / z,
        abs,
        both((3, 6), -0.0626, 0.0626),
    ),
    odd_fit("sinh", mp.sinh, 1, (3, 7)),
    odd_fit("atan", mp.atan, 1, (8, 20)),
    odd_fit("asin", mp.asin, 0.5, (5, 12)),
    Fit(
        "ERF_SMALL",
        "erf(x) = x + x * P(x**2)",
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
        lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)),
        both((6, 12), 0, 1),
    ),
    Fit(
        "ERF_LARGE",
        "erf(1 + x) = 1 - 2**P(x)",
        lambda x: mp.log(mp.erfc(1 + x), 2),
        lambda x: mp.erfc(1 + x) * mp.ln2,
        {"float32": (6, 0, 3), "float64": (18, 0, 5)},
    ),
    Fit(
        "ERFC",
        "erfc(x) = exp(-x**2) * (1 + P((x - 2) / (x + 2))) / (1 + 2 * x)",
        lambda t: scaled_erfc(t) - 1,
        lambda t: 1 / scaled_erfc(t),
        {"float32": (11, -1, 0.68), "float64": (25, -1, 0.867)},
    ),
    Fit(
        "NORMAL_TAIL",
        "erfc(x / sqrt(2)) / 2 = 2**(x * P(x) - 1)",
        lambda x: (mp.log(mp.ncdf(-x), 2) + 1) / x,
        lambda x: x * mp.ncdf(-x) * mp.ln2,
        {"float32": (7, 0, 6)},
    ),
]


def alternating_peaks(errors: list[Real], count: int) -> list[int]:
    peaks = [0]
    for index, error in enumerate(errors):
        if (error > 0) != (errors[peaks[-1]] > 0):
            peaks.append(index)
        elif abs(error) > abs(errors[peaks[-1]]):
            peaks[-1] = index
    while len(peaks) > count:
        sizes = [abs(errors[index]) for index in peaks]
        least = sizes.index(min(sizes))
        if len(peaks) == count + 1 or least in (0, len(peaks) - 1):
            peaks.pop(0 if sizes[0] < sizes[-1] else -1)
        else:
            # Inner peaks leave in pairs, so that the signs still alternate.
            first = least - 1 if sizes[least - 1] < sizes[least + 1] else least
            del peaks[first : first + 2]
    return peaks


def weighted_errors(polynomial: list[Real], samples: list[tuple[Real, Real, Real]]) -> list[Real]:
    return [weight * (mp.polyval(polynomial[::-1], x) - y) for x, y, weight in samples]


def remez(samples: list[tuple[Real, Real, Real]], terms: int) -> list[Real]:
    """The minimax polynomial through (x, y, weight) samples, by the exchange algorithm."""
    # Lopsided, because a symmetric start is degenerate on a symmetric interval.
    peaks = [(3 * k + 1) * len(samples) // (3 * terms + 3) for k in range(terms + 1)]
    for _ in range(EXCHANGES):
        chosen = [samples[index] for index in peaks]
        rows = [
            [x**power for power in range(terms)] + [(-1) ** k / weight]
            for k, (x, _, weight) in enumerate(chosen)
        ]
        polynomial = list(mp.lu_solve(rows, [y for _, y, _ in chosen]))[:terms]
        previous, peaks = peaks, alternating_peaks(weighted_errors(polynomial, samples), terms + 1)
        if peaks == previous:
            break
    return polynomial


def round_to(number: Real, dtype: str) -> float:
    code = "f" if dtype == "float32" else "d"
    return float(struct.unpack(code, struct.pack(code, float(number)))[0])


def solve(fit: Fit, dtype: str) -> list[float]:
    terms, start, end = fit.shapes[dtype]
    angles = [mp.pi * (k + 0.5) / GRID_POINTS for k in range(GRID_POINTS)]
    grid = [start + (end - start) * (1 - mp.cos(angle)) / 2 for angle in angles]
    samples = [(x, fit.target(x), fit.weight(x)) for x in grid]
    rest = samples
    found: list[float] = []
    while len(found) < min(LEADING_TERMS, terms - 1):
        found.append(round_to(remez(rest, terms - len(found))[0], dtype))
        rest = [(x, (y - found[-1]) / x, weight * abs(x)) for x, y, weight in rest]
    found += [round_to(number, dtype) for number in remez(rest, terms - len(found))]
    worst = max(abs(error) for error in weighted_errors(found, samples))
    print(f"{fit.name:12} {dtype} {float(worst * 2 ** PRECISION[dtype]):.3g}")
    return found


def main() -> None:
    mp.mp.dps = 60
    lines = [HEADER, "# fmt: off"]
    for fit in FITS:
        lines += [f"# {fit.meaning}", f"{fit.name} = {{"]
        for dtype in fit.shapes:
            numbers = [f"{number!r}," for number in solve(fit, dtype)]
            lines.append(f'    "{dtype}": (')
            lines += [" " * 8 + " ".join(numbers[k : k + 3]) for k in range(0, len(numbers), 3)]
            lines.append("    ),")
        lines.append("}")
    OUTPUT.write_text("\n".join([*lines, "# fmt: on", ""]))


if __name__ == "__main__":
    main()

"""Compares fit_curve with SciPy's curve_fit on random parameters and starts.

python benchmarks/compare_curve_fit.py [--series N] [family ...] [--seeds S ...]

Both solvers get the same samples, start and bounds. SciPy always computes in float64. Most of the
time is compilation, so a seed runs each family in one of `CONFIGURATIONS`, and four consecutive
seeds run it in all.
"""

import argparse
import itertools
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy.optimize import curve_fit

import jaxfit

SAMPLE_COUNT = 64
CONFIGURATIONS = list(itertools.product(("float64", "float32"), (False, True)))
"""Each is a dtype, and whether the parameters have bounds."""

COLUMNS = ("Fits", "SciPy at optimum", "As low", "Not OK", "OK but worse", "Only jaxfit at optimum")


class Family(NamedTuple):
    function: Callable
    """(array module, x, *parameters) -> y"""
    x_range: tuple[float, float]
    parameter_ranges: list[tuple[float, float]]
    locations: tuple[int, ...] = ()
    """Indices of positions and phases, whose starts differ from the truth by a shift."""


def compute_gaussian(xp, x, height, center, width):
    return height * xp.exp(-(((x - center) / width) ** 2) / 2)


FAMILIES = {
    "decay": Family(
        lambda xp, x, a, k, c: a * xp.exp(-k * x) + c, (0, 10), [(1, 5), (0.2, 2), (0.2, 2)]
    ),
    "two decays": Family(
        lambda xp, x, a, k, b, m: a * xp.exp(-k * x) + b * xp.exp(-m * x),
        (0, 10),
        [(1, 5), (1.5, 4), (1, 5), (0.1, 0.4)],
    ),
    "stretched decay": Family(
        lambda xp, x, a, tau, b: a * xp.exp(-((x / tau) ** b)),
        (0, 10),
        [(1, 5), (1, 4), (0.4, 1.5)],
    ),
    "Gaussian": Family(
        lambda xp, x, a, m, w, c: compute_gaussian(xp, x, a, m, w) + c,
        (0, 10),
        [(1, 5), (3, 7), (0.4, 1.2), (0.2, 2)],
        (1,),
    ),
    "two Gaussians": Family(
        lambda xp, x, a, m, w, b, n, v: (
            compute_gaussian(xp, x, a, m, w) + compute_gaussian(xp, x, b, n, v)
        ),
        (0, 10),
        [(1, 5), (2, 4), (0.4, 1), (1, 5), (6, 8), (0.4, 1)],
        (1, 4),
    ),
    "Lorentzian": Family(
        lambda xp, x, a, m, w, c: a / (1 + ((x - m) / w) ** 2) + c,
        (0, 10),
        [(1, 5), (3, 7), (0.3, 1.2), (0.2, 2)],
        (1,),
    ),
    "sech² peak": Family(
        lambda xp, x, a, m, w: a / xp.cosh((x - m) / w) ** 2,
        (0, 100),
        [(1, 5), (80, 90), (1.5, 4)],
        (1,),
    ),
    "steep logistic": Family(
        lambda xp, x, a, m, w: a / (1 + xp.exp(-(x - m) / w)),
        (0, 100),
        [(1, 5), (70, 90), (0.7, 2)],
        (1,),
    ),
    "Gompertz": Family(
        lambda xp, x, a, b, k: a * xp.exp(-b * xp.exp(-k * x)), (0, 10), [(1, 5), (3, 20), (0.5, 2)]
    ),
    "Hill": Family(
        lambda xp, x, a, k, n, c: a * x**n / (k**n + x**n) + c,
        (0, 10),
        [(1, 5), (1, 5), (1, 4), (0.2, 2)],
    ),
    "square root": Family(lambda xp, x, d, c: xp.sqrt(4 * d * x) + c, (0, 20), [(1, 5), (0.2, 2)]),
    "hyperbola": Family(
        lambda xp, x, a, b: xp.sqrt(a**2 + (b * x) ** 2), (0, 20), [(1, 5), (0.2, 2)]
    ),
    "sine": Family(
        lambda xp, x, c, a, p: c + a * xp.sin(x + p), (0, 20), [(0.2, 2), (1, 5), (0.3, 6)], (2,)
    ),
    "damped cosine": Family(
        lambda xp, x, a, k, f, p: a * xp.exp(-k * x) * xp.cos(f * x + p),
        (0, 10),
        [(1, 5), (0.1, 0.5), (1.5, 3), (0.3, 3)],
        (2, 3),
    ),
}


class Problems(NamedTuple):
    """All but x have one row for each series."""

    x: np.ndarray
    y: np.ndarray
    truth: np.ndarray
    start: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def draw_problems(family, rng, series_count, is_bounded):
    """Values are exact in float32, so that both solvers get the same problem in either dtype."""
    low, high = np.transpose(family.parameter_ranges)
    truth = rng.uniform(low, high, (series_count, len(low)))
    x = np.linspace(*family.x_range, SAMPLE_COUNT)
    y = family.function(np, x, *truth.T[..., None])
    noise = np.ptp(y, axis=1, keepdims=True) * 10 ** rng.uniform(-3, -1.3, (series_count, 1))
    y += noise * rng.normal(size=y.shape)

    is_location = np.isin(np.arange(len(low)), family.locations)
    errors = rng.uniform(-1, 1, truth.shape)
    start = np.where(is_location, truth + errors * (high - low) / 2, truth * 3**errors)
    lower, upper = np.full_like(truth, -np.inf), np.full_like(truth, np.inf)
    if is_bounded:
        lower = np.zeros_like(truth)
        upper = np.where(
            rng.random(truth.shape) < 0.5, high * rng.uniform(1, 2, truth.shape), upper
        )
    # One series in four starts with one parameter at 0, which is a bound or often a saddle.
    is_zero = rng.integers(4 * len(low), size=(series_count, 1)) == np.arange(len(low))
    start = np.clip(np.where(is_zero, 0, start), lower, upper)
    arrays = x, y, truth, start, lower, upper
    return Problems(*(array.astype(np.float32).astype(float) for array in arrays))


def compute_sse(family, problems, params):
    curves = family.function(np, problems.x, *np.asarray(params, float).T[..., None])
    return np.sum((problems.y - curves) ** 2, axis=1)


def fit_with_scipy(family, problems, starts):
    """The sse of each series, or NaN where curve_fit raises."""
    model, params = partial(family.function, np), np.full_like(starts, np.nan)
    for i, (y, start) in enumerate(zip(problems.y, starts, strict=True)):
        try:
            bounds = problems.lower[i], problems.upper[i]
            params[i], _ = curve_fit(model, problems.x, y, start, bounds=bounds)
        except (RuntimeError, ValueError):
            continue
    return compute_sse(family, problems, params)


def fit_with_jaxfit(family, problems, dtype, is_bounded):
    def model(x, *params):
        return family.function(jnp, x, *params)

    x, y, _, start, lower, upper = (array.astype(dtype) for array in problems)
    pairs = enumerate(zip(lower.T, upper.T, strict=True))
    bounds = {f"p{i}": pair for i, pair in pairs} if is_bounded else None
    return jaxfit.fit_curve(model, x, y, list(start.T), bounds=bounds)


def classify_fits(sse, scipy_sse, optimal_sse):
    """A mask for each of `COLUMNS`. `sse` is NaN where the status is not OK."""
    # With 60 degrees of freedom, a factor of 1.001 is a quarter of a standard error.
    scipy_succeeded = scipy_sse <= 1.001 * optimal_sse
    masks = (
        np.ones_like(scipy_succeeded),
        scipy_succeeded,
        scipy_succeeded & (sse <= 1.001 * scipy_sse),
        scipy_succeeded & np.isnan(sse),
        scipy_succeeded & (sse > 1.001 * scipy_sse),
        ~scipy_succeeded & (sse <= 1.001 * optimal_sse),
    )
    return dict(zip(COLUMNS, masks, strict=True))


def print_row(label, counts):
    print(f"| {label} |", *(f"{counts[column]:,} |" for column in COLUMNS), flush=True)


def compare_family(name, series_count, seed):
    """The label of the configuration that `seed` selects for this family, and its counts."""
    family, family_index = FAMILIES[name], list(FAMILIES).index(name)
    dtype, is_bounded = CONFIGURATIONS[(seed + family_index) % len(CONFIGURATIONS)]
    rng = np.random.default_rng([seed, family_index])
    problems = draw_problems(family, rng, series_count, is_bounded)
    fit = fit_with_jaxfit(family, problems, dtype, is_bounded)
    masks = classify_fits(
        np.where(fit.ok, compute_sse(family, problems, fit.params), np.nan),
        fit_with_scipy(family, problems, problems.start),
        fit_with_scipy(family, problems, problems.truth),
    )
    label = f"{name}, {dtype}{', bounded' * is_bounded}"
    return label, {column: int(mask.sum()) for column, mask in masks.items()}


def compare_solvers(names, series_count, seeds):
    print("| Model |", " | ".join(COLUMNS), "|")
    totals = Counter()
    for seed, name in itertools.product(seeds, names):
        label, counts = compare_family(name, series_count, seed)
        totals.update(counts)
        print_row(label, counts)
    print_row("Total", totals)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(FAMILIES))
    parser.add_argument("--series", type=int, default=250, help="for each family and seed")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    arguments = parser.parse_args()
    # SciPy warns of overflow and of singular covariances on the way from a poor start.
    warnings.simplefilter("ignore")
    compare_solvers(arguments.families, arguments.series, arguments.seeds)

"""How often `fit_exponentials` reaches the optimum, and how often it is OK without reaching it.

Series drawn from the model are compared with SciPy, started at the true parameters. Misspecified,
quantised and low-count series are compared with the best of all rates.
"""

import argparse
import itertools

import numpy as np
from decay_reference import Problem, compute_cost, find_lowest_costs
from decay_series import draw_batch
from scipy.optimize import least_squares

import jaxfit

COLUMNS = "OK | At the optimum | OK, not at the optimum |"
EXACT_COST = 1e-9
"""Costs below this are exact fits of the series of `draw_batch`, which are of order 1 or more."""
PROBLEMS = [
    *(Problem(terms, offset) for terms in (1, 2) for offset in (False, True)),
    Problem(3, offset=False),
    Problem(1, offset=True, poisson=True),
    Problem(2, offset=False, poisson=True),
    Problem(2, offset=True, nonnegative=True),
]


def curve(x, params):
    terms = len(params) // 2
    return (
        np.exp(np.outer(x, params[terms : 2 * terms])) @ params[:terms] + params[2 * terms :].sum()
    )


def hard_decay(rng, terms, offset, longest=1000):
    """x, y and the true parameters of one random series."""
    n = int(np.exp(rng.uniform(np.log(12), np.log(longest))))
    x = [np.linspace(0, 1, n), rng.random(n), np.geomspace(0.003, 1, n)][rng.integers(3)]
    rates = -rng.uniform(0.5, 4) * np.cumprod([1, *rng.uniform(2, 6, terms - 1)])
    amplitudes = rng.uniform(0.3, 1, terms)
    shape = rng.random()
    if shape < 0.2:
        rates[0] *= -0.6  # growth
        amplitudes[0] *= np.exp(-rates[0])
    elif shape < 0.4:
        amplitudes[-1] *= -1  # a rise, then a fall
    params = np.concatenate([amplitudes, rates, rng.uniform(-1, 1, int(offset))])
    y = curve(x, params) + 10 ** rng.uniform(-4, -1) * abs(amplitudes).max() * rng.normal(size=n)
    if n >= 20 and rng.random() < 0.3:
        start = rng.uniform(0.05, 0.6)
        y[(x > start) & (x < start + 0.3)] = np.nan
    span = 10 ** rng.uniform(-2, 3)
    params[terms : 2 * terms] /= span
    return x * span, y, params


def scipy_sse(x, y, params):
    x, y = x[~np.isnan(y)], y[~np.isnan(y)]
    with np.errstate(all="ignore"):
        return 2 * least_squares(lambda p: curve(x, p) - y, params, method="lm", x_scale="jac").cost


def compare_with_scipy(series, terms, offset, dtype):
    """For each series, whether its sse is at most 0.1% above SciPy's, and whether it is OK."""
    x, y = ([row[i].astype(dtype) for row in series] for i in (0, 1))
    goal = np.array(
        [
            scipy_sse(a.astype(float), b.astype(float), row[2])
            for a, b, row in zip(x, y, series, strict=True)
        ]
    )
    longest = max(map(len, x))
    x, y = (
        np.stack([np.pad(a, (0, longest - len(a)), constant_values=np.nan) for a in rows])
        for rows in (x, y)
    )
    fit = jaxfit.fit_exponentials(x, y, terms, offset=offset)
    residuals = fit.residuals(x, y).astype(float)
    sse = np.sum(residuals**2, axis=1, where=~np.isnan(y))
    return np.maximum(sse, fit.sse) <= 1.001 * goal, fit.ok


def compare_with_grid(problem, x, y, weights, lowest_costs, dtype):
    """For each series, whether its cost is at most 0.1% above the lowest, and whether it is OK."""
    options = {"loss": "poisson"} if problem.poisson else {"weights": weights.astype(dtype)}
    if problem.nonnegative:
        options["bounds"] = {"amplitudes": (0, None), "rates": (None, 0)}
        options["bounds"] |= {"offset": (0, None)} if problem.offset else {}
    x, used = x.astype(dtype), ~np.isnan(y)
    fit = jaxfit.fit_exponentials(
        x, y.astype(dtype), problem.terms, offset=problem.offset, **options
    )
    curves = np.where(used, fit.predict(x), 0).astype(float)
    if problem.poisson:
        curves = np.maximum(curves, 0)
    with np.errstate(all="ignore"):
        costs = compute_cost(np.where(used, y, 0), weights * used, curves, problem.poisson)
    return costs <= 1.001 * lowest_costs + EXACT_COST, fit.ok


def print_row(labels, results):
    """`results` has the pair that a comparison returns for each dtype."""
    counts = [(ok.sum(), f"{reached.mean():.1%}", (ok & ~reached).sum()) for reached, ok in results]
    cells = [" / ".join(map(str, column)) for column in zip(*counts, strict=True)]
    print("|", " | ".join([*map(str, labels), *cells]), "|", flush=True)


def print_well_specified(options):
    print(f"| Terms | Offset | {COLUMNS}\n|---|---|--:|--:|--:|")
    for terms, offset in itertools.product(options.terms, (False, True)):
        rng = np.random.default_rng([options.seed, terms, offset])
        series = [hard_decay(rng, terms, offset) for _ in range(options.series)]
        print_row(
            (terms, offset), [compare_with_scipy(series, terms, offset, d) for d in options.dtypes]
        )


def print_misspecified(options):
    print(f"| Terms | Offset | Poisson | Bounds | {COLUMNS}\n|---|---|---|---|--:|--:|--:|")
    for problem in (problem for problem in PROBLEMS if problem.terms in options.terms):
        rng = np.random.default_rng([options.seed, *problem])
        batch = draw_batch(rng, options.series, problem.terms, problem.offset, problem.poisson)
        lowest_costs = find_lowest_costs(problem, *batch)
        print_row(
            problem, [compare_with_grid(problem, *batch, lowest_costs, d) for d in options.dtypes]
        )


def main():
    tables = {"well-specified": print_well_specified, "misspecified": print_misspecified}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", choices=tables, help="print only this table")
    parser.add_argument("--series", type=int, default=500, help="in each row")
    parser.add_argument("--terms", type=int, nargs="+", choices=(1, 2, 3), default=(1, 2, 3))
    parser.add_argument("--dtypes", nargs="+", default=("float64", "float32"))
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    for name in [options.table] if options.table else tables:
        print(f"\n{name} series, {' / '.join(options.dtypes)}\n")
        tables[name](options)


if __name__ == "__main__":
    main()

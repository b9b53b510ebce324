"""How often 95% intervals hold the truth: python benchmarks/intervals.py [--series N] [row ...]

Each series has 128 random x, of which a tenth are gaps, and weights over a factor of ten.
`--stress` runs the cases in which textbook standard errors collapse instead.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

import jaxfit

SAMPLES = 128
PLACES = np.array([0.4, 1.3, 2.5, 3.6])


class Problem(NamedTuple):
    fit: Callable
    curve: Callable
    params: tuple
    noise: float


def _peak(x, height, centre, width, base):
    return height * jnp.exp(-(((x - centre) / width) ** 2) / 2) + base


def _predictors(x):
    return np.stack([x, np.sin(3 * x)], axis=-1)


def _drifting(white, rho):
    noise = white.copy()
    for i in range(1, noise.shape[1]):
        noise[:, i] = rho * noise[:, i - 1] + (1 - rho**2) ** 0.5 * white[:, i]
    return noise


PROBLEMS = {
    "line": Problem(jaxfit.fit_line, lambda x: 2 * x - 1, (2, -1), 0.5),
    "cubic": Problem(
        lambda x, y, **o: jaxfit.fit_polynomial(x, y, 3, **o),
        lambda x: x**3 - 4 * x**2 + 2,
        (1, -4, 0, 2),
        0.5,
    ),
    "regression": Problem(
        lambda x, y, **o: jaxfit.fit_regression(_predictors(x), y, **o),
        lambda x: _predictors(x) @ [2, -1] + 3,
        (2, -1, 3),
        0.5,
    ),
    "decay": Problem(
        lambda x, y, **o: jaxfit.fit_exponentials(x, y, 1, offset=True, **o),
        lambda x: 100 * np.exp(-1.2 * x) + 10,
        (100, -1.2, 10),
        2,
    ),
    "two decays": Problem(
        lambda x, y, **o: jaxfit.fit_exponentials(x, y, 2, **o),
        lambda x: 3 * np.exp(-4 * x) + 2 * np.exp(-x / 2),
        (3, 2, -4, -0.5),
        0.02,
    ),
    "peak": Problem(
        lambda x, y, **o: jaxfit.fit_curve(_peak, x, y, [80, 1.9, 0.6, 12], **o),
        lambda x: 100 * np.exp(-2 * (x - 2) ** 2) + 10,
        (100, 2, 0.5, 10),
        3,
    ),
    "kink": Problem(
        lambda x, y, **o: jaxfit.fit_piecewise(x, y, 2, **o),
        lambda x: abs(x - 2),
        (-1, 2, 1, -2, 2),
        0.1,
    ),
    "faint kink": Problem(
        lambda x, y, **o: jaxfit.fit_piecewise(x, y, 2, **o),
        lambda x: abs(x - 2),
        (-1, 2, 1, -2, 2),
        0.4,
    ),
    "steps": Problem(
        lambda x, y, **o: jaxfit.fit_piecewise(x, y, 2, degree=0, **o),
        lambda x: 1.0 * (x > 2),
        (0, 1),
        0.1,
    ),
}

MEMORIES = {
    "white": lambda white, rng: white,
    "AR(1) 0.5": lambda white, rng: _drifting(white, 0.5),
    "AR(1) 0.85": lambda white, rng: _drifting(white, 0.85),
    "MA(1)": lambda white, rng: (white + 0.8 * np.roll(white, 1, axis=1)) / 1.64**0.5,
    "drift and white": lambda white, rng: (
        (_drifting(white, 0.9) + rng.normal(size=white.shape)) / 2**0.5
    ),
}
"""Ways to correlate noise of variance 1 along x."""

ROWS = [
    *((name, {}) for name in PROBLEMS),
    ("line", {"sigma": True}),
    *(
        (name, {"loss": loss})
        for name in ("line", "cubic", "decay", "peak", "kink")
        for loss in ("huber", "tukey")
    ),
    ("line", {"loss": "huber", "sigma": True}),
    ("decay", {"loss": "poisson"}),
    ("peak", {"loss": "poisson"}),
    ("line", {"errors": "heteroskedastic"}),
    *(
        (name, {"errors": "autocorrelated", "memory": memory})
        for name in ("line", "cubic", "regression")
        for memory in MEMORIES
    ),
]


def coverage(name, options, series):
    """Percentages: for each parameter, and for the curve and a new sample at each of `PLACES`.

    A series that is not OK counts as a miss.
    """
    problem, rng = PROBLEMS[name], np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 4, (series, SAMPLES)))
    weights = 10 ** rng.uniform(-0.5, 0.5, x.shape)
    counts, known = options.get("loss") == "poisson", "sigma" in options

    options = dict(options)
    memory = options.pop("memory", "white")

    def sample(x, weights, memory="white"):
        mean = problem.curve(x) + np.zeros((series, 1))
        if counts:
            return rng.poisson(mean)
        noise = MEMORIES[memory](rng.normal(size=mean.shape), rng)
        return mean + noise * problem.noise / np.sqrt(weights)

    def spread(weights):
        return (
            {}
            if counts
            else {"sigma": problem.noise / np.sqrt(weights)}
            if known
            else {"weights": weights}
        )

    def share(interval, truth):
        return 100 * np.mean(
            (interval[0] <= truth) & (truth <= interval[1]) & fit.ok[:, None], axis=0
        )

    y = np.where(rng.random(x.shape) < 0.1, np.nan, sample(x, weights, memory))
    fit = problem.fit(x, y, **options | spread(weights))
    at, new = _predictors(PLACES) if name == "regression" else PLACES, np.full(len(PLACES), 2.0)
    return {
        "params": share(
            [end[:, : len(problem.params)] for end in fit.param_interval()], problem.params
        ),
        "curve": share(fit.interval(at), problem.curve(PLACES)),
        "new sample": share(
            fit.interval(at, kind="prediction", **spread(new)), sample(PLACES, new)
        ),
    }


class StressCase(NamedTuple):
    fit: Callable
    """(x, y, **options) -> the result."""
    draw: Callable
    """(rng, series_count) -> x, y, the true parameters, and options."""


def draw_drift(rng, series_count, amplitude=0.0, rho=0.99, sigma=np.ones_like, gaps=False):
    """1,000 samples of white noise of size sigma(x), plus AR(1) noise, without a trend."""
    x = np.linspace(0, 1, 1000)
    white, innovations = rng.normal(size=(2, series_count, len(x)))
    y = sigma(x) * white + amplitude * _drifting(innovations, rho)
    if not gaps:
        return x, y, (0, 0), {}
    weights = 10 ** rng.uniform(-0.5, 0.5, len(x))
    y += sigma(x) * white * (weights**-0.5 - 1)
    return x, np.where(rng.random(y.shape) < 0.1, np.nan, y), (0, 0), {"weights": weights}


def draw_counts(rng, series_count, mean, params):
    x = np.linspace(0, 10, 60)
    return x, rng.poisson(mean(x, *params), (series_count, len(x))), params, {}


def draw_quantized(rng, series_count, slope, sigma):
    """Rounding bends the mean, so the true parameters are those of the line through it."""
    x = np.arange(100.0)
    y = np.round(20 + slope * x + sigma * rng.normal(size=(series_count, len(x))))
    return x, y, np.polyfit(x, y.mean(axis=0), 1), {}


def draw_few_samples(rng, series_count, sample_count):
    """Padded with gaps to the shape of `draw_quantized`, so that the fit compiles once."""
    x = np.arange(100.0)
    y = np.where(x < sample_count, rng.normal(size=(series_count, len(x))), np.nan)
    return x, y, (0, 0), {}


def evaluate_line(x, slope, intercept):
    return slope * x + intercept


def evaluate_decay(x, amplitude, rate, offset):
    return amplitude * np.exp(rate * x) + offset


def grow_sigma(x):
    return 0.3 + 1.4 * x


DRIFTS = {
    "white": {},
    "white, growing": {"sigma": grow_sigma},
    "white + 0.3 AR(0.99)": {"amplitude": 0.3},
    "white + 0.3 AR(0.99), gaps and weights": {"amplitude": 0.3, "gaps": True},
    "white, growing + 0.3 AR(0.99)": {"amplitude": 0.3, "sigma": grow_sigma},
    "white + AR(0.9)": {"amplitude": 1, "rho": 0.9},
    "white + AR(0.99)": {"amplitude": 1},
    "white + 0.15 AR(0.99)": {"amplitude": 0.15},
    "white + 0.3 AR(0.997)": {"amplitude": 0.3, "rho": 0.997},
}

STRESS_CASES = {
    **{
        f"autocorrelated, {name}": StressCase(
            partial(jaxfit.fit_line, errors="autocorrelated"), partial(draw_drift, **options)
        )
        for name, options in DRIFTS.items()
    },
    **{
        f"poisson, 20 exp(-x) + {offset}": StressCase(
            lambda x, y: jaxfit.fit_exponentials(x, y, 1, offset=True, loss="poisson"),
            partial(draw_counts, mean=evaluate_decay, params=(20, -1, offset)),
        )
        for offset in (0.03, 0.3)
    },
    **{
        f"poisson, {intercept} + {slope}x": StressCase(
            lambda x, y: jaxfit.fit_curve(evaluate_line, x, y, [1, 1], loss="poisson"),
            partial(draw_counts, mean=evaluate_line, params=(slope, intercept)),
        )
        for slope, intercept in ((0.3, 0.2), (0.1, 0.05))
    },
    **{
        f"{loss}, {name}": StressCase(partial(jaxfit.fit_line, loss=loss), draw)
        for loss in ("huber", "tukey")
        for name, draw in (
            ("round(20 + 0.008x + N(0.25))", partial(draw_quantized, slope=0.008, sigma=0.25)),
            ("round(20 + N(0.4))", partial(draw_quantized, slope=0, sigma=0.4)),
            *((f"{n} samples", partial(draw_few_samples, sample_count=n)) for n in (4, 5, 6, 10)),
        )
    },
}


def measure_stress_case(case, series_count):
    """Table cells: the percentage of OK fits, and among those the coverage of the parameters and
    the first one's median standard error over its standard deviation."""
    x, y, expected, options = case.draw(np.random.default_rng(0), series_count)
    fit = case.fit(x, y, **options)
    lower, upper = fit.param_interval()
    covered = 100 * np.mean(((lower <= expected) & (expected <= upper))[fit.ok], axis=0)
    ratio = np.median(fit.stderr[fit.ok, 0]) / np.std(fit.params[fit.ok, 0])
    return f"{100 * fit.ok.mean():.1f}", ", ".join(f"{c:.1f}" for c in covered), f"{ratio:.2f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="words, one of which a row's name must hold")
    parser.add_argument("--series", type=int, default=20_000)
    parser.add_argument("--stress", action="store_true", help="run STRESS_CASES")
    arguments = parser.parse_args()
    for title, case in STRESS_CASES.items() if arguments.stress else ():
        if not arguments.rows or any(word in title for word in arguments.rows):
            cells = measure_stress_case(case, arguments.series)
            print("|", " | ".join([title, *cells]), "|", flush=True)
    for name, options in () if arguments.stress else ROWS:
        title = ", ".join(
            [name, *(key if value is True else value for key, value in options.items())]
        )
        if not arguments.rows or any(word in title + "." for word in arguments.rows):
            shares = coverage(name, options, arguments.series)
            cells = [f"{values.min():.1f} to {values.max():.1f}" for values in shares.values()]
            last = f"{shares['params'][-1]:.1f}" if "kink" in name else ""
            print("|", " | ".join([title, *cells, last]), "|", flush=True)

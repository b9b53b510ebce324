"""Hard series for every model, and each model's formula in extended precision.

Every series of a batch draws its own layout of x, scales, offsets, gaps, weights and noise. The
formulas take t, which is x moved onto [0, 1], and lead with an axis of series.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxfit

WIDE = np.longdouble
SAMPLES = 48

FEATURES = {
    "layout": ("even", "random", "clusters", "repeats", "geometric", "far point"),
    "x_scale": (0, -30, -15, -4, 4, 15, 30),
    "y_scale": (0, -30, -15, -4, 4, 15, 30),
    "x_offset": ("none", "centred", "near", "far", "far below"),
    "y_offset": ("none", "far"),
    "gaps": ("none", "few", "most", "run", "ends"),
    "decades": (0, 3, 12),
    "noise": (0, 1e-6, 1e-3, 3e-2),
}

DISTORTIONS = ("misspecified", "quantised", "low counts")


class Batch(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    low: np.ndarray
    """t = (x - low)/width. These are (series, 1), in extended precision."""
    width: np.ndarray
    truth: np.ndarray
    """The parameters on t that made y."""
    features: dict

    def t(self, x):
        extra = (..., *[None] * (np.ndim(x) - 2))
        return (x - self.low[extra]) / self.width[extra]

    def rows(self, rows):
        *arrays, features = self
        return Batch(*(a[rows] for a in arrays), {k: v[rows] for k, v in features.items()})


def _layouts(rng, shape):
    even, uniform = np.linspace(0, 1, shape[1]) + np.zeros(shape), rng.random(shape)
    spread = 10 ** rng.uniform(-3, -1, (shape[0], 1))
    clusters = (1 - spread) * rng.integers(0, 4, shape) / 3 + spread * uniform
    far = np.where(even == 1, 1, spread * uniform)
    return [even, uniform, clusters, np.round(11 * uniform) / 11, 1e-4**even, far]


def _gaps(rng, shape):
    place, uniform = np.linspace(0, 1, shape[1]), rng.random(shape)
    a, b = np.sort(rng.random((2, shape[0], 1)), axis=0)
    return [
        uniform < 0,
        uniform < 0.1,
        uniform < 0.8,
        (a < place) & (place < b),
        (place < a / 2) | (place > b),
    ]


def draw(case, rng, series, dtype, **fixed):
    """A batch for `case`. Features that are not `fixed` are drawn for each series."""
    shape, digits = (series, SAMPLES), np.finfo(dtype).precision
    features = {
        name: np.array([fixed[name]] * series) if name in fixed else rng.choice(choices, series)
        for name, choices in FEATURES.items()
    }

    def pick(name, values):
        return np.select([features[name][:, None] == c for c in FEATURES[name]], values, values[0])

    def some(low, high):
        return 10 ** rng.uniform(low, high, (series, 1))

    far = some(1, 0.6 * digits)
    width = (some(-0.5, 0.5) * 10.0 ** features["x_scale"][:, None]).astype(WIDE)
    low = width * pick("x_offset", [0 * far, -0.5, some(-1, 0), far, -far])
    size = some(-0.5, 0.5) * 10.0 ** features["y_scale"][:, None]
    level = pick("y_offset", [0 * far, some(1, 0.6 * digits)])
    size /= np.where(size > 1, 1 + level, 1)
    if case.counts:
        size, level = some(0.5, 5), 0 * level
    t = pick("layout", _layouts(rng, shape))
    if case.variables:
        t = np.stack([t, t + some(-3, 0) * rng.random(shape), rng.random(shape)], axis=-1)
    extra = (..., *[None] * (t.ndim - 2))
    batch = Batch(
        (low[extra] + width[extra] * t).astype(dtype), None, None, low, width, None, features
    )

    truth = case.truth(rng, size.astype(WIDE), level)
    curve = case.formula(batch.t(batch.x), truth)[0].astype(float)
    weights = 10 ** (-features["decades"][:, None] * rng.random(shape))
    if case.counts:
        y = rng.poisson(curve).astype(float)
    else:
        noise = features["noise"][:, None] * size * rng.normal(size=shape)
        noise *= np.sqrt(weights.min(axis=1, keepdims=True) / weights) ** rng.integers(
            0, 2, (series, 1)
        )
        spikes = (rng.random(shape) < 0.1) * ("loss" in case.options)
        y = curve + noise * np.where(spikes, 30, 1)
        weights *= some(-6, 6)
    y[pick("gaps", _gaps(rng, shape))] = np.nan
    return batch._replace(y=y.astype(dtype), weights=weights.astype(dtype), truth=truth)


def distort(case, batch, rng):
    """The batch with a y that the model doesn't describe: one of `DISTORTIONS` for each series."""
    shape, t = batch.y.shape, batch.t(batch.x).astype(float)
    t = t[..., 0] if case.variables else t
    kinds = rng.choice(DISTORTIONS, len(t))
    curve = case.formula(batch.t(batch.x), batch.truth)[0].astype(float)
    spread = np.ptp(curve, axis=1, keepdims=True)
    spread = np.where(spread > 0, spread, np.abs(curve[:, :1]))

    def draw_magnitude(low, high):
        return 10 ** rng.uniform(low, high, (len(t), 1))

    location = rng.random((len(t), 1))
    terms = [t, t > location, (1 + np.sin(draw_magnitude(0.5, 1.5) * t + 6 * location)) / 2]
    extra = np.choose(rng.integers(0, 3, (len(t), 1)), terms) * spread * draw_magnitude(-2, 0)
    step = spread * draw_magnitude(-2, -0.3)
    if case.counts:
        extra, step = np.round(extra), np.ceil(step)
    # The mean count at the highest point is from 1 to 30.
    baseline = 0 if case.counts else curve.min(axis=1, keepdims=True)
    count_size = np.max(curve - baseline, axis=1, keepdims=True) / draw_magnitude(0, 1.5)
    counts = rng.poisson((curve - baseline) / np.where(count_size > 0, count_size, 1), shape)
    choices = [
        batch.y + extra,
        np.round(batch.y / step) * step,
        counts if case.counts else baseline + count_size * counts,
    ]
    y = np.select([kinds[:, None] == kind for kind in DISTORTIONS], choices)
    y = np.where(np.isnan(batch.y), np.nan, y).astype(batch.y.dtype)
    return batch._replace(y=y, features={**batch.features, "distortion": kinds})


@dataclass(frozen=True)
class Case:
    call: Callable
    """(batch, x, y, **options) -> the fit."""
    truth: Callable
    """(rng, size, level) -> parameters on t."""
    formula: Callable
    """(t, parameters) -> the curve, and its derivative by each parameter that has an error."""
    found: Callable
    """(fit, batch) -> parameters on t, or at least those that the curve isn't linear in."""
    reported: Callable | None = None
    """(parameters, batch, t of the origin) -> `params`, in operations that allow complex steps."""
    options: dict = field(default_factory=dict)
    variables: int = 0
    linear: bool = False
    local: bool = False
    """Whether the fit promises only the optimum nearest to its start."""

    @property
    def counts(self):
        return self.options.get("loss") == "poisson"

    def fit(self, batch, traced=False):
        def call(x, y, weights):
            return self.call(batch, x, y, weights=weights, **self.options)

        if not traced:
            return call(*batch[:3])
        with jax.enable_x64(batch.y.dtype == np.float64):
            return jax.tree.map(np.asarray, jax.jit(call)(*batch[:3]))


def _each(parameters):
    return [column[:, None] for column in parameters.T]


def _combined(columns, parameters):
    return sum(c * p for c, p in zip(columns, _each(parameters), strict=False)), columns


def _coefficients(count, *more):
    """Random ones, of which the first is the constant; and then a draw from each range."""

    def truth(rng, size, level):
        values = rng.normal(size=(len(size), count))
        values[:, :1] += level
        return np.hstack([size * values, *(rng.uniform(*ends, size.shape) for ends in more)])

    return truth


def _unknown(fit, batch):
    return 0 * batch.truth


def polynomial(degree, **options):
    def reported(parameters, batch, zero):
        own = _each(parameters)
        return np.hstack(
            [
                sum(
                    math.comb(j, power) * own[j] * zero ** (j - power)
                    for j in range(power, degree + 1)
                )
                / batch.width**power
                for power in range(degree, -1, -1)
            ]
        )

    return Case(
        lambda _, x, y, **options: jaxfit.fit_polynomial(x, y, degree, **options),
        _coefficients(degree + 1),
        lambda t, p: _combined([t**power for power in range(degree + 1)], p),
        _unknown,
        reported,
        options,
        linear=True,
    )


def line(**options):
    def call(_, x, y, **options):
        return jaxfit.fit_line(x, y, **options)

    return replace(polynomial(1, **options), call=call)


def regression():
    def reported(parameters, batch, zero):
        slopes = parameters[:, 1:]
        return np.hstack([slopes / batch.width, parameters[:, :1] + zero * slopes.sum(1)[:, None]])

    return Case(
        lambda _, x, y, **options: jaxfit.fit_regression(x, y, **options),
        _coefficients(4),
        lambda t, p: _combined([np.ones_like(t[..., 0]), *np.moveaxis(t, -1, 0)], p),
        _unknown,
        reported,
        variables=3,
        linear=True,
    )


def piecewise(segments, degree, join, given=False):
    """The breaks follow the coefficients of the truncated powers."""
    added = range({"free": 0, "continuous": 1, "smooth": degree}[join], degree + 1)
    count = degree + 1 + (segments - 1) * len(added)
    ranges = [((i + 0.6) / segments, (i + 1.4) / segments) for i in range(segments - 1)]

    def call(batch, x, y, **options):
        if given:
            options["breaks"] = (batch.low + batch.width * batch.truth[:, count:]).astype(y.dtype)
        return jaxfit.fit_piecewise(x, y, segments, degree=degree, join=join, **options)

    def formula(t, parameters):
        steps = [(t >= b) * (t - b) ** p for b in _each(parameters[:, count:]) for p in added]
        return _combined([t**power for power in range(degree + 1)] + steps, parameters)

    def found(fit, batch):
        # Offsets from the origin "first" aren't rounded to the size of x.
        real = batch.t(fit.origin[:, None]) + fit.break_offsets / batch.width
        breaks = batch.t(fit.breaks) if join == "free" or given else real
        return np.hstack([0 * batch.truth[:, :count], breaks])

    return Case(
        call,
        _coefficients(count, *ranges),
        formula,
        found,
        options={"origin": "first"},
        linear=given,
    )


def exponentials(terms, offset, **options):
    """The parameters are in the order of `params`."""
    positive = bool(options.get("bounds") or options.get("loss") == "poisson")

    def truth(rng, size, level):
        shape = (len(size), terms)
        rates = -np.cumprod(rng.uniform([0.5] + [3] * (terms - 1), 8, shape), axis=1)[:, ::-1]
        rates[:, -1] *= np.where(positive | (rng.random(len(size)) < 0.8), 1, -0.5)
        amplitudes = rng.uniform(0.3, 1, shape) * (1 if positive else rng.choice([1, 1, -1], shape))
        return np.hstack([size * amplitudes, rates, *[size * (level + 0.2)] * offset])

    def formula(t, parameters):
        own = _each(parameters)
        curves = [np.exp(rate * t) for rate in own[terms : 2 * terms]]
        slopes = [a * t * curve for a, curve in zip(own, curves, strict=False)]
        curve = _combined(curves, parameters)[0] + sum(own[2 * terms :])
        return curve, curves + slopes + [np.ones_like(t)] * offset

    def moved(parameters, stretch, shift):
        amplitudes, rates, rest = np.split(parameters, [terms, 2 * terms], axis=1)
        return np.hstack([amplitudes * np.exp(rates * shift), rates * stretch, rest])

    return Case(
        lambda _, x, y, **options: jaxfit.fit_exponentials(x, y, terms, offset=offset, **options),
        truth,
        formula,
        lambda fit, b: moved(fit.params.astype(WIDE), b.width, b.low - fit.origin[:, None]),
        lambda parameters, batch, zero: moved(parameters, 1 / batch.width, zero),
        options,
    )


def gaussian(x, height, centre, width, base):
    return height * jnp.exp(-(((x - centre) / width) ** 2) / 2) + base


def peak(**options):
    def truth(rng, size, level):
        shape = size.shape
        return np.hstack(
            [size, rng.uniform(0.3, 0.7, shape), rng.uniform(0.1, 0.3, shape), size * (level + 0.2)]
        )

    def formula(t, parameters):
        height, centre, width, base = _each(parameters)
        z = (t - centre) / width
        bell = np.exp(-z * z / 2)
        slope = height * bell * z / width
        return height * bell + base, [bell, slope, slope * z, np.ones_like(t)]

    def reported(parameters, batch, zero=None):
        height, centre, width, base = _each(parameters)
        return np.hstack([height, batch.low + batch.width * centre, batch.width * width, base])

    def found(fit, batch):
        height, centre, width, base = _each(fit.params.astype(WIDE))
        return np.hstack([height, batch.t(centre), width / batch.width, base])

    def call(batch, x, y, **options):
        start = batch.truth * [0.8, 1.05, 1.2, 1] + 0.1 * batch.truth[:, :1] * [0, 0, 0, 1]
        return jaxfit.fit_curve(
            gaussian, x, y, list(reported(start, batch).astype(y.dtype).T), **options
        )

    return Case(call, truth, formula, found, reported, options, local=True)


CASES = {
    "line": polynomial(1),
    "cubic": polynomial(3),
    "degree 7": polynomial(7),
    "regression": regression(),
    "spline": piecewise(3, 2, "smooth", given=True),
    "steps": piecewise(3, 0, "free"),
    "free lines": piecewise(2, 1, "free"),
    "kink": piecewise(2, 1, "continuous"),
    "two kinks": piecewise(3, 1, "continuous"),
    "decay": exponentials(1, True),
    "two decays": exponentials(2, False),
    "bounded decays": exponentials(2, False, bounds={"amplitudes": (0, None), "rates": (None, 0)}),
    "counted decay": exponentials(1, True, loss="poisson"),
    "peak": peak(),
    "counted peak": peak(loss="poisson"),
    "huber line": line(loss="huber"),
    "tukey line": line(loss="tukey"),
}

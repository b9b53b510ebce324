"""Random series that a sum of exponentials describes badly, or only weakly."""

import numpy as np

KINDS = (
    "drift",
    "step",
    "extra term",
    "missing term",
    "oscillation",
    "outliers",
    "quantised",
    "low counts",
    "weak signal",
)


def draw_log_uniform(rng, low, high):
    return np.exp(rng.uniform(np.log(low), np.log(high)))


def draw_positions(rng, n):
    """n values in [0, 1]: even, random and sorted, random and unsorted, or logarithmic."""
    layouts = [np.linspace(0, 1, n)] * 2
    layouts += [np.sort(rng.random(n)), rng.random(n), np.geomspace(0.003, 1, n)]
    return layouts[rng.integers(len(layouts))]


def draw_mean(rng, t, kind, terms, offset):
    """A sum of decays of order 1, with the departure from the model that `kind` names."""
    term_count = terms + (kind == "extra term") - (kind == "missing term")
    rates = -draw_log_uniform(rng, 1, 40 / terms) * np.cumprod([1, *rng.uniform(2, 8, terms)])
    amplitudes = rng.uniform(0.3, 1, terms + 1) * np.where(rng.random(terms + 1) < 0.2, -1, 1)
    amplitudes[0] = abs(amplitudes[0])
    mean = np.exp(np.outer(t, rates[:term_count])) @ amplitudes[:term_count]
    mean += offset * draw_log_uniform(rng, 0.01, 1)
    size = draw_log_uniform(rng, 0.03, 1) * rng.choice([-1, 1])
    if kind == "drift":
        mean += size * t ** rng.integers(1, 3)
    elif kind == "step":
        mean += size * (t > rng.uniform(0.05, 0.95))
    elif kind == "oscillation":
        mean += size / 2 * np.sin(draw_log_uniform(rng, 4, 200) * t + rng.uniform(0, 2 * np.pi))
    elif kind == "outliers":
        ranks = rng.choice([0, 1, 2, -1, -2, -3, *rng.integers(len(t), size=3)], 2)
        mean[np.argsort(t)[ranks]] += 3 * size * rng.uniform(-1, 1, 2)
    return mean


def draw_series(rng, kind, terms, offset, counts, max_length):
    """x, y and weights, each padded to `max_length`. With `counts`, y is Poisson-distributed."""
    n = int(draw_log_uniform(rng, 12, max_length + 1))
    t, weights = draw_positions(rng, n), np.ones(n)
    mean = draw_mean(rng, t, kind, terms, offset)
    if counts or kind == "low counts":
        peak_range = (1, 20) if kind in ("low counts", "weak signal") else (10, 3000)
        y = rng.poisson(np.abs(mean) * draw_log_uniform(rng, *peak_range)).astype(float)
    else:
        if rng.random() < 0.2:
            weights = 10 ** rng.uniform(-1, 1, n)
        noise_range = (0.05, 1) if kind == "weak signal" else (0.001, 0.1)
        y = mean + draw_log_uniform(rng, *noise_range) * rng.normal(size=n) / np.sqrt(weights)
    if kind == "quantised":
        resolution = np.ceil(y.max() / 8 + 1) if counts else draw_log_uniform(rng, 0.03, 0.6)
        y = resolution * np.round(y / resolution)
    if n >= 20 and rng.random() < 0.3:
        gap_start = rng.uniform(0.05, 0.6)
        y[(t > gap_start) & (t < gap_start + 0.3) | (rng.random(n) < 0.05)] = np.nan
    x = t * draw_log_uniform(rng, 0.01, 1000)
    padding = (0, max_length - n)
    return np.pad(x, padding), np.pad(y, padding, constant_values=np.nan), np.pad(weights, padding)


def draw_batch(rng, series_count, terms, offset, counts=False, max_length=64):
    """x, y and weights of shape (series_count, max_length). Row i is of kind i % len(KINDS).

    Values are exact in float32, so both precisions fit the same data.
    """
    kinds = (KINDS[i % len(KINDS)] for i in range(series_count))
    rows = [draw_series(rng, kind, terms, offset, counts, max_length) for kind in kinds]
    return np.stack(rows, axis=1).astype(np.float32).astype(float)

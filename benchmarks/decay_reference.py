"""The lowest cost of a sum of exponentials over all rates, in NumPy and float64.

Every combination of a dense grid of rates is scored by linear least squares. The best one in each
cell of a coarse partition is then refined by Levenberg-Marquardt. The result is the cost of an
actual curve, so a fit whose cost is higher is certainly not the global optimum.

Term i is amplitudeᵢ·exp(rateᵢ·(t - endᵢ)) on t in [0, 1], where endᵢ is 1 if the term starts as
growth and 0 otherwise. Parameters are ordered as amplitudes, offset, rates.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

GRID_SIZES = {1: 240, 2: 64, 3: 24}
BAND_COUNT = 8
MAX_STARTS = 10
ITERATIONS = 40
MIN_MEAN = 1e-9


class Problem(NamedTuple):
    terms: int
    offset: bool
    poisson: bool = False
    nonnegative: bool = False
    """Whether the amplitudes and the offset are at least 0, and the rates at most 0."""


def compute_cost(y, weights, curve, poisson):
    """The sse or the deviance over the last axis. A negative Poisson mean is penalised."""
    if not poisson:
        return np.sum(weights * (y - curve) ** 2, axis=-1)
    mean = np.maximum(curve, MIN_MEAN)
    deviance = 2 * (xlogy(y, y / mean) - y + mean) + (mean - curve) ** 2 / MIN_MEAN
    return np.sum(weights * deviance, axis=-1)


def solve_normal_equations(gram, moments, damping=0.0):
    diagonal = np.einsum("...ii->...i", gram)
    ridge = (damping + 1e-13) * diagonal + 1e-200
    gram = gram + ridge[..., None] * np.eye(gram.shape[-1])
    return np.linalg.solve(gram, moments[..., None])[..., 0]


def choose_starts(problem, t, y, weights):
    """Starting parameters for one series: (start_count, parameter_count)."""
    size, used = GRID_SIZES[problem.terms], np.unique(t[weights > 0])
    fastest_decay, fastest_growth = 8 / used[1], 0 if problem.nonnegative else 8 / (1 - used[-2])
    grid = 2 * np.sinh(np.linspace(*np.arcsinh([-fastest_decay / 2, fastest_growth / 2]), size))
    columns = np.vstack([np.exp(grid[:, None] * (t - (grid[:, None] > 0))), np.ones_like(t)])
    if problem.poisson:
        weights = weights / (y + 1)
    gram, moments = (columns * weights) @ columns.T, columns @ (weights * y)
    combinations = np.array(list(itertools.combinations(range(size), problem.terms)))
    indices = np.pad(combinations, ((0, 0), (0, int(problem.offset))), constant_values=size)
    gram, moments = gram[indices[:, :, None], indices[:, None]], moments[indices]
    linear = solve_normal_equations(gram, moments, 1e-10)
    if problem.nonnegative:
        free = linear > 0
        linear = solve_normal_equations(gram * free[:, None] * free[..., None], moments * free)
        linear = np.maximum(linear, 0)
    costs = np.einsum("ci,cij,cj->c", linear, gram, linear) - 2 * np.sum(linear * moments, axis=1)
    order = np.argsort(costs)
    cells = (combinations * BAND_COUNT // size) @ BAND_COUNT ** np.arange(problem.terms)
    best = order[np.sort(np.unique(cells[order], return_index=True)[1])[:MAX_STARTS]]
    return np.hstack([linear[best], grid[combinations[best]]])


def refine_starts(problem, t, y, weights, params):
    """The cost after `ITERATIONS` steps from each of `params`: (series_count, start_count)."""
    terms, linear_count = problem.terms, problem.terms + problem.offset
    t, y, weights = t[:, None], y[:, None], weights[:, None]
    elapsed = t[:, :, None] - (params[..., linear_count:, None] > 0)
    is_rate = np.arange(params.shape[-1]) >= linear_count
    signs = np.where(is_rate, -1, 1)

    def evaluate_curve(params):
        shapes = np.exp(np.maximum(params[..., linear_count:, None] * elapsed, -100))
        parts = params[..., :terms, None] * shapes
        return parts.sum(axis=-2) + params[..., terms:linear_count].sum(-1)[..., None], shapes

    def take_step(params, damping, free):
        curve, shapes = evaluate_curve(params)
        ones = np.ones_like(shapes[..., : int(problem.offset), :])
        slopes = params[..., :terms, None] * elapsed * shapes
        jacobian = np.concatenate([shapes, ones, slopes], axis=-2)
        step_weights = weights / np.maximum(curve, MIN_MEAN) if problem.poisson else weights
        weighted = jacobian * step_weights[..., None, :]
        gradient = (weighted @ (y - curve)[..., None])[..., 0]
        if problem.nonnegative:
            free = free & ((params != 0) | (signs * gradient > 0))
        gram = (weighted @ jacobian.mT) * free[..., None] * free[..., None, :]
        params = params + solve_normal_equations(gram, gradient * free, damping)
        return np.maximum(signs * params, 0) * signs if problem.nonnegative else params

    def evaluate_cost(params):
        return compute_cost(y, weights, evaluate_curve(params)[0], problem.poisson)

    cost = evaluate_cost(params)
    damping = np.full((*cost.shape, 1), 1e-3)
    for _ in range(ITERATIONS):
        trial = take_step(params, damping, np.ones_like(is_rate))
        trial = take_step(trial, damping * problem.poisson, ~is_rate)
        trial_cost = evaluate_cost(trial)
        accepted = (trial_cost < cost)[..., None]
        params, cost = np.where(accepted, trial, params), np.fmin(trial_cost, cost)
        damping = np.where(accepted, damping / 5, damping * 8)
    return cost


def find_lowest_costs(problem, x, y, weights):
    """The lowest cost of each row of `x`, `y` and `weights`. NaN in `y` marks a gap."""
    used = ~np.isnan(y)
    low, high = (end(np.where(used, x, np.nan), axis=1)[:, None] for end in (np.nanmin, np.nanmax))
    t, y, weights = (np.where(used, a, 0) for a in ((x - low) / (high - low), y, weights))
    costs = []
    with np.errstate(all="ignore"):
        for first in range(0, len(y), 25):
            block = [a[first : first + 25] for a in (t, y, weights)]
            starts = np.stack([choose_starts(problem, *row) for row in zip(*block, strict=True)])
            costs.append(refine_starts(problem, *block, starts).min(axis=1))
    return np.concatenate(costs)

"""Further descents for a series whose first few steps from the user's start found no optimum."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.batch.kernel import Series
from jaxfit.models.pointwise import Bounds, Pointwise
from jaxfit.numerics.iteration import Minimum, best_of_starts
from jaxfit.numerics.matrices import entries
from jaxfit.numerics.sums import sums

DAMPINGS = (0.1, 1.0, 1e3, 1e-3)
"""The initial damping of each descent from the user's start."""

SPREADS = (0.0, 1e-3, 0.03, 0.3)
"""For each of those, the perturbation of a parameter that starts at 0 or on a bound. Such a start
is often a saddle point, or makes the curve independent of another parameter."""

RELATIVE_ATTEMPT = 1
"""The index of the descent that damps each parameter by its size, and not by its curvature."""

RESTART_COUNT = 8
"""The number of further descents, with every parameter perturbed. They share one step limit."""


def _perturb_start(start: Array, bounds: Bounds, noise: Array, spread: Array) -> Array:
    """`start`, with each parameter moved by up to about `spread` times its size, within `bounds`.

    `noise` is in (-1, 1). It differs between parameters, which separates terms that start equal.
    """
    lower, upper = bounds
    width = upper - lower
    size = jnp.where(start == 0, jnp.where(jnp.isfinite(width), width, 1), jnp.abs(start))
    distance = spread * jnp.abs(noise) * jnp.minimum(size, width)
    moved = jnp.where(start == 0, distance, start * 3 ** (spread * noise))
    moved = jnp.where(moved <= lower, start + distance, moved)
    moved = jnp.where(moved >= upper, start - distance, moved)
    return jnp.where(spread > 0, jnp.clip(moved, lower, upper), start)


def _has_correlated_residuals(kernel: Pointwise, series: Series, minimum: Minimum) -> Array:
    """Whether the lag-1 autocorrelation is significant, as it is at a poor local minimum."""
    x, y, weights = kernel.samples(series)
    values = kernel.complete(series, entries(minimum.point.params * minimum.units))
    curve = kernel.function(values, x, series.given[1]) / series.scale
    residuals = jnp.where(weights > 0, jnp.sqrt(weights) * (y - curve), 0)
    lagged, squares = sums(residuals * jnp.roll(residuals, 1), residuals**2)
    return lagged > jnp.minimum(3 / jnp.sqrt(series.count.astype(y.dtype)), 0.4) * squares


def search_minimum(kernel: Pointwise, series: Series, start: Array, effort: int) -> Minimum:
    """The lowest minimum of descents from `start`, and if need be from perturbed starts."""
    infinity = jnp.full_like(start, jnp.inf)
    bounds = kernel.bounds(series) or (-infinity, infinity)
    start = jnp.clip(start, *bounds)
    attempt_count, steps = len(DAMPINGS) + RESTART_COUNT, kernel.steps(effort)
    noise = np.random.default_rng(0).uniform(-1, 1, (attempt_count, len(start)))
    is_on_bound = (start == bounds[0]) | (start == bounds[1])

    def run_attempt(index: Array, _: Minimum) -> Minimum:
        is_restart, schedule_index = index >= len(DAMPINGS), index % len(DAMPINGS)
        spread = jnp.asarray(SPREADS, start.dtype)[schedule_index] * (is_on_bound | (start == 0))
        spread = jnp.where(is_restart, 1, spread)
        return kernel.descend(
            series,
            _perturb_start(start, bounds, jnp.asarray(noise, start.dtype)[index], spread),
            effort,
            steps=jnp.where(is_restart, -(-steps // RESTART_COUNT), steps),
            damping=jnp.asarray(DAMPINGS, start.dtype)[schedule_index],
            relative=schedule_index == RELATIVE_ATTEMPT,
        )

    def needs_attempt(index: Array, best: Minimum) -> Array:
        # An interior minimum that the user's start leads to stands, however poor: the start may
        # select one peak of several.
        is_final = (index == len(DAMPINGS)) & ~best.held.any()
        is_doubtful = _has_correlated_residuals(kernel, series, best) & ~is_final
        is_valid = jnp.isfinite(best.point.cost) | is_on_bound.any()
        return (index < attempt_count) & is_valid & (~best.sound | is_doubtful)

    return best_of_starts(run_attempt, needs_attempt, start)

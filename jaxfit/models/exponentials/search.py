"""The least-squares optimum, from one start or from as many as a hard series needs."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import Array

from jaxfit.batch.kernel import Samples
from jaxfit.models.exponentials.grid import build_grid, exchange_term, find_grid_optima
from jaxfit.models.exponentials.terms import Terms
from jaxfit.numerics.elimination import factorise
from jaxfit.numerics.iteration import RESCUES, Limits, Minimum, Point, best_of_starts, minimise


def descend(
    terms: Terms, samples: Samples, rates: Array, limits: Limits, rescues: int = 0
) -> Minimum:
    damped = jnp.asarray([0] * terms.linear + [1] * terms.number, rates.dtype)
    project, start = partial(terms.project, samples), terms.at_rates(rates)
    return minimise(project, start, limits, damping=0.0, damped=damped, rescues=rescues)


def search_rates(
    terms: Terms,
    samples: Samples,
    rates: Array,
    limits: Limits,
    sst: Array,
    is_resolved: Callable[[Point, Array], Array],
) -> Minimum:
    """The lowest minimum from each grid optimum, from `rates`, and from exchanging each term.

    `is_resolved` takes a point and the root of its covariance.
    """
    grid = build_grid(samples)
    optima = find_grid_optima(terms, samples, grid)
    extra_starts = rates[None]
    if terms.number > 1:
        # With little noise, the grid's spacing can hide a fast term.
        fast_rates = -6 * 4.0 ** jnp.arange(terms.number, dtype=rates.dtype)
        extra_starts = jnp.stack([rates, fast_rates])
    exchange_count = terms.number if terms.number > 1 else 0

    def should_continue(turn: Array, best: Minimum) -> Array:
        # A curve that does no better than noise needs no other start, unless it would be OK.
        has_signal = (sst - best.point.cost) * limits.dof > 20 * best.point.cost
        has_signal |= sst < limits.size / 2
        turn_count = optima.count + len(extra_starts) + exchange_count
        is_ok = best.sound & is_resolved(best.point, factorise(best.point.curvature).root)
        return (turn < turn_count) & (has_signal | is_ok)

    def descend_from_start(turn: Array, best: Minimum) -> Minimum:
        extra_index = turn - optima.count
        start = extra_starts.at[jnp.maximum(extra_index, 0)].get(mode="clip")
        start = jnp.where(extra_index < 0, optima.rates.at[turn].get(mode="clip"), start)
        if exchange_count:
            term, best_rates = extra_index - len(extra_starts), best.point.params[terms.linear :]
            exchanged = exchange_term(terms, samples, grid, best_rates, jnp.maximum(term, 0))
            start = jnp.where(term < 0, start, exchanged)
        return descend(terms, samples, start, limits, RESCUES if terms.number > 1 else 0)

    return best_of_starts(descend_from_start, should_continue, terms.at_rates(rates))

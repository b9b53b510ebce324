"""Starting rates for a global search, from a grid of rates on t in [0, 1]."""

import functools
import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfit.batch.kernel import Samples
from jaxfit.models.exponentials.terms import Terms, ends_for
from jaxfit.numerics import losses
from jaxfit.numerics.elimination import factorise, solve_once
from jaxfit.numerics.floats import divide
from jaxfit.numerics.iteration import without
from jaxfit.numerics.least_squares import combine, normal_equations
from jaxfit.numerics.matrices import product
from jaxfit.numerics.sums import sums

GRID_SIZE = 32
MAX_COMBINATIONS = 600
MAX_OPTIMA = 4
MAX_POISSON_STARTS = 10
REWEIGHTING_STEPS = 6

Bounds = tuple[Array, Array]


class Grid(NamedTuple):
    rates: Array
    """(GRID_SIZE,), ascending."""
    curves: Array
    """(GRID_SIZE, n), each with a largest value of 1."""


class GridOptima(NamedTuple):
    """Local optima over combinations of grid rates, best first. Only `count` rows are valid."""

    rates: Array
    """(row_count, terms.number)"""
    linear: Array
    """(row_count, terms.linear), as `Terms` defines them."""
    count: Array  # type: ignore[assignment]


def _to_grid_scale(rates: Array) -> Array:
    """Equal steps on this scale change a decay's shape equally, and a growth's twice as much."""
    return jnp.arcsinh(rates / 2) * jnp.where(rates > 0, 0.5, 1)


def build_grid(samples: Samples, rate_bounds: Bounds | None = None) -> Grid:
    """Rates from a spike on the first sample to a spike on the last, within `rate_bounds`."""
    t, used = samples.x, samples.weights > 0
    spacings = jnp.stack([jnp.min(jnp.where(used & (d > 0), d, 1)) for d in (t, 1 - t)])
    extremes = jnp.asarray([-4, 4], t.dtype) / jnp.maximum(spacings, 1e-12)
    if rate_bounds is not None:
        extremes = jnp.clip(extremes, *rate_bounds)
    first, last = _to_grid_scale(extremes)
    steps = jnp.linspace(first, last, GRID_SIZE, dtype=t.dtype)
    rates = 2 * jnp.sinh(jnp.where(steps > 0, 2 * steps, steps))
    return Grid(rates, jnp.exp(rates[:, None] * (t - ends_for(rates)[:, None])))


@functools.cache
def _build_lattice(term_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Combinations of grid indices, and for each the rows that differ by a step in one or two."""
    stride = next(
        stride
        for stride in itertools.count(1)
        if math.comb(math.ceil(GRID_SIZE / stride), term_count) <= MAX_COMBINATIONS
    )
    combinations = np.array(list(itertools.combinations(range(0, GRID_SIZE, stride), term_count)))
    rows = {tuple(combination): row for row, combination in enumerate(combinations.tolist())}
    moves = np.array(list(itertools.product((-stride, 0, stride), repeat=term_count)))
    moves = moves[np.isin(np.count_nonzero(moves, axis=1), (1, 2))]
    neighbours = [
        [rows.get(tuple(moved), row) for moved in (combination + moves).tolist()]
        for row, combination in enumerate(combinations)
    ]
    return combinations.astype(np.int32), np.array(neighbours, np.int32)


def _solve_within_bounds(gram: Array, moments: Array, bounds: Bounds | None) -> tuple[Array, Array]:
    """Feasible coefficients near the least-squares optimum, and whether they are accurate.

    Coefficients that violate `bounds` are held on them, and the others are solved for once more.
    """
    coefficients, condition = solve_once(gram, moments)
    if bounds is not None:
        clipped = jnp.clip(coefficients, *bounds)
        held = clipped != coefficients
        gradient = jnp.where(held, 0, moments - product(gram, clipped))
        coefficients = jnp.clip(clipped + solve_once(without(held, gram), gradient)[0], *bounds)
    return coefficients, condition * jnp.finfo(gram.dtype).eps < 1e-3


def _fit_counts(
    columns: list[Array], samples: Samples, one_count: Array, bounds: Bounds | None
) -> tuple[Array, Array, Array]:
    """About the least Poisson deviance over `columns`, its coefficients, and their accuracy.

    This is iteratively reweighted least squares. Its variance has a floor and its steps are
    halved, because it oscillates where the mean nears 0.
    """
    _, y, weights = samples
    total, weight_sum = sums(weights * y, weights)
    floor = 0.05 * y + 0.02 * jnp.minimum(divide(total, weight_sum), one_count)

    def reweight(step: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        mean = combine(state[0], columns)
        variance = jnp.where(step == 0, y + one_count, jnp.maximum(mean, floor))
        gram, moments = normal_equations(columns, y, divide(weights, variance))
        coefficients, is_accurate = _solve_within_bounds(gram, moments, bounds)
        return jnp.where(step == 0, coefficients, (state[0] + coefficients) / 2), is_accurate

    zeros = jnp.zeros(len(columns), y.dtype) * one_count
    coefficients, is_accurate = lax.fori_loop(0, REWEIGHTING_STEPS, reweight, (zeros, zeros[0] > 0))
    mean = combine(coefficients, columns)
    deviance, _ = losses.poisson(y, jnp.maximum(mean, floor / 20), one_count)
    penalty = divide(jnp.minimum(mean, 0) ** 2, floor)
    return sums(weights * (deviance + penalty))[0], coefficients, is_accurate


def find_grid_optima(
    terms: Terms,
    samples: Samples,
    grid: Grid,
    linear_bounds: Bounds | None = None,
    one_count: Array | None = None,
) -> GridOptima:
    """`linear_bounds` has an entry for the amplitude of each grid curve, and one for the offset.

    With `one_count`, the value of y for one count, the cost is the Poisson deviance. That is only
    approximated, so the best combination of each cell of a coarse partition is a start too.
    """
    t, y, weights = samples
    curves = jnp.vstack([grid.curves, jnp.ones_like(t)])
    gram, moments = normal_equations(curves, y, weights)
    combinations, neighbours = _build_lattice(terms.number)

    def score_combination(indices: Array) -> tuple[Array, Array]:
        bounds = jax.tree.map(lambda end: end[indices], linear_bounds)
        if one_count is None:
            own_gram, own_moments = gram[indices[:, None], indices], moments[indices]
            linear, is_accurate = _solve_within_bounds(own_gram, own_moments, bounds)
            cost = product(linear, product(own_gram, linear) - 2 * own_moments)
        else:
            columns = list(curves[indices])
            cost, linear, is_accurate = _fit_counts(columns, samples, one_count, bounds)
        return jnp.where(is_accurate & jnp.isfinite(cost), -cost, -jnp.inf), linear

    indices = np.pad(combinations, ((0, 0), (0, int(terms.offset))), constant_values=GRID_SIZE)
    # A deviance reads the samples, so its batches take about the memory of the grid.
    batch_size = len(indices) if one_count is None else min(len(indices), 16)
    padded = np.pad(indices, ((0, -len(indices) % batch_size), (0, 0)), mode="edge")
    results = lax.map(score_combination, jnp.asarray(padded), batch_size=batch_size)
    scores, linear = (result[: len(indices)] for result in results)
    worst_score = jnp.where(scores > -jnp.inf, scores, jnp.inf).min()
    # An amplitude of 0 makes the score constant along that term's rate.
    is_active = jnp.all(linear[:, : terms.number] != 0, axis=1) & (scores > -jnp.inf)
    # The grid's spacing loses much less than half of what a term explains.
    is_competitive = 2 * scores > scores.max() + worst_score
    is_start = is_active & is_competitive & (scores >= scores[neighbours].max(axis=1))
    is_start |= jnp.arange(len(scores)) == scores.argmax()
    row_count = MAX_OPTIMA
    if one_count is not None:
        band_count = 8 if terms.number == 1 else 4
        _, cells = np.unique(combinations * band_count // GRID_SIZE, axis=0, return_inverse=True)
        is_member = cells == np.arange(cells.max() + 1)[:, None]
        cell_scores = jnp.where(is_member, scores, -jnp.inf).max(axis=1)
        is_start |= is_active & (scores >= cell_scores[cells])
        row_count = MAX_POISSON_STARTS
    _, rows = lax.top_k(jnp.where(is_start, scores, -jnp.inf), row_count)
    count = jnp.minimum(is_start.sum(dtype=jnp.int32), row_count)
    return GridOptima(grid.rates[jnp.asarray(combinations)[rows]], linear[rows], count)


def exchange_term(terms: Terms, samples: Samples, grid: Grid, rates: Array, term: Array) -> Array:
    """`rates`, with that of index `term` replaced by the best grid rate outside its own basin.

    The other rates may adjust to first order: their derivatives are columns too.
    """
    t, y, weights = samples
    columns = jnp.stack(terms.columns(t, rates, ends_for(rates)))
    index = jnp.arange(len(columns))
    dropped = (index == term) | (index == terms.linear + term)
    gram, moments = normal_equations(columns, y, weights)
    root = factorise(without(dropped, gram)).root
    overlap = product(product(grid.curves * weights, columns.T), root)
    squares = product(grid.curves**2, weights)
    remainders = squares - jnp.sum(overlap**2, axis=1)
    projections = product(grid.curves, weights * y) - product(overlap, product(moments, root))
    is_independent = remainders >= 1e3 * jnp.finfo(t.dtype).eps * squares
    gains = jnp.where(is_independent, divide(projections**2, remainders), 0)
    padded = jnp.pad(gains, 1)
    is_peak = (gains >= padded[:-2]) & (gains >= padded[2:])
    is_distant = jnp.abs(jnp.arcsinh(grid.rates) - jnp.arcsinh(rates[term])) >= 0.7
    # Peaks rank above every other rate, which can be a shoulder of the current basin.
    ranks = jnp.where(is_distant & is_independent, gains + is_peak * gains.max(), -1)
    return rates.at[term].set(grid.rates[jnp.argmax(ranks)])

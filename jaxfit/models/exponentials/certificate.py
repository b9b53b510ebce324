"""Tests of a local optimum: whether its terms are resolved, and whether it is the global optimum.

Another curve has a lower cost only if its difference d from the fitted curve has 2·<r, d> > |d|²,
where r is the residual. So the optimum is global if the part of r that such a d can explain is
shorter than the distance over which the model is nearly linear. The squared distances at which an
amplitude reaches 0, and at which a rate changes by its own size, are the Wald statistics
parameter²/variance for unit noise. For one evenly sampled decay the second is exactly the squared
radius of curvature of the model.

This is a calibrated test, not a proof: `benchmarks/hard_decays.py` counts its failures.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxfit.batch.kernel import Samples
from jaxfit.numerics import losses
from jaxfit.numerics.floats import divide
from jaxfit.numerics.matrices import dot
from jaxfit.numerics.searching import when
from jaxfit.numerics.sums import bounds, reductions

SAFETY_FACTOR = 0.4
"""The fraction of the smallest Wald statistic that the explainable cost may reach."""

MIN_BIN_COUNT = 16


def are_terms_resolved(
    amplitudes: list[Array], rates: list[Array], rows: list[list[Array]], variance: Array
) -> Array:
    """Whether each rate is two standard errors from zero, and from any term that cancels it.

    `rows` are the rates' rows of the root of the covariance. A rate on a bound has zeros there.
    """
    distinct = jnp.array(True)
    for i, (rate, row) in enumerate(zip(rates, rows, strict=True)):
        distinct &= rate**2 >= 4 * variance * dot(row, row)
        if i + 1 < len(rates):
            gap = [a - b for a, b in zip(row, rows[i + 1], strict=True)]
            apart = (rate - rates[i + 1]) ** 2 > 4 * variance * dot(gap, gap)
            distinct &= apart | (jnp.sign(amplitudes[i]) * amplitudes[i + 1] > 0)
    return distinct


class FittedTerm(NamedTuple):
    """amplitude·exp(rate·(t - position)) on t in [0, 1], in the units of `Samples.y`."""

    amplitude: Array
    rate: Array
    position: Array
    variances: tuple[Array, Array]
    """Of the amplitude and the rate, for unit noise."""
    squared_norms: tuple[Array, Array]
    """The diagonal of JᵀWJ for the amplitude and the rate."""


def _compute_cost_limit(term: FittedTerm) -> Array:
    """The largest explainable cost at which `term` is certified."""
    amplitude, rate, _, variances, squared_norms = term
    # The mean of (rate·t)² under the squared term is 1/2 for even samples. It is much less if the
    # term falls by exp(-q) before the next distinct t, where it is about q²·exp(-2q). A change of
    # only 1/q of the rate then ends the linear range. The 9 keeps slow terms out of this case.
    spread = (rate**2 + 9) * divide(squared_norms[1], amplitude**2 * squared_norms[0])
    exponent = 1 - 0.5 * jnp.log(jnp.minimum(2 * spread, 1))
    statistics = divide(amplitude**2, variances[0]), divide((rate / exponent) ** 2, variances[1])
    return SAFETY_FACTOR * jnp.minimum(*statistics)


def _compute_explainable_cost(residuals: Samples) -> Array:
    """Σ w·r², without the scatter inside each bin of samples over which any term is smooth.

    A term that is not negligible varies on the scale of the distance to the nearer end of [0, 1].
    Bins that are wider than that, as at the ends or if t is unsorted, keep their whole cost.
    """
    length = len(residuals.x)
    bin_size = 1 << int(math.log2(max(min(length / MIN_BIN_COUNT, math.sqrt(length)), 1)))
    t, r, weights = (jnp.pad(a, (0, -length % bin_size)).reshape(-1, bin_size) for a in residuals)
    weight_sums, moments, costs, low, high = reductions(
        ("sum", weights), ("sum", weights * r), ("sum", weights * r * r), *bounds(t, weights > 0)
    )
    is_smooth = high - low <= 1.5 * jnp.minimum(low, 1 - high)
    return jnp.where(is_smooth, divide(moments**2, weight_sums), costs).sum()


def is_global_optimum(
    is_candidate: Array,
    cost: Array,
    terms: list[FittedTerm],
    offset: Array | float,
    read_samples: Callable[[], Samples],
    one_count: Array | None = None,
) -> Array:
    """Whether a converged interior optimum, for which `is_candidate` is true, is certified.

    The whole `cost` bounds its explainable part, and the residuals tighten that bound if it is not
    sufficient. With `one_count`, the value of y for one count, `cost` is a Poisson deviance.
    """

    def tighten_bound(_: Array) -> Array:
        t, y, weights = read_samples()
        curve = offset
        for term in terms:
            exponent = term.rate * (t - term.position)
            curve += term.amplitude * jnp.exp(exponent)
        if one_count is not None:
            weights *= one_count / losses.poisson(y, jnp.asarray(curve), one_count)[1]
        return _compute_explainable_cost(Samples(t, y - curve, weights))

    limit = functools.reduce(jnp.minimum, map(_compute_cost_limit, terms))
    return is_candidate & (when(is_candidate & (cost > limit), tighten_bound, cost) <= limit)

"""What the models that are not linear in their parameters share."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxfit.batch.kernel import Curve, Estimate, Kernel, Series
from jaxfit.numerics.elimination import factorise, solve
from jaxfit.numerics.floats import divide
from jaxfit.numerics.iteration import Point, beyond_precision, without
from jaxfit.numerics.matrices import product
from jaxfit.numerics.sums import store, sums
from jaxfit.results.status import Status


def linearised_root(kernel: Kernel, estimate: Estimate, zero: Array) -> Array:
    """`Kernel.parameter_root`, to first order in the coefficients."""
    coefficients, basis = estimate.curve

    def change(column: Array) -> Array:
        return jax.jvp(
            lambda c: kernel.parameters(Curve(c, basis), zero), (coefficients,), (column,)
        )[1]

    return jax.vmap(change, 1, 1)(estimate.root)


class Spread(NamedTuple):
    mean: Array
    sst: Array
    size: Array
    """The sum of squares about zero."""


def spread_of(series: Series) -> Spread:
    mean = series.level
    # Weights can put the mean far from the level, for the spread, so that one pass cancels.
    for _ in range(1 + series.weighted):
        samples = series.read()
        y, weights = jnp.where(samples.weights > 0, samples.y - mean, 0), samples.weights
        total, moment, squares = sums(weights, weights * y, weights * y * y)
        shift = divide(moment, total)
        mean += shift
    sst = jnp.maximum(squares - moment * shift, 0)
    return Spread(mean, sst, sst + total * mean**2)


def noise_variance(series: Series, cost: Array, dof: Array, size: Array) -> Array:
    """Known or estimated, and never less than the rounding of y, whose squares sum to `size`."""
    variance = divide(cost, dof) if series.noise is None else series.noise**2
    return variance + (16 * jnp.finfo(size.dtype).eps) ** 2 * size


def free_curvature(point: Point, held: Array | None) -> Array:
    """With 1 on the diagonal for a held parameter, which then counts as determined."""
    if held is None:
        return point.curvature
    return without(held, point.curvature) + jnp.diag(held.astype(point.cost.dtype))


def _has_nonzero_multiplier(point: Point, free_root: Array) -> Array:
    """Whether each parameter's gradient exceeds its rounding error at the free parameters' optimum.

    On a bound that gradient is the Lagrange multiplier, and a nonzero one determines the parameter.
    """
    step = solve(free_root, point.descent)
    multipliers = point.descent - product(point.curvature, step)
    squares, cost = jnp.diagonal(point.curvature), point.cost + product(step, point.descent)
    roundoff = 256 * jnp.finfo(cost.dtype).eps * jnp.sqrt(squares) * jnp.sqrt(cost)
    return (jnp.abs(multipliers) > roundoff) & (squares > 0)


def judge(
    series: Series,
    point: Point,
    status: Array,
    closely: bool,
    held: Array | None = None,
    fixed: Array | bool = False,
) -> tuple[Array, Array, Array]:
    """The root of the covariance, the status unless it is singular, and what is undetermined.

    Unless it looks `closely`, that is every parameter of a singular fit.

    A parameter that is `held` on a bound has no variance, but is part of the rank check unless it
    has a nonzero multiplier, or is `fixed` by equal bounds.
    """
    curvature = free_curvature(point, held)
    root, null, condition = factorise(curvature)
    covariance_root = root
    if held is not None:
        covariance_root = jnp.where(held[:, None], 0, root)
        is_determined = fixed | (held & _has_nonzero_multiplier(point, covariance_root))
        curvature = free_curvature(point, is_determined)
        root, null, condition = factorise(curvature)
    # Stored, or XLA would factorise again for each flag.
    singular = beyond_precision(store(condition, series.scale))
    k = len(root)
    lost = jnp.full(k, singular)
    if closely:
        inflations = jnp.sum(root**2, axis=1) * jnp.diagonal(curvature)
        # In units of each parameter's own effect, so that their sizes don't matter.
        effects = jnp.sqrt(jnp.diagonal(curvature))
        null = jnp.abs(null) * jnp.where(effects > 0, effects, 1)[:, None]
        vanishing = jnp.any(null > jnp.finfo(null.dtype).eps ** 0.4 * null.max(axis=0), axis=1)
        lost &= vanishing | beyond_precision(inflations * k)
    return covariance_root, jnp.where(singular, Status.SINGULAR.value, status), lost

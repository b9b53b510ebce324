"""Distributions for p-values and intervals. In Student's t, infinite `dof` gives the normal."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy import special

from jaxfit.numerics.floats import sqrt


def _many(dof: Array) -> Array:
    """Where the expansion about the normal is more accurate than the incomplete beta function."""
    return dof > (40 if dof.dtype == jnp.float32 else 5000)


def _normal_score(t: Array, dof: Array) -> Array:
    """The z with the same tail as t, by Hill's expansion (CACM algorithm 395)."""
    a = jnp.minimum(dof, 1e15) - 0.5
    b = 48 * a**2
    y = a * jnp.log1p(t**2 / (a + 0.5))
    inner = (((-0.4 * y - 3.3) * y - 24) * y - 85.5) / (0.8 * y**2 + 100 + b)
    return ((inner + y + 3) / b + 1) * jnp.sqrt(y)


def _density(t: Array, dof: Array) -> Array:
    few = jnp.where(_many(dof), 1, dof)
    dof = jnp.minimum(dof, 1e15)
    exact = special.gammaln((few + 1) / 2) - special.gammaln(few / 2) - jnp.log(few / 2) / 2
    constant = jnp.where(_many(dof), -1 / (4 * dof), exact)
    return jnp.exp(constant - (dof + 1) / 2 * jnp.log1p(t**2 / dof)) / jnp.sqrt(2 * jnp.pi)


@jax.custom_jvp
def tails(t: Array, dof: Array) -> Array:
    """P(|T| > |t|)."""
    t = jnp.minimum(jnp.abs(t), jnp.finfo(t.dtype).max ** 0.5)
    few = jnp.where(_many(dof), 1, dof)
    # Near t = 0 the complement keeps the digits of t that 1 - t²/dof would lose.
    near = t < 1
    beta = special.betainc(
        jnp.where(near, 0.5, few / 2),
        jnp.where(near, few / 2, 0.5),
        jnp.where(near, t**2, few) / (few + t**2),
    )
    normal = special.erfc(_normal_score(jnp.minimum(t, 1e4), dof) / jnp.sqrt(2.0))
    return jnp.where(_many(dof), normal, jnp.where(near, 1 - beta, beta))


@tails.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    t, dof = primals
    return tails(t, dof), -2 * jnp.sign(t) * _density(t, dof) * tangents[0]


def critical_value(outside: Array, dof: Array) -> Array:
    """The t > 0 whose `tails` are `outside`.

    The log of the tails is concave in log t, so Newton's method on those converges from any
    start. Fisher's expansion about the normal gives a near one.
    """
    z = -special.ndtri(outside / 2)

    def improve(_: int, t: Array) -> Array:
        p = tails(t, dof)
        return t * jnp.exp(jnp.log(p / outside) * p / (2 * t * _density(t, dof)))

    return lax.fori_loop(0, 5, improve, z + (z**3 + z) / (4 * dof))


def count_interval(mean: Array, error: Array, unit: Array, z: Array) -> tuple[Array, Array]:
    """Bounds on `unit` times a Poisson count, whose `mean` has a standard `error`.

    The square root of a count is nearly normal, with a standard deviation of 1/2. The bounds are
    rounded outwards to whole counts, so they cover at least what z stands for.
    """
    mean, error = jnp.maximum(mean / unit, 0), error / unit
    root = sqrt(mean)
    margin = z * jnp.hypot(0.5, sqrt(mean + error) - root)
    return unit * jnp.floor(jnp.maximum(root - margin, 0) ** 2), unit * jnp.ceil(
        (root + margin) ** 2
    )

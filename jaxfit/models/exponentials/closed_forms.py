"""Rates without iteration.

A sum of m exponentials, plus an offset, solves y⁽ᵐ⁾ = c₁·y⁽ᵐ⁻¹⁾ + … + cₘ·y + constant, and its
rates are the roots of zᵐ - c₁·zᵐ⁻¹ - … - cₘ. The c follow from a linear regression on that
equation (Mokhomo and Matjelo, IRJET 8(7), 2021), or on the same one integrated m times.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxfit.batch.kernel import Samples
from jaxfit.models.exponentials.terms import Terms
from jaxfit.numerics.elimination import solve_once
from jaxfit.numerics.floats import sqrt
from jaxfit.numerics.implicit import implicit
from jaxfit.numerics.least_squares import least_squares, normal_equations
from jaxfit.numerics.matrices import assemble, entries, norm, product
from jaxfit.numerics.ordering import in_order
from jaxfit.numerics.orthogonal import orthogonalise
from jaxfit.numerics.roots import ascending, horner, real_roots
from jaxfit.numerics.running import running_integral
from jaxfit.numerics.sums import bounds, reductions


class Rates(NamedTuple):
    rates: Array
    real: Array
    determined: Array
    """Whether the regression had a single solution."""
    enough: Array
    """Whether there were enough distinct x."""


def _regress(
    columns: list[Array], y: Array, weights: Array, terms: int, rough: bool
) -> tuple[Array, Array]:
    """The first `terms` coefficients of y on the columns, and whether all are determined.

    With `rough` and few terms, the normal equations are solved with no correction.
    """
    if terms > 2:
        # Derivatives and integrals of many terms are too nearly dependent for normal equations.
        weighted = lax.stop_gradient(jnp.stack(columns) * sqrt(weights))
        mixes, dependent = orthogonalise(weighted, 8 * jnp.finfo(y.dtype).eps * norm(weighted))
        mixes = jnp.where(dependent[:, None], 0, mixes)
        mixed = product(mixes, jnp.stack(columns))
        solution = least_squares(lambda: (mixed, y, weights), None)
        return product(solution.coefficients, mixes)[:terms], ~dependent.any()
    if rough:
        coefficients, condition = solve_once(*normal_equations(columns, y, weights))
    else:
        coefficients, (_, _, condition), *_ = least_squares(lambda: (columns, y, weights), None)
    return coefficients[:terms], jnp.isfinite(condition)


def closed_form(terms: Terms, method: str, samples: Samples, smooth: bool = False) -> Rates:
    """The rates by the "differential" or "integral" method, or roughly for a "refined" start.

    They can be differentiated only with `smooth`.
    """
    t, y, weights = in_order(*samples, smooth)
    m, used, index = terms.number, weights > 0, jnp.arange(len(t))
    widths = jnp.pad(jnp.where(used[1:], t[1:] - t[:-1], 0), 1)
    before, after = widths[:-1], widths[1:]
    count, least, most = reductions(("sum", used.astype(t.dtype)), *bounds(after, after > 0))

    if method == "differential":
        # `jnp.gradient` is of first order at the ends, and each use spreads that one sample in.
        spaced = jnp.where(used, t, 2 + index)
        derivatives = [y]
        for _ in range(m):
            derivatives.append(
                jnp.asarray(jnp.gradient(derivatives[-1], spaced)) if len(t) > 1 else y
            )
        y, *columns = derivatives[::-1]
        columns += [jnp.ones_like(t)] * terms.offset
        weights = jnp.where((index >= m) & (index < count - m), weights, 0)
        needed = 2 * m + len(columns)
    else:
        columns = [running_integral(y, before, after)]
        for _ in range(m - 1):
            columns.append(running_integral(columns[-1], before, after))
        columns += [(2 * t - 1) ** power for power in range(terms.linear)]
        needed = len(columns)

    coefficients, determined = _regress(
        columns, y, weights, m, rough=method == "refined" or t.dtype == jnp.float64
    )
    polynomial = [jnp.ones((), t.dtype), *entries(-coefficients)]
    found, real = real_roots(lax.stop_gradient(polynomial))
    roots = assemble(ascending(found)[0])
    if smooth:
        roots = implicit(lambda z: horner(polynomial, z)[-1], roots)

    # On an even grid the differences and sums of an exponential are known, so undo their bias.
    step = 1 / jnp.maximum(count - 1, 1)
    even = most - least <= 1e-3 * step + 4 * jnp.finfo(t.dtype).eps
    if method == "differential":
        exact = jnp.arcsinh(roots * step) / step
    else:
        half = roots * step / 2
        real &= ~even | jnp.all(jnp.abs(half) < 1)
        exact = 2 * jnp.arctanh(jnp.where(jnp.abs(half) < 1, half, 0.999 * jnp.sign(half))) / step
    return Rates(jnp.where(even, exact, roots), real, determined, count >= needed)

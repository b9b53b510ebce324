"""Weighted linear least squares in a basis that is not far from orthogonal.

Any first answer is corrected by solving the normal equations for its residual. That reaches the
accuracy of QR while the basis is well conditioned, and takes `sse` from residuals, not from a
difference of large sums. The problem is linear, so the correction alone carries every derivative.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxfit.numerics.elimination import Factor, factorise, factorise_in_loop, interpolation, solve
from jaxfit.numerics.matrices import SMALL, assemble, each, entries, product
from jaxfit.numerics.sums import known, once, store, sums

Columns = Sequence[Array] | Array
"""The k basis functions at the n samples: a (k, n) array, or its rows."""

Read = Callable[[], tuple[Columns, Array, Array]]
"""Gives the columns, y and the weights, for one pass over them."""

WORST_CONDITION = 1000.0
"""Past this `Factor.condition`, for a small basis, an answer is not `accurate`."""

WORST_CORRECTION = 1024.0
"""Nor is it if the squared correction, times that condition, is this many times `sse`."""


class LinearSolution(NamedTuple):
    coefficients: Array
    factor: Factor
    sse: Array
    sst: Array
    accurate: Array
    """If not, solve again in a better basis, or from a better first answer."""


def combine(coefficients: Array, columns: Columns) -> Array:
    """Σ coefficient·column."""
    if len(columns) > SMALL:
        return product(coefficients, jnp.asarray(columns))
    terms = zip(entries(coefficients), columns, strict=True)
    return sum((coefficient * column for coefficient, column in terms), jnp.array(0))


def normal_equations(
    columns: Columns,
    y: Array,
    weights: Array,
    more: Sequence[Array] = (),
    plain: Sequence[Array] = (),
) -> tuple[Array, ...]:
    """BᵀWB and BᵀWy, each of `more` times Wy, and the sum of each of `plain`, in one read."""
    k, products = len(columns), [*(weights * y * column for column in more), *plain]
    if k > SMALL:
        weighted = jnp.asarray(columns) * weights
        gram, moments = product(weighted, jnp.asarray(columns).T), product(weighted, y)
        return gram, moments, *(term.sum() for term in products)
    pairs = [(i, j) for i in range(k) for j in range(i + 1)]
    rows = [column * weights for column in columns]
    totals = sums(*(row * y for row in rows), *(rows[i] * columns[j] for i, j in pairs), *products)
    lower = dict(zip(pairs, totals[k:], strict=False))
    gram = assemble([[lower[max(i, j), min(i, j)] for j in range(k)] for i in range(k)])
    return gram, assemble(totals[:k]), *totals[k + len(pairs) :]


def _above(y: Array, level: Array | None, weights: Array) -> Array:
    # The `where` stops a compiler from reordering this subtraction, which must come first.
    return y if level is None else jnp.where(weights > 0, y - level, 0)


def _correct(
    read: Read, gram: Array, factor: Factor, start: Array, constant: bool
) -> LinearSolution:
    columns, y, weights = read()
    # The correction holds only for the very digits that the residual was taken from.
    start, k = each(once, lax.stop_gradient(start)), len(columns)
    if constant:
        residual = _above(y, start[0], weights) - combine(start[1:], columns[1:])
    else:
        residual = y - combine(start, columns)
    weighted = weights * residual
    if k > SMALL:
        (before,), moments = sums(weighted * residual), product(jnp.asarray(columns), weighted)
    else:
        before, *totals = sums(weighted * residual, *(weighted * column for column in columns))
        moments = assemble(totals)
    correction = product(moments, factor.root)
    coefficients = start + product(factor.root, correction)
    sse = before - product(correction, correction)
    sse -= lax.stop_gradient(jnp.minimum(sse, 0))

    # In the orthonormal basis, each coordinate but the constant's explains its own square.
    sst, rest = sse, slice(int(constant), None)
    if k > constant:
        explained = product(coefficients[rest], product(gram[rest], factor.root[:, rest]))
        sst += product(explained, explained)
    sst = once(sst)
    rounding = jnp.finfo(sse.dtype).eps ** 2 * factor.condition * (sst + gram[0, 0] * start[0] ** 2)
    accurate = factor.condition * (before - sse) <= WORST_CORRECTION * (sse + rounding)
    accurate &= factor.condition <= WORST_CONDITION * max(1, k / SMALL) ** 2
    return LinearSolution(coefficients, factor, sse, sst, accurate)


def _plus(coefficients: Array, level: Array | None) -> Array:
    return (
        coefficients if level is None else jnp.hstack([coefficients[0] + level, coefficients[1:]])
    )


def least_squares(read: Read, level: Array | None, corrections: int = 1) -> LinearSolution:
    """Minimise Σ weights·(y - coefficients·columns)², starting from the normal equations.

    `level` is a value near y, and says that the first column is all ones; without such a column
    it is None, and `sst` is taken about zero.
    """
    columns, y, weights = first = read()
    gram, moments = normal_equations(columns, _above(y, level, weights), weights)
    factor = factorise(gram)
    coefficients = _plus(solve(factor.root, moments), level)
    # A large basis is held in memory, and a small one is quicker to compute again.
    again = read if len(columns) <= SMALL else lambda: first
    for _ in range(corrections):
        solution = _correct(again, gram, factor, coefficients, level is not None)
        coefficients = solution.coefficients
    return solution


def shared_least_squares(read: Read, level: Array | None) -> LinearSolution:
    """As `least_squares`, for columns and weights that all series share.

    Up to four columns take one read of y. The first answer is then the curve through the samples
    that pivoting picks. It misses the others by about the noise, so its correction cancels
    little, however good the fit is. With more columns that would cost a digit.
    """
    columns, y, weights = read()
    k, constant = len(columns), level is not None
    if k <= SMALL:
        columns = [store(column, weights) for column in columns]
    if k > 4:
        return least_squares(lambda: (columns, read()[1], weights), level)
    gram, _ = normal_equations(columns, weights, weights)
    picked, inverse = interpolation(jnp.asarray(columns), weights)
    values = read()[1][picked]
    level = values[0] if constant else None
    start = product(_above(values, level, weights[picked]), inverse)
    return _correct(
        lambda: (columns, y, weights), gram, factorise_in_loop(gram), _plus(start, level), constant
    )


def followed(read: Read, start: Array, root: Array, constant: bool) -> LinearSolution:
    """A solution that was found, with its `Factor.root`, as a differentiable function.

    In the basis that `root` makes orthonormal, the Gram matrix is known to be I. So it takes no
    pass over the samples unless it has derivatives.
    """
    columns, _, weights = read()
    gram, _ = normal_equations(columns, weights, weights)
    if len(columns) <= SMALL:
        mixed: Columns = [combine(mix, columns) for mix in root.T]
    else:
        mixed = product(root.T, jnp.asarray(columns))
    identity = jnp.eye(len(root), dtype=root.dtype)
    factor = factorise(known(identity, normal_equations(mixed, weights, weights)[0]))
    return _correct(read, gram, factor._replace(root=product(root, factor.root)), start, constant)


def undetermined(null: Array, terms: Array) -> Array:
    """Which parameters change along a null vector, where parameters = `terms` @ coefficients."""
    noise = jnp.finfo(null.dtype).eps ** 0.75 * product(jnp.abs(terms), jnp.abs(null))
    return jnp.any(jnp.abs(product(terms, null)) > noise, axis=1)
